#pragma once

// Marks a function that libpinion.so exports; nothing else is visible.
#define PINION_EXPORT extern "C" [[gnu::visibility("default")]]

// AddressSanitizer refuses to start behind a preloaded library, for fear that its malloc is
// bypassed. Pinion's malloc passes every call on, so this turns that check off. ASAN_OPTIONS, or a
// program's own definition of this function, still has the last word.

#include "interpose/export.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
PINION_EXPORT const char* __asan_default_options() { return "verify_asan_link_order=0"; }

// Reads the parts of JSON that several of the library's files have. A member that is missing or of
// another type reads as empty.
#pragma once

#include <jansson.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "tools/pinion/report/frame.h"
#include "tools/pinion/text.h"

namespace pinion::report {

using OwnedJson = std::unique_ptr<json_t, decltype([](json_t* value) { json_decref(value); })>;

inline std::string string_in(const json_t* value) {
  return harmless({json_string_value(value), json_string_length(value)});
}

inline std::string string_at(const json_t* object, const char* key) {
  return string_in(json_object_get(object, key));
}

inline uint64_t count_at(const json_t* object, const char* key) {
  return std::max<json_int_t>(json_integer_value(json_object_get(object, key)), 0);
}

inline std::vector<json_t*> items_at(const json_t* object, const char* key) {
  const json_t* array = json_object_get(object, key);
  std::vector<json_t*> items(json_array_size(array));
  for (size_t at = 0; at < items.size(); ++at) items[at] = json_array_get(array, at);
  return items;
}

// The library escapes each byte of a path as a character of its own.
inline std::string bytes_at(const json_t* object, const char* key) {
  const json_t* value = json_object_get(object, key);
  const std::string_view text(json_string_value(value), json_string_length(value));
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    const char lead = text[at];
    bytes += (lead & 0xfe) == 0xc2 ? static_cast<char>(lead << 6 | (text[++at] & 0x3f)) : lead;
  }
  return bytes;
}

inline RecordedStack frames_in(const json_t* object) {
  RecordedStack stack;
  for (const json_t* frame : items_at(object, "frames")) {
    stack.push_back({bytes_at(frame, "module"), count_at(frame, "modified"),
                     count_at(frame, "offset"), string_at(frame, "function")});
  }
  return stack;
}

}  // namespace pinion::report

// Writes JSON without floating point, which a program may have set to trap.
#pragma once

#include <string>
#include <string_view>

namespace pinion {

// Calls `put(std::string_view)` with the parts of `text` as a JSON string. Allocates nothing. Bytes
// outside printable ASCII are escaped one by one, so any input gives valid JSON.
template <class Put>
void put_quoted(std::string_view text, Put put) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  put("\"");
  for (const char& letter : text) {
    const unsigned char c = letter;
    if (c >= ' ' && c < 0x7f && c != '"' && c != '\\') {
      put({&letter, 1});
    } else {
      put("\\u00");
      put(kDigits.substr(c >> 4, 1));
      put(kDigits.substr(c & 15, 1));
    }
  }
  put("\"");
}

inline std::string json_quoted(std::string_view text) {
  std::string result;
  put_quoted(text, [&](std::string_view part) { result += part; });
  return result;
}

// Adds `"name": json` to the members of an object.
inline void add_member(std::string& members, std::string_view name, const std::string& json,
                       std::string_view before = " ") {
  members.append(members.empty() ? "" : ",").append(before);
  members.append(json_quoted(name)).append(": ").append(json);
}

}  // namespace pinion

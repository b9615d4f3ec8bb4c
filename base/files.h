// Pinion's own files, written so that a failure never harms the process. On failure errno says why.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/system.h"

namespace pinion {

// `number` as 16 hexadecimal digits.
std::string hexadecimal(uint64_t number);

// Makes the folder at `path`, and any missing folders above it.
bool make_folders(const std::string& path);

// Fails with EFBIG where the kernel would send SIGXFSZ.
bool write_whole(const Descriptor& file, size_t offset, std::span<const std::byte> bytes);

// Truncates the file to `size`, which must not exceed its present size.
bool cut_file(const Descriptor& file, size_t size);

// The absolute path of the file that is mapped at `address`.
std::optional<std::string> mapped_file(uintptr_t address);

}  // namespace pinion

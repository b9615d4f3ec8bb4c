#include "check/code_place.h"

#include <fcntl.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "base/system.h"

// The form of __cxa_demangle that needs no malloc, from the C++ runtime that is linked in.
extern "C" int demangle_by_parts(const char* name, void (*take)(const char*, size_t, void*),
                                 void* state) asm("__gcclibcxx_demangle_callback");

namespace pinion::check {
namespace {

// Returns the number of items read.
template <class T>
size_t read_at(const Descriptor& file, size_t offset, T* items, size_t count = 1) {
  return std::max<ssize_t>(pread(file.get(), items, count * sizeof(T), offset), 0) / sizeof(T);
}

std::optional<size_t> name_in(const Descriptor& file, const ElfW(Shdr) & table, uintptr_t address) {
  std::array<ElfW(Sym), 128> symbols;
  for (size_t done = 0, all = table.sh_size / sizeof symbols[0]; done < all;) {
    const size_t count = read_at(file, table.sh_offset + done * sizeof symbols[0], symbols.data(),
                                 std::min(symbols.size(), all - done));
    if (count == 0) break;
    for (const auto& symbol : std::span(symbols).first(count)) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && address - symbol.st_value < symbol.st_size) {
        return symbol.st_name;
      }
    }
    done += count;
  }
  return std::nullopt;
}

// Reads the name of the function at `address` from the ELF file, as a terminated string. dladdr
// would know only the exported functions, and a program exports few.
bool read_symbol(const char* path, uintptr_t address, std::span<char> name) {
  const Descriptor file(open(path, O_RDONLY | O_CLOEXEC));
  ElfW(Ehdr) header;
  if (read_at(file, 0, &header) == 0) return false;
  const auto read_section = [&](size_t index, ElfW(Shdr) & section) {
    return read_at(file, header.e_shoff + index * sizeof section, &section) == 1;
  };
  ElfW(Shdr) section;
  for (size_t index = 0; index < header.e_shnum && read_section(index, section); ++index) {
    if (section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) continue;
    const auto start = name_in(file, section, address);
    if (!start || !read_section(section.sh_link, section)) continue;
    name[read_at(file, section.sh_offset + *start, name.data(), name.size() - 1)] = '\0';
    return true;
  }
  return false;
}

// `text` is terminated, and stays so.
void append_cut(std::span<char> text, std::string_view more) {
  const size_t length = std::strlen(text.data());
  text[length + more.copy(&text[length], text.size() - 1 - length)] = '\0';
}

int find_module(dl_phdr_info* object, size_t, void* state) {
  auto& place = *static_cast<CodePlace*>(state);
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const uintptr_t offset = place.offset - object->dlpi_addr;
    if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
    place.offset = offset;
    append_cut(place.module, object->dlpi_name);
    return 1;
  }
  return 0;
}

}  // namespace

CodePlace CodePlace::of(uintptr_t return_address) {
  CodePlace place{.offset = return_address - 1};
  if (dl_iterate_phdr(find_module, &place) == 0) return place;
  if (place.module[0] == '\0' &&
      readlink("/proc/self/exe", place.module.data(), place.module.size() - 1) < 0) {
    append_cut(place.module, "the program");
  }
  std::array<char, 1024> symbol;
  if (!read_symbol(place.module.data(), place.offset, symbol)) return place;
  const auto take = [](const char* part, size_t size, void* state) {
    append_cut(static_cast<CodePlace*>(state)->function, {part, size});
  };
  // Only names that start with "_Z" are demangled: the demangler would read a name such as "f" as a
  // type.
  if (!std::string_view(symbol.data()).starts_with("_Z") ||
      demangle_by_parts(symbol.data(), take, &place) != 0) {
    place.function[0] = '\0';
    append_cut(place.function, symbol.data());
  }
  return place;
}

}  // namespace pinion::check

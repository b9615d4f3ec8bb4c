#include "tools/pinion/report/object_file.h"

#include <dwarf.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "tools/pinion/report/files.h"
#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

constexpr int kDeepestScope = 200;  // Only a damaged file nests further.

template <class Extents>
auto* find_extent(Extents& extents, uint64_t address) {
  auto at = extents.upper_bound(address);
  return at != extents.begin() && address < (--at)->second.end ? &at->second.what : nullptr;
}

template <class Extents, class T>
void add_extents(Dwarf_Die& die, const T& what, Extents& extents) {
  Dwarf_Addr base = 0;
  Dwarf_Addr begin = 0;
  Dwarf_Addr end = 0;
  for (ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &begin, &end)) > 0;) {
    // The linker moves the code that it discards to address 0.
    if (begin != 0 && begin < end) extents.insert({begin, {end, what}});
  }
}

const char* text_of(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

Dwarf_Word number_of(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  return dwarf_formudata(dwarf_attr(&die, name, &attribute), &number) == 0 ? number : 0;
}

// A function of internal linkage has its scope only in its symbol.
std::string function_name(Dwarf_Die& die, const char* symbol) {
  for (const char* name :
       {text_of(die, DW_AT_linkage_name), text_of(die, DW_AT_MIPS_linkage_name), symbol}) {
    if (name != nullptr && is_mangled(name)) return harmless(demangled(name));
  }
  if (const char* name = text_of(die, DW_AT_name)) return harmless(name);
  return symbol != nullptr ? harmless(demangled(symbol)) : "";
}

// Appends the inlined calls below `scope` that hold the address, outermost first.
void find_inlined(Dwarf_Die scope, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child;
  int missing = dwarf_child(&scope, &child);
  for (int depth = 0; missing == 0 && depth < kDeepestScope;) {
    const int tag = dwarf_tag(&child);
    if (tag == DW_TAG_subprogram || dwarf_haspc(&child, address) != 1) {
      missing = dwarf_siblingof(&child, &child);
      continue;
    }
    if (tag == DW_TAG_inlined_subroutine) calls.push_back(child);
    scope = child;
    missing = dwarf_child(&scope, &child);
    ++depth;
  }
}

void set_place(Frame& frame, Dwarf_Die& unit, const char* file, unsigned line) {
  if (file == nullptr) return;
  const char* folder = file[0] == '/' ? nullptr : text_of(unit, DW_AT_comp_dir);
  frame.file = harmless(folder != nullptr ? concat(folder, "/", file) : file);
  frame.line = line;
}

const char* file_of_call(Dwarf_Die& call) {
  Dwarf_Die unit;
  Dwarf_Files* files = nullptr;
  if (dwarf_getsrcfiles(dwarf_diecu(&call, &unit, nullptr, nullptr), &files, nullptr) != 0) {
    return nullptr;
  }
  return dwarf_filesrc(files, number_of(call, DW_AT_call_file), nullptr, nullptr);
}

}  // namespace

Result<std::unique_ptr<ObjectFile>> ObjectFile::open(
    const std::string& path, const std::vector<std::string>& debug_folders) {
  unsetenv("DEBUGINFOD_URLS");  // Or elfutils would ask those servers for what it cannot find.
  auto input = open_regular_file(path);
  if (!input) return input.failure();

  auto file = std::make_unique<ObjectFile>();
  file->search_path_ = ":.debug";
  for (const std::string& folder : debug_folders) append(file->search_path_, ":", folder);
  file->search_path_pointer_ = file->search_path_.data();
  file->callbacks_.find_debuginfo = dwfl_standard_find_debuginfo;
  file->callbacks_.debuginfo_path = &file->search_path_pointer_;
  file->session_ = dwfl_begin(&file->callbacks_);
  const int descriptor = dup(input->get());  // elfutils takes it over if it succeeds.
  file->module_ = dwfl_report_elf(file->session_, path.c_str(), path.c_str(), descriptor, 0, true);
  if (file->module_ == nullptr) {
    close(descriptor);
    return Failure{dwfl_errmsg(-1)};
  }
  dwfl_report_end(file->session_, nullptr, nullptr);
  return file;
}

std::string ObjectFile::build_id() const {
  const unsigned char* bytes = nullptr;
  GElf_Addr address = 0;
  const int size = dwfl_module_build_id(module_, &bytes, &address);
  return size > 0 ? std::string(bytes, bytes + size) : "";
}

void ObjectFile::index() {
  indexed_ = true;
  for (int number = 0, count = dwfl_module_getsymtab(module_); number < count; ++number) {
    GElf_Sym symbol;
    GElf_Addr address = 0;
    const char* name =
        dwfl_module_getsym_info(module_, number, &symbol, &address, nullptr, nullptr, nullptr);
    if (name == nullptr || GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_size == 0)
      continue;
    symbols_[address] = {address + symbol.st_size, name};  // Global names come last, and win.
  }
  Dwarf* dwarf = dwfl_module_getdwarf(module_, &dwarf_bias_);
  Dwarf_CU* at = nullptr;
  uint8_t type = 0;
  for (Unit unit{}; dwarf != nullptr && dwarf_get_units(dwarf, at, &at, nullptr, &type, &unit.lines,
                                                        &unit.entries) == 0;) {
    if (type != DW_UT_skeleton || unit.entries.addr == nullptr) unit.entries = unit.lines;
    add_extents(unit.lines, units_.size(), unit_numbers_);
    units_.push_back(unit);
  }
}

void ObjectFile::index_functions(Dwarf_Die parent, Extents<Dwarf_Die>& functions, int depth) {
  Dwarf_Die child;
  if (depth > kDeepestScope || dwarf_child(&parent, &child) != 0) return;
  do {
    if (dwarf_tag(&child) == DW_TAG_subprogram) add_extents(child, child, functions);
    index_functions(child, functions, depth + 1);
  } while (dwarf_siblingof(&child, &child) == 0);
}

std::vector<Frame> ObjectFile::frames_at(uint64_t address) {
  if (!indexed_) index();
  const char** found = find_extent(symbols_, address);
  const char* symbol = found != nullptr ? *found : nullptr;
  std::vector<Frame> frames(1);
  if (symbol != nullptr) frames[0].function = harmless(demangled(symbol));

  address -= dwarf_bias_;
  const size_t* number = find_extent(unit_numbers_, address);
  if (number == nullptr) return frames;
  Unit& unit = units_[*number];
  if (Dwarf_Line* row = dwarf_getsrc_die(&unit.lines, address)) {
    int line = 0;
    dwarf_lineno(row, &line);
    set_place(frames[0], unit.lines, dwarf_linesrc(row, nullptr, nullptr), line);
  }

  if (unit.functions.empty()) index_functions(unit.entries, unit.functions, 0);
  Dwarf_Die* function = find_extent(unit.functions, address);
  if (function == nullptr) return frames;
  std::vector<Dwarf_Die> calls;
  find_inlined(*function, address, calls);
  std::reverse(calls.begin(), calls.end());
  for (Dwarf_Die& call : calls) {
    frames.back().function = function_name(call, nullptr);
    frames.back().inlined = true;
    set_place(frames.emplace_back(), unit.lines, file_of_call(call),
              number_of(call, DW_AT_call_line));
  }
  frames.back().function = function_name(*function, symbol);
  return frames;
}

}  // namespace pinion::report

#include "trace/modules.h"

#include <link.h>

#include <climits>
#include <cstring>

#include "base/files.h"
#include "trace/unwinder.h"

namespace pinion::trace {
namespace {

std::string build_id_in(Range notes, size_t alignment) {
  while (notes.begin + sizeof(ElfW(Nhdr)) <= notes.end) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes.begin);
    const uintptr_t text = round_up(address_of(note + 1) + note->n_namesz, alignment);
    if (text + note->n_descsz > notes.end) break;
    if (note->n_type == NT_GNU_BUILD_ID && note->n_descsz <= UINT8_MAX &&
        note->n_namesz == sizeof ELF_NOTE_GNU && std::memcmp(note + 1, ELF_NOTE_GNU, 4) == 0) {
      return {reinterpret_cast<const char*>(text), note->n_descsz};
    }
    notes.begin = round_up(text + note->n_descsz, alignment);
  }
  return "";
}

// The loader's name may be relative to a directory that the program has left since.
std::string path_of(const std::string& name, uintptr_t start) {
  if (name.empty()) return program_path();
  return name.starts_with('/') ? name : mapped_file(start).value_or(name);
}

}  // namespace

std::string program_path() {
  std::string path(PATH_MAX, '\0');
  path.resize(std::max<ssize_t>(readlink("/proc/self/exe", path.data(), path.size()), 0));
  return path;
}

bool Modules::refresh() {
  struct Survey {
    uint64_t known_loads;
    uint64_t loads;
    std::vector<Module> found;
  } survey{loads_, loads_, {}};
  const auto visit = [](dl_phdr_info* object, size_t, void* state) {
    auto& result = *static_cast<Survey*>(state);
    if ((result.loads = object->dlpi_adds) == result.known_loads) return 1;
    Module& module = result.found.emplace_back();
    module.range = {UINTPTR_MAX, 0};
    module.bias = object->dlpi_addr;
    module.name = object->dlpi_name;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      const Range range = Range::of(pointer_to(module.bias + segment.p_vaddr), segment.p_memsz);
      if (segment.p_type == PT_LOAD) {
        module.range = {std::min(module.range.begin, range.begin),
                        std::max(module.range.end, range.end)};
      } else if (segment.p_type == PT_NOTE && module.build_id.empty()) {
        module.build_id = build_id_in(range, segment.p_align == 8 ? 8 : 4);
      }
    }
    return 0;
  };
  dl_iterate_phdr(visit, &survey);
  loads_ = survey.loads;
  bool displaced = false;
  for (Module& module : survey.found) displaced |= !module.range.empty() && add(std::move(module));
  return displaced;
}

bool Modules::add(Module module) {
  bool displaced = false;
  for (auto at = by_end_.upper_bound(module.range.begin);
       at != by_end_.end() && at->second.range.begin < module.range.end; at = by_end_.erase(at)) {
    const Module& old = at->second;
    if (old.range == module.range && old.name == module.name && old.build_id == module.build_id) {
      return false;
    }
    displaced |= old.described;
  }
  module.path = path_of(module.name, module.range.begin).substr(0, PATH_MAX);
  const uintptr_t end = module.range.end;
  by_end_[end] = std::move(module);
  return displaced;
}

void Modules::describe(uintptr_t address, TraceFile& file) {
  const auto found = by_end_.upper_bound(address);
  if (found == by_end_.end() || !found->second.range.contains(address)) return;
  Module& module = found->second;
  if (std::exchange(module.described, true)) return;
  const Role library = is_own_code(module.range.begin) ? Role::kPinion : Role::kLibrary;
  file.add(ModuleRecord{.path_size = static_cast<uint16_t>(module.path.size()),
                        .build_id_size = static_cast<uint8_t>(module.build_id.size()),
                        .role = module.name.empty() ? Role::kProgram : library,
                        .bias = module.bias,
                        .begin = module.range.begin,
                        .end = module.range.end},
           std::as_bytes(std::span(module.build_id)), std::as_bytes(std::span(module.path)));
}

}  // namespace pinion::trace

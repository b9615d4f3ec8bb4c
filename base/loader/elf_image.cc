#include "base/loader/elf_image.h"

#include <sys/auxv.h>

namespace pinion {
namespace {

static_assert(sizeof(void*) == 8, "The tables are read as ELF64, with RELA relocations.");

constexpr uint16_t kHiddenVersion = 0x8000;  // Set for name@VERSION, clear for name@@VERSION.

template <class Entry>
const Entry* entry_at(const void* start, size_t offset) {
  return reinterpret_cast<const Entry*>(static_cast<const char*>(start) + offset);
}

template <class Entry>
const Entry* following(const Entry* entry, size_t offset) {
  return offset == 0 ? nullptr : entry_at<Entry>(entry, offset);
}

uint32_t gnu_hash_of(const char* name) {
  uint32_t hash = 5381;
  for (; *name != '\0'; ++name) hash = hash * 33 + static_cast<unsigned char>(*name);
  return hash;
}

uint32_t sysv_hash_of(const char* name) {
  uint32_t hash = 0;
  for (; *name != '\0'; ++name) {
    hash = (hash << 4) + static_cast<unsigned char>(*name);
    hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
  }
  return hash;
}

}  // namespace

ElfImage::ElfImage(uintptr_t base, const ElfW(Dyn) * dynamic) : base_(base), dynamic_(dynamic) {
  const ElfW(Dyn)* soname = nullptr;
  const ElfW(Rela)* relocations = nullptr;
  const ElfW(Rela)* calls = nullptr;
  size_t relocation_count = 0;
  size_t relative_count = 0;
  size_t call_count = 0;
  for (const auto* entry = dynamic; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    const uintptr_t value = entry->d_un.d_val;
    // glibc adds the load address to the dynamic section's entries in place. It does not for
    // DT_VERDEF and DT_VERNEED, nor where the section is read-only, as in the vDSO. Old kernels
    // linked the vDSO at a negative address.
    const bool lacks_base = entry->d_tag == DT_VERDEF || entry->d_tag == DT_VERNEED ||
                            value < base || static_cast<intptr_t>(value) < 0;
    const auto* table = reinterpret_cast<const void*>(lacks_base ? base + value : value);
    switch (entry->d_tag) {
      case DT_STRTAB: strings_ = static_cast<const char*>(table); break;
      case DT_SYMTAB: symbols_ = static_cast<const ElfW(Sym)*>(table); break;
      case DT_GNU_HASH: gnu_hash_ = static_cast<const uint32_t*>(table); break;
      case DT_HASH: sysv_hash_ = static_cast<const uint32_t*>(table); break;
      case DT_VERSYM: versions_ = static_cast<const uint16_t*>(table); break;
      case DT_VERDEF: defined_versions_ = static_cast<const ElfW(Verdef)*>(table); break;
      case DT_VERNEED: needed_versions_ = static_cast<const ElfW(Verneed)*>(table); break;
      case DT_RELA: relocations = static_cast<const ElfW(Rela)*>(table); break;
      case DT_JMPREL: calls = static_cast<const ElfW(Rela)*>(table); break;
      case DT_RELASZ: relocation_count = value / sizeof(ElfW(Rela)); break;
      case DT_PLTRELSZ: call_count = value / sizeof(ElfW(Rela)); break;
      case DT_RELACOUNT: relative_count = value; break;
      case DT_SONAME: soname = entry; break;
      case DT_INIT: has_init_function_ = true; break;
      default: break;
    }
  }
  if (soname != nullptr) soname_ = strings_ + soname->d_un.d_val;
  if (calls != nullptr) call_relocations_ = {calls, call_count};
  if (relocations == nullptr) return;
  // DT_RELASZ may count the PLT's relocations too. The relative ones come first, and name nothing.
  if (relocations + relocation_count == calls + call_count) relocation_count -= call_count;
  relocations_ = {relocations + relative_count, relocation_count - relative_count};
}

// Visits the index of each symbol that may have that name.
template <class Visit>
void ElfImage::for_each_in_bucket(const char* name, Visit visit) const {
  if (gnu_hash_ != nullptr && gnu_hash_[0] != 0) {
    const uint32_t bucket_count = gnu_hash_[0];
    const uint32_t first_hashed = gnu_hash_[1];
    const auto* buckets = entry_at<uint32_t>(gnu_hash_ + 4, gnu_hash_[2] * sizeof(ElfW(Addr)));
    const uint32_t hash = gnu_hash_of(name);
    for (uint32_t index = buckets[hash % bucket_count]; index != 0; ++index) {
      const uint32_t stored = buckets[bucket_count + index - first_hashed];
      if (stored >> 1 == hash >> 1) visit(index);
      if ((stored & 1) != 0) break;  // The last of its bucket.
    }
  } else if (sysv_hash_ != nullptr && sysv_hash_[0] != 0) {
    const uint32_t* buckets = sysv_hash_ + 2;
    const uint32_t* chains = buckets + sysv_hash_[0];
    for (uint32_t index = buckets[sysv_hash_of(name) % sysv_hash_[0]]; index != 0;
         index = chains[index]) {
      visit(index);
    }
  }
}

const char* ElfImage::version_name(uint32_t index) const {
  const uint16_t number = versions_ ? versions_[index] & ~kHiddenVersion : 0;
  if (number <= VER_NDX_GLOBAL) return nullptr;
  for (const auto* own = defined_versions_; own; own = following(own, own->vd_next)) {
    if (own->vd_ndx == number)
      return strings_ + entry_at<ElfW(Verdaux)>(own, own->vd_aux)->vda_name;
  }
  for (const auto* file = needed_versions_; file; file = following(file, file->vn_next)) {
    for (const auto* need = entry_at<ElfW(Vernaux)>(file, file->vn_aux); need;
         need = following(need, need->vna_next)) {
      if ((need->vna_other & ~kHiddenVersion) == number) return strings_ + need->vna_name;
    }
  }
  return nullptr;
}

void* ElfImage::find(const Symbol& symbol) const {
  const ElfW(Sym)* found = nullptr;
  for_each_in_bucket(symbol.name, [&](uint32_t index) {
    const auto& entry = symbols_[index];
    if (entry.st_shndx == SHN_UNDEF || ELF64_ST_BIND(entry.st_info) == STB_LOCAL ||
        !is_same_text(strings_ + entry.st_name, symbol.name)) {
      return;
    }
    const bool is_default = versions_ == nullptr || (versions_[index] & kHiddenVersion) == 0;
    bool fits = is_default;
    if (symbol.rule == Symbol::Rule::kAnyVersion) {
      fits = is_default || found == nullptr;
    } else if (symbol.version != nullptr && versions_ != nullptr) {
      const char* version = version_name(index);
      fits = version ? is_same_text(version, symbol.version) : symbol.rule != Symbol::Rule::kExact;
    }
    if (fits) found = &entry;
  });
  if (found == nullptr) return nullptr;
  void* address = reinterpret_cast<void*>(base_ + found->st_value);
  if (ELF64_ST_TYPE(found->st_info) != STT_GNU_IFUNC) return address;
  return reinterpret_cast<void* (*)(unsigned long)>(address)(getauxval(AT_HWCAP));
}

}  // namespace pinion

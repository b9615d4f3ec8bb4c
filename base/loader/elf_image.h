// Reads the dynamic tables of an ELF object that the loader has mapped.
//
// Nothing here allocates, locks or changes the state of dlerror. `find` calls no function of libc's
// either, so it serves before a sanitizer or an allocator has started.
#pragma once

#include <link.h>

#include <cstdint>
#include <span>

namespace pinion {

// What is looked up, and by which of the loader's rules for symbol versions.
struct Symbol {
  enum class Rule {
    // As the loader binds a call: to `version`, or to an unversioned definition. If `version` is
    // null, as dlsym does.
    kReference,
    kExact,       // As dlvsym.
    kAnyVersion,  // The default version if there is one, otherwise any.
  };

  const char* name;
  const char* version = nullptr;
  Rule rule = Rule::kReference;
};

// A place in an object where the loader puts the address of a symbol.
struct Import {
  const char* name;
  void** slot;
  uint32_t index;  // In the symbol table.
  bool is_weak;
  bool is_call;  // A slot of the PLT's, which may stay unbound until the first call.
};

class ElfImage {
 public:
  ElfImage(uintptr_t base, const ElfW(Dyn) * dynamic);

  // This object's own definition, or null.
  void* find(const Symbol& symbol) const;

  // The version that an import asks for, or null.
  const char* version_of(const Import& import) const { return version_name(import.index); }

  const char* soname() const { return soname_; }  // Or null.
  bool has_init_function() const { return has_init_function_; }

  template <class Visit>
  void for_each_needed(Visit visit) const {
    for (const auto* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_NEEDED) visit(strings_ + entry->d_un.d_val);
    }
  }

  // Visits each import, including references to symbols that this object defines but lets other
  // objects replace.
  template <class Visit>
  void for_each_import(Visit visit) const {
    for (const auto* table : {&relocations_, &call_relocations_}) {
      for (const auto& relocation : *table) {
        const uint32_t index = ELF64_R_SYM(relocation.r_info);
        if (index == 0 || relocation.r_addend != 0) continue;
        const auto& symbol = symbols_[index];
        visit(Import{strings_ + symbol.st_name,
                     reinterpret_cast<void**>(base_ + relocation.r_offset), index,
                     ELF64_ST_BIND(symbol.st_info) == STB_WEAK, table == &call_relocations_});
      }
    }
  }

 protected:
  uintptr_t base_;

 private:
  template <class Visit>
  void for_each_in_bucket(const char* name, Visit visit) const;
  const char* version_name(uint32_t index) const;

  const ElfW(Dyn) * dynamic_;
  const char* strings_ = nullptr;
  const char* soname_ = nullptr;
  const ElfW(Sym) * symbols_ = nullptr;
  const uint32_t* gnu_hash_ = nullptr;
  const uint32_t* sysv_hash_ = nullptr;
  const uint16_t* versions_ = nullptr;
  const ElfW(Verdef) * defined_versions_ = nullptr;
  const ElfW(Verneed) * needed_versions_ = nullptr;
  std::span<const ElfW(Rela)> relocations_;
  std::span<const ElfW(Rela)> call_relocations_;
  bool has_init_function_ = false;
};

// In place of strncmp and strcmp. Those may be a sanitizer's, which cannot run while the sanitizer
// is still looking up libc's versions with dlsym.
constexpr bool has_prefix(const char* text, const char* prefix) {
  while (*prefix != '\0' && *text == *prefix) ++text, ++prefix;
  return *prefix == '\0';
}

constexpr bool is_same_text(const char* one, const char* other) {
  while (*one != '\0' && *one == *other) ++one, ++other;
  return *one == *other;
}

}  // namespace pinion

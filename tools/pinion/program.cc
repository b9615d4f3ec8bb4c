#include "tools/pinion/program.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <algorithm>
#include <memory>

#include "base/loader/loaded_objects.h"
#include "base/log.h"
#include "base/system.h"
#include "interpose/mpi/abi/native_library.h"
#include "tools/pinion/paths.h"

namespace pinion {
namespace {

// A profiler may define MPI_Init; only an MPI defines this.
constexpr std::string_view kMarkOfAnMpi = "PMPI_Init";
constexpr const char* kRelink = "Link the program to a shared MPI library, and without -static.";

class ElfFile {
 public:
  explicit ElfFile(const std::string& path)
      : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    elf_version(EV_CURRENT);
    elf_.reset(elf_begin(file_.get(), ELF_C_READ_MMAP, nullptr));
    if (gelf_getehdr(elf_.get(), &header_) == nullptr) elf_.reset();
  }

  explicit operator bool() const { return elf_ != nullptr; }

  std::pair<int, int> architecture() const {
    return {header_.e_machine, header_.e_ident[EI_CLASS]};
  }

  bool has_interpreter() const {
    size_t count = 0;
    elf_getphdrnum(elf_.get(), &count);
    for (size_t index = 0; index < count; ++index) {
      GElf_Phdr segment{};
      if (gelf_getphdr(elf_.get(), index, &segment) && segment.p_type == PT_INTERP) return true;
    }
    return false;
  }

  // A static executable has neither an interpreter nor needs, even if it is position-independent.
  bool is_library() const {
    const auto is_need = [](const GElf_Dyn& entry, size_t) { return entry.d_tag == DT_NEEDED; };
    return !has_interpreter() && any_entry<GElf_Dyn>(SHT_DYNAMIC, gelf_getdyn, is_need);
  }

  bool defines(std::string_view name, GElf_Word table) const {
    return any_entry<GElf_Sym>(table, gelf_getsym, [&](const GElf_Sym& symbol, size_t strings) {
      const char* text = elf_strptr(elf_.get(), strings, symbol.st_name);
      return symbol.st_shndx != SHN_UNDEF && text != nullptr && name == text;
    });
  }

 private:
  template <class Entry, class Test>
  bool any_entry(GElf_Word type, Entry* (*get)(Elf_Data*, int, Entry*), Test test) const {
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section)) != nullptr;) {
      GElf_Shdr header{};
      if (gelf_getshdr(section, &header) == nullptr || header.sh_type != type) continue;
      Elf_Data* data = elf_getdata(section, nullptr);
      Entry entry{};
      for (int index = 0; get(data, index, &entry) != nullptr; ++index) {
        if (test(entry, header.sh_link)) return true;
      }
    }
    return false;
  }

  Descriptor file_;
  std::unique_ptr<Elf, int (*)(Elf*)> elf_{nullptr, elf_end};
  GElf_Ehdr header_{};
};

// What can give a program more rights than its caller, and so make the loader distrust LD_PRELOAD.
const char* privilege_of(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return nullptr;
  if ((status.st_mode & S_ISUID) != 0) return "is setuid";
  if ((status.st_mode & S_ISGID) != 0) return "is setgid";
  const bool capable = getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
  return capable ? "has file capabilities" : nullptr;
}

std::optional<Obstacle> obstacle_in(const ElfFile& file) {
  if (file.architecture() != ElfFile("/proc/self/exe").architecture()) {
    return Obstacle{"is built for another architecture than Pinion",
                    "Build both for the same one."};
  }
  if (file.is_library()) return std::nullopt;
  if (!file.has_interpreter()) {
    return Obstacle{"is statically linked, so nothing is preloaded", kRelink};
  }
  if (file.defines(kMarkOfAnMpi, SHT_SYMTAB) || file.defines(kMarkOfAnMpi, SHT_DYNSYM)) {
    return Obstacle{"has its MPI statically linked, so its calls do not reach Pinion", kRelink};
  }
  return std::nullopt;
}

using Examine = Prospect (*)(const std::string& library, size_t seconds);

// This command's own loader lists what it would load, and runs none of it.
Prospect examine_dependencies(const std::string& path, size_t seconds, Examine examine) {
  const std::string loader = object_of(pointer_to(getauxval(AT_BASE)));
  const Answer listing = output_of({loader, "--list", path}, seconds);
  if (!listing) return {.doubt = "cannot be loaded: " + listing.failure().reason};
  for (const std::string& line : split(*listing, "\n")) {  // "\tNAME => PATH (ADDRESS)"
    const size_t arrow = line.find(" => ");
    const size_t start = arrow == std::string::npos ? 1 : arrow + 4;
    const std::string library = line.substr(start, line.rfind(" (") - start);
    if (file_name(library) == "libpinion.so") continue;
    if (const ElfFile file(library); file && file.defines(kMarkOfAnMpi, SHT_DYNSYM)) {
      return examine(library, seconds);
    }
  }
  return {};
}

// A build with the standard ABI may have the marks of a family that Pinion cannot serve through it.
Prospect glance_at_mpi(const std::string& library, size_t seconds) {
  const ElfFile file(library);
  const bool is_known = (file.defines(mpi::kMarkOfOpenMpi, SHT_DYNSYM) ||
                         file.defines(mpi::kMarkOfMpich, SHT_DYNSYM)) &&
                        (!file.defines("MPI_Abi_get_version", SHT_DYNSYM) ||
                         file_name(library).starts_with("libmpi.so"));
  return is_known ? Prospect{.mpi = library} : examine_mpi(library, seconds);
}

Words library_folders(const std::string& prefix) {
  Words folders;
  const auto add_under = [&](const std::string& top) {
    for (const char* below : {"/lib", "/lib64", "/lib/release", "/lib/*-linux-gnu"})
      folders.push_back(top + below);
  };
  if (!prefix.empty()) add_under(prefix);
  std::ranges::move(split(variable("LD_LIBRARY_PATH"), ":;"), std::back_inserter(folders));
  for (const std::string& folder : split(variable("PATH"), ":")) {
    if (find_executable(folder + "/mpiexec") || find_executable(folder + "/mpirun"))
      add_under(folder + "/..");
  }
  folders.insert(folders.end(), {"/usr/local/lib", "/usr/lib/*-linux-gnu", "/usr/lib64"});
  return folders;
}

Prospect examine_file(const std::string& path, size_t seconds, Examine examine) {
  const ElfFile file(path);
  const char* privilege = privilege_of(path);
  if (privilege && (file || access(path.c_str(), R_OK) != 0)) {
    return {Obstacle{std::string(privilege) +
                         ", and the loader ignores the preload for anyone who gains rights by that",
                     "Run a plain copy of it, such as cp makes."}};
  }
  if (!file) return {};
  if (auto obstacle = obstacle_in(file)) return {obstacle};
  const std::string real = real_path(path).value_or(path);
  return file.defines(kMarkOfAnMpi, SHT_DYNSYM) ? examine(real, seconds)
                                                : examine_dependencies(real, seconds, examine);
}

}  // namespace

Prospect examine_program(const std::string& path, size_t seconds) {
  return examine_file(path, seconds, examine_mpi);
}

std::optional<Obstacle> obstacle_to(const std::string& path, size_t seconds) {
  return examine_file(path, seconds, glance_at_mpi).obstacle;
}

Words installed_mpis(const std::string& prefix) {
  Words libraries;
  for (const std::string& folder : library_folders(prefix)) {
    for (const char* name : {"/libmpi.so*", "/libmpich.so*", "/libmpi_cray.so*"}) {
      for (const std::string& path : matching_paths(folder + name)) {
        const auto real = real_path(path);
        if (real && std::ranges::count(libraries, *real) == 0) libraries.push_back(*real);
      }
    }
  }
  return libraries;
}

Prospect examine_mpi(const std::string& library, size_t seconds) {
  const auto ask = [&]() -> Answer {
    if (dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) return Failure{dlerror()};
    const auto host = mpi::NativeLibrary::find();
    switch (host ? host->abi() : mpi::Abi::kUnknown) {
      case mpi::Abi::kOpenMpi: return std::string("Open MPI");
      case mpi::Abi::kMpich: return std::string("MPICH");
      case mpi::Abi::kStandard: return std::string("standard");
      case mpi::Abi::kUnknown: break;
    }
    return std::string();
  };
  const Answer abi = in_child(ask, seconds);
  if (!abi) return {.mpi = library, .doubt = "cannot be loaded: " + abi.failure().reason};
  if (!(*abi).empty()) return {.mpi = library, .abi = *abi};
  return {
      Obstacle{"has an unknown ABI (" + printable(library) + "), so Pinion stands aside",
               "Use Open MPI or an MPI of the MPICH family. The standard ABI works on MPICH only."},
      library};
}

}  // namespace pinion

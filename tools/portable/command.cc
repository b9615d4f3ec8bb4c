// What only the portable command needs: its start, and a stand-in for libbz2.

#include <span>

namespace pinion::portable {

using Constructor = void(int count, char** words, char** variables);

// The linker defines these.
extern Constructor* const constructors_begin[] asm("__init_array_start");
extern Constructor* const constructors_end[] asm("__init_array_end");

namespace {

void run_constructors(int count, char** words, char** variables) {
  for (Constructor* constructor : std::span(constructors_begin, constructors_end))
    constructor(count, words, variables);
}

}  // namespace

// From glibc 2.34 a program's start file passes no `construct`, since __libc_start_main finds the
// constructors itself. An older one would run none. Every version calls `construct` if it is given.
using Start = int(void* main, int count, char** words, Constructor* construct, void* destruct,
                  void* destruct_libraries, void* stack_end);
Start real_start asm("__real___libc_start_main");
Start wrap_start asm("__wrap___libc_start_main");

int wrap_start(void* main, int count, char** words, Constructor* construct, void* destruct,
               void* destruct_libraries, void* stack_end) {
  return real_start(main, count, words, construct ? construct : run_constructors, destruct,
                    destruct_libraries, stack_end);
}

// libdw can read a whole file that bzip2 has compressed, which no loaded object is. Debian's
// libdw-dev does not bring libbz2's archive, so such a file is refused with BZ_CONFIG_ERROR.
constexpr int kNoBzip2 = -9;
extern "C" int BZ2_bzDecompressInit(void* /*stream*/, int /*verbosity*/, int /*small*/) {
  return kNoBzip2;
}
extern "C" int BZ2_bzDecompress(void* /*stream*/) { return kNoBzip2; }
extern "C" int BZ2_bzDecompressEnd(void* /*stream*/) { return kNoBzip2; }

}  // namespace pinion::portable

// dlsym and dlvsym, so that a program that looks its MPI functions up (ctypes, cffi, a plugin, a
// profiler) gets them by the rule of routes.h. Every other look-up is glibc's, untouched, except
// that of cuGetProcAddress (interpose/cuda/entry_points.cc).
//
// glibc takes the scope of RTLD_DEFAULT and RTLD_NEXT from the return address. So the hooks are in
// assembly: they ask `pinion_hook_look_up`, and then jump on with the caller's own return address.

#include <dlfcn.h>

#include <cerrno>
#include <optional>

#include "base/loader/next.h"
#include "interpose/cuda/frees.h"
#include "interpose/export.h"
#include "interpose/mpi/imports.h"
#include "interpose/mpi/routes.h"

namespace pinion::mpi {
namespace {

constinit Next<void()> next_dlsym("dlsym");
constinit Next<void()> next_dlvsym("dlvsym");

struct Search {
  Scope searched;  // All that glibc searches, in its order.
  Scope local;     // The part that follows the global scope.
};

Search search_for(const Scopes& scopes, void* handle, const char* name, const void* caller) {
  const Scope global = scopes.global(name);
  const LoadedObject* object = scopes.holder_of(caller);
  const Scope local = scopes.local(object);
  if (handle == RTLD_NEXT) return {after(object, local.empty() ? global : local), {}};
  if (handle == RTLD_DEFAULT) {
    return {object && binds_deeply(*object) ? local + global : global + local, local};
  }
  if (handle == _r_debug.r_map) return {global, {}};  // Of dlopen(NULL).
  const LoadedObject* opened = scopes.holder_of(static_cast<const link_map*>(handle)->l_ld);
  // Pinion's own handle gives Pinion's functions, and a handle from dlmopen leads to another MPI.
  if (opened == nullptr || opened == scopes.pinion()) return {};
  return {scopes.with_dependencies(opened), {}};
}

// The result that a look-up of an MPI symbol must have: std::nullopt where glibc's own answer is
// right, and a null pointer where the look-up must fail.
std::optional<void*> answer_for(void* handle, const Symbol& symbol, const void* caller) {
  std::optional<void*> answer;
  Routes::decide({symbol.name}, [&](const Scopes& scopes, Routes& routes) {
    const Search search = search_for(scopes, handle, symbol.name, caller);
    const Definition given = first_definition(search.searched, symbol);
    if (given.object == scopes.pinion()) {
      answer = routes.in_place_of_export(symbol, scopes.global(symbol.name), search.local);
      if (answer == given.address) answer.reset();
    } else if (routes.is_native(given)) {
      answer = routes.in_place_of_native(symbol.name);
    }
  });
  if (answer == nullptr) {
    real_dlsym(RTLD_NEXT, symbol.name);  // This fails too, and so sets the message for dlerror.
  } else if (answer) {
    dlerror();  // A look-up that succeeds clears an earlier error.
  }
  return answer;
}

}  // namespace

// Returned in two registers.
struct LookUp {
  void (*pass_to)();  // If null, the hook returns `answer`.
  void* answer;
};

// `version` is null for dlsym. Sanitizers and allocators call dlsym(RTLD_NEXT) while they start, so
// the path for their look-ups must call no function of libc's.
extern "C" [[gnu::used]] LookUp pinion_hook_look_up(void* handle, const char* name,
                                                    const char* version, const void* caller) {
  const LookUp passed_on{(version ? next_dlvsym : next_dlsym).get(), nullptr};
  const bool is_of_dlopen = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
  const bool is_mpi = is_exported_mpi_name(name);
  if (!is_of_dlopen && !is_mpi) return passed_on;

  const int saved_errno = errno;
  if (is_of_dlopen) route_imports_behind(static_cast<const link_map*>(handle));
  std::optional<void*> answer;
  if (is_mpi) answer = answer_for(handle, {name, version, Symbol::Rule::kExact}, caller);
  if (void* hook = is_of_dlopen && !version ? interpose::cuda_hook_for(handle, name) : nullptr)
    answer = hook;
  errno = saved_errno;
  return answer ? LookUp{nullptr, *answer} : passed_on;
}

// `before` is an instruction that sets the third argument, `version`. It is empty for dlvsym.
#if defined(__x86_64__)
#define PINION_LOOK_UP_BODY(before)                           \
  "endbr64\n" before                                          \
  "\n"                                                        \
  "mov (%rsp), %rcx\n"                                        \
  "sub $24, %rsp\n"                                           \
  ".cfi_adjust_cfa_offset 24\n"                               \
  "mov %rdi, (%rsp); mov %rsi, 8(%rsp); mov %rdx, 16(%rsp)\n" \
  "call pinion_hook_look_up\n"                                \
  "mov %rax, %r11; mov %rdx, %rax\n"                          \
  "mov (%rsp), %rdi; mov 8(%rsp), %rsi; mov 16(%rsp), %rdx\n" \
  "add $24, %rsp\n"                                           \
  ".cfi_adjust_cfa_offset -24\n"                              \
  "test %r11, %r11; jz 1f\n"                                  \
  "jmp *%r11\n"                                               \
  "1: ret\n"
#define PINION_NO_VERSION "xor %edx, %edx"
#elif defined(__aarch64__)
// `hint 34` is `bti c`. Under BTI a jump may reach a function's start only through x16 or x17.
#define PINION_LOOK_UP_BODY(before)                                    \
  "hint 34\n" before                                                   \
  "\n"                                                                 \
  "stp x29, x30, [sp, -48]!\n"                                         \
  ".cfi_def_cfa_offset 48; .cfi_offset 29, -48; .cfi_offset 30, -40\n" \
  "mov x29, sp\n"                                                      \
  "stp x0, x1, [sp, 16]; str x2, [sp, 32]\n"                           \
  "mov x3, x30\n"                                                      \
  "bl pinion_hook_look_up\n"                                           \
  "mov x16, x0; mov x17, x1\n"                                         \
  "ldp x0, x1, [sp, 16]; ldr x2, [sp, 32]\n"                           \
  "ldp x29, x30, [sp], 48\n"                                           \
  ".cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30\n"          \
  "cbz x16, 1f\n"                                                      \
  "br x16\n"                                                           \
  "1: mov x0, x17; ret\n"
#define PINION_NO_VERSION "mov x2, xzr"
#endif

// clang-format off
#define PINION_LOOK_UP_HOOK(name, before)                          \
  asm(".pushsection .text; .p2align 4\n"                           \
      ".globl " #name "; .type " #name ", %function\n"             \
      #name ": .cfi_startproc\n"                                   \
      PINION_LOOK_UP_BODY(before)                                  \
      ".cfi_endproc; .size " #name ", . - " #name "; .popsection")
// clang-format on

#ifdef PINION_LOOK_UP_BODY  // On other processors the look-ups stay glibc's.
PINION_LOOK_UP_HOOK(dlsym, PINION_NO_VERSION);
PINION_LOOK_UP_HOOK(dlvsym, "");
#endif

}  // namespace pinion::mpi

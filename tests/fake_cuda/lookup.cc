// Names: those of errors, the further ones that a call is exported under, and cuGetProcAddress.

#include <cuda.h>

#include <string_view>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/errors.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

template <auto Function, class... Arguments>
CUresult with_per_thread_default(Arguments... arguments) {
  per_thread_default = true;
  const CUresult result = Function(arguments...);
  per_thread_default = false;
  return result;
}

template <auto Function, class... Arguments>
void* per_thread_form(CUresult (*)(Arguments...)) {
  return reinterpret_cast<void*>(&with_per_thread_default<Function, Arguments...>);
}

CUresult get_address_without_status(const char* name, void** address, int version,
                                    cuuint64_t flags) {
  return cuGetProcAddress_v2(name, address, version, flags, nullptr);
}

// The calls of CUDA 2, whose device pointers have 32 bits, work in no context of today.
CUresult refuse_32_bit_call() { return CUDA_ERROR_INVALID_CONTEXT; }

struct Entry {
  std::string_view name;
  int since;
  void* function;
  void* per_thread = nullptr;
};

// Calls visit(entry) for each.
template <class Visit>
void for_each_entry(Visit visit) {
  static const Entry entries[] = {
#define CALL(name, since) {#name, since, reinterpret_cast<void*>(&(name))},
#define STREAM_CALL(name, since, suffix) \
  {#name, since, reinterpret_cast<void*>(&(name)), per_thread_form<name>(name)},
#define OLD_NAME(name, since, function) {#name, since, reinterpret_cast<void*>(&(function))},
#include "tests/fake_cuda/entry_points.inc"
#undef CALL
#undef STREAM_CALL
#undef OLD_NAME
  };
  for (const Entry& entry : entries) visit(entry);
}

CUresult describe(CUresult error, const char** result, bool by_name) {
#define ERROR(name, runtime_name, text) \
  if (error == (name)) return answer(result, by_name ? #name : (text));
  FAKE_CUDA_ERRORS(ERROR)
#undef ERROR
  answer(result, nullptr);
  return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

extern "C" {

using Untyped = void (*)();

// An indirect function exports a further name without spelling out the parameters again.
#define EXPORT(symbol, id, address)                                                       \
  [[gnu::used]] static Untyped find_##id() { return reinterpret_cast<Untyped>(address); } \
  void exported_##id() asm(symbol) __attribute__((ifunc("find_" #id)));
#define TEXT(expanded) #expanded
#define CALL(name, since)
#define STREAM_CALL(name, since, suffix) \
  EXPORT(TEXT(name) #suffix, name##suffix, per_thread_form<name>(name))
#define OLD_NAME(name, since, function) \
  EXPORT(#name, name##_old, reinterpret_cast<void*>(&(function)))
#include "tests/fake_cuda/entry_points.inc"

// These two work even after the driver has shut down.
CUresult cuGetErrorName(CUresult error, const char** name) { return describe(error, name, true); }
CUresult cuGetErrorString(CUresult error, const char** text) {
  return describe(error, text, false);
}

CUresult cuGetProcAddress_v2(const char* name, void** address, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  FAKE_CUDA_ENTER(kNothing);
  FAKE_CUDA_TRY(valid_if(name != nullptr && version <= CUDA_VERSION &&
                         flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
  const Entry* newest = nullptr;
  auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for_each_entry([&](const Entry& entry) {
    if (entry.name.substr(0, entry.name.find('_')) != name) return;
    outcome = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (entry.since <= version && (!newest || entry.since > newest->since)) newest = &entry;
  });
  if (status != nullptr) *status = newest ? CU_GET_PROC_ADDRESS_SUCCESS : outcome;
  if (newest == nullptr) return answer(address, nullptr);
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  return answer(address, per_thread && newest->per_thread ? newest->per_thread : newest->function);
}

}  // extern "C"
}  // namespace fake_cuda

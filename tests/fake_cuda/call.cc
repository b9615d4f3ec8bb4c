// Start-up and shutdown, and the counting and failing of calls.

#include "tests/fake_cuda/call.h"

#include <cuda.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#include "tests/fake_cuda/contexts.h"
#include "tests/fake_cuda/control.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

struct Record {
  unsigned long calls = 0;
  CUresult failure = CUDA_SUCCESS;
};

[[noreturn]] void reject(const char* variable) {
  std::fprintf(stderr, "fake_cuda: cannot understand %s=%s\n", variable, std::getenv(variable));
  std::abort();
}

struct Control {
  Control() {
    if (const char* list = std::getenv("FAKE_CUDA_FAIL")) read_failures(list);
    if (const char* size = std::getenv("FAKE_CUDA_MEMORY")) read_memory(size);
    if (const char* count = std::getenv("FAKE_CUDA_DEVICES")) devices = std::atoi(count);
    if (devices < 1 || devices > kMostDevices) reject("FAKE_CUDA_DEVICES");
    if (const char* way = std::getenv("FAKE_CUDA_PAGEABLE")) pageable = way;
    if (pageable != "hmm" && pageable != "ats" && pageable != "none") reject("FAKE_CUDA_PAGEABLE");
  }

  // Null stands for every call.
  Record& of(const char* name) { return name ? of(std::string_view(name)) : all; }

  Record& of(std::string_view name) {
    const auto known = records.find(name);
    return known != records.end() ? known->second : records[std::string(name)];
  }

  void read_failures(std::string_view list) {
    while (!list.empty()) {
      const std::string_view entry = list.substr(0, list.find(','));
      list.remove_prefix(std::min(list.size(), entry.size() + 1));
      const size_t colon = entry.find(':');
      int error = CUDA_ERROR_UNKNOWN;
      if (colon != entry.npos) {
        const auto [end, problem] = std::from_chars(entry.data() + colon + 1, entry.end(), error);
        if (problem != std::errc() || end != entry.end()) reject("FAKE_CUDA_FAIL");
      }
      of(entry.substr(0, colon)).failure = static_cast<CUresult>(error);
    }
  }

  void read_memory(std::string_view text) {
    const auto [end, problem] = std::from_chars(text.begin(), text.end(), memory);
    if (problem != std::errc()) reject("FAKE_CUDA_MEMORY");
    if (end == text.end()) return;
    const size_t unit = std::string_view("KMG").find(*end);
    if (unit == text.npos || end + 1 != text.end()) reject("FAKE_CUDA_MEMORY");
    memory <<= 10 * (unit + 1);
  }

  std::map<std::string, Record, std::less<>> records;
  Record all;
  size_t memory = size_t{16} << 30;
  int devices = 1;
  std::string pageable = "hmm";
};

Control& control() {
  static Control& instance = *new Control;
  return instance;
}

bool initialized = false;

// Why every call fails from now on. It is read without the lock, which a forked child may lack.
std::atomic<CUresult> gone{CUDA_SUCCESS};

__attribute__((destructor)) void shut_down() { gone = CUDA_ERROR_DEINITIALIZED; }

}  // namespace

Call::Call(std::string_view function, Needs needs) : error_(gone) {
  if (error_ != CUDA_SUCCESS) return;
  guard_ = std::unique_lock(driver_lock);
  Record& all = control().all;
  const std::string_view name = function.substr(0, function.find('_'));
  Record& record = control().of(name);
  ++all.calls;
  ++record.calls;
  if (record.failure || all.failure) {
    error_ = record.failure ? record.failure : all.failure;
  } else if (in_host_function) {
    error_ = CUDA_ERROR_NOT_PERMITTED;
  } else if (needs != Needs::kNothing && !initialized) {
    error_ = CUDA_ERROR_NOT_INITIALIZED;
  } else if (needs == Needs::kContext) {
    error_ = check_context(current_context());
  }
  if (error_ == CUDA_SUCCESS) error_ = check_safe_during_captures(name);
}

int device_count() { return control().devices; }

std::string_view pageable_access() { return control().pageable; }

size_t total_memory() { return control().memory; }

extern "C" {

CUresult cuInit(unsigned flags) {
  FAKE_CUDA_ENTER(kNothing);
  FAKE_CUDA_TRY(valid_if(flags == 0));
  if (!initialized) pthread_atfork(nullptr, nullptr, [] { gone = CUDA_ERROR_NOT_INITIALIZED; });
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  FAKE_CUDA_ENTER(kNothing);
  return answer(version, CUDA_VERSION);
}

unsigned long fake_cuda_calls(const char* base_name) {
  const std::lock_guard guard(driver_lock);
  return control().of(base_name).calls;
}

void fake_cuda_fail(const char* base_name, int error) {
  const std::lock_guard guard(driver_lock);
  control().of(base_name).failure = static_cast<CUresult>(error);
}

}  // extern "C"
}  // namespace fake_cuda

// Modules of PTX text, their globals, and kernel launches.

#include <cuda.h>

#include <fstream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/contexts.h"
#include "tests/fake_cuda/memory.h"
#include "tests/fake_cuda/ptx.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

struct Function {
  CUfunction handle;
  std::shared_ptr<const ptx::Kernel> kernel;
};

struct Module {
  CUcontext context;
  std::map<std::string, Range> globals = {};
  std::map<std::string, Function> functions = {};
};

auto& modules = *new std::map<CUmodule, Module>;

void free_globals(const Module& module) {
  for (const auto& [name, range] : module.globals) remove_allocation(range.start);
}

CUresult load(CUmodule* handle, const void* image) {
  FAKE_CUDA_TRY(valid_if(handle != nullptr && image != nullptr));
  if (const char* folder = std::getenv("FAKE_CUDA_KEEP_PTX")) {
    const std::string_view text = static_cast<const char*>(image);
    std::ofstream(folder + ("/" + std::to_string(std::hash<std::string_view>()(text))) + ".ptx")
        << text;
  }
  std::optional<ptx::Program> program = ptx::parse(static_cast<const char*>(image));
  if (!program) return CUDA_ERROR_INVALID_PTX;
  Module module{current_context()};
  for (const auto& [name, size] : program->global_sizes) {
    CUdeviceptr address = 0;
    if (const CUresult error = allocate(Kind::kGlobal, &address, size)) {
      free_globals(module);
      return error;
    }
    module.globals[name] = {address, size};
  }
  for (auto& [name, kernel] : program->kernels) {
    for (const auto& [global, slot] : kernel.global_slots) {
      kernel.slots[slot] = module.globals[global].start;
    }
    module.functions[name] = {new_handle<CUfunction>(),
                              std::make_shared<ptx::Kernel>(std::move(kernel))};
  }
  *handle = new_handle<CUmodule>();
  modules.emplace(*handle, std::move(module));
  return CUDA_SUCCESS;
}

std::shared_ptr<const ptx::Kernel> find_kernel(CUfunction handle, CUcontext context) {
  for (const auto& [key, module] : modules) {
    for (const auto& [name, function] : module.functions) {
      if (function.handle == handle && module.context == context) return function.kernel;
    }
  }
  return nullptr;
}

bool fits_device(ptx::Dimensions grid, ptx::Dimensions block) {
  const auto within = [](ptx::Dimensions size, ptx::Dimensions limit) {
    return size[0] - 1 < limit[0] && size[1] - 1 < limit[1] && size[2] - 1 < limit[2];
  };
  return within(grid, {INT_MAX, 65535, 65535}) && within(block, {1024, 1024, 64}) &&
         block[0] * block[1] * block[2] <= 1024;
}

// From a pointer to each argument, or from the one buffer that `extra` names.
CUresult read_arguments(const ptx::Kernel& kernel, void** each, void** extra,
                        std::vector<char>& bytes) {
  bytes.resize(kernel.parameter_bytes);
  FAKE_CUDA_TRY(valid_if(each == nullptr || extra == nullptr));
  if (bytes.empty()) return CUDA_SUCCESS;
  if (each != nullptr) {
    for (const auto& [offset, size] : kernel.parameters) std::memcpy(&bytes[offset], *each++, size);
    return CUDA_SUCCESS;
  }
  const void* buffer = nullptr;
  size_t size = 0;
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<size_t*>(extra[1]);
  }
  if (buffer == nullptr || size < bytes.size()) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(bytes.data(), buffer, bytes.size());
  return CUDA_SUCCESS;
}

}  // namespace

// Their globals go with the context's other memory.
void unload_modules_of(CUcontext context) {
  std::erase_if(modules, [&](const auto& entry) { return entry.second.context == context; });
}

extern "C" {

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  FAKE_CUDA_ENTER(kContext);
  return load(handle, image);
}

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned, CUjit_option*, void**) {
  FAKE_CUDA_ENTER(kContext);
  return load(handle, image);
}

CUresult cuModuleUnload(CUmodule handle) {
  FAKE_CUDA_ENTER(kContext);
  finish_all();
  const auto entry = modules.extract(handle);
  if (!entry) return CUDA_ERROR_INVALID_HANDLE;
  free_globals(entry.mapped());
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  FAKE_CUDA_ENTER(kContext);
  FAKE_CUDA_TRY(valid_if(name != nullptr));
  if (!modules.contains(handle)) return CUDA_ERROR_INVALID_HANDLE;
  auto& functions = modules[handle].functions;
  return functions.contains(name) ? answer(function, functions[name].handle) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule handle, const char* name) {
  FAKE_CUDA_ENTER(kContext);
  FAKE_CUDA_TRY(valid_if(name != nullptr));
  if (!modules.contains(handle)) return CUDA_ERROR_INVALID_HANDLE;
  auto& globals = modules[handle].globals;
  if (!globals.contains(name)) return CUDA_ERROR_NOT_FOUND;
  if (address != nullptr) *address = globals[name].start;
  if (size != nullptr) *size = globals[name].size;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned, CUstream on,
                        void** each, void** extra) {
  FAKE_CUDA_ENTER(kContext);
  const ptx::Dimensions grid = {grid_x, grid_y, grid_z};
  const ptx::Dimensions block = {block_x, block_y, block_z};
  StreamRef stream;
  std::vector<char> arguments;
  FAKE_CUDA_TRY(find_stream(on, &stream));
  const auto kernel = find_kernel(function, current_context());
  if (!kernel || context_of(*stream) != current_context()) return CUDA_ERROR_INVALID_HANDLE;
  FAKE_CUDA_TRY(valid_if(fits_device(grid, block)));
  FAKE_CUDA_TRY(read_arguments(*kernel, each, extra, arguments));
  enqueue(stream, [=] { return ptx::run(*kernel, grid, block, arguments); });
  return CUDA_SUCCESS;
}

}  // extern "C"
}  // namespace fake_cuda

// The errors that the doubles can name: ERROR(in the driver, in the runtime, description).
#pragma once

#define FAKE_CUDA_ERRORS(ERROR)                                                                   \
  ERROR(CUDA_SUCCESS, cudaSuccess, "no error")                                                    \
  ERROR(CUDA_ERROR_INVALID_VALUE, cudaErrorInvalidValue, "invalid argument")                      \
  ERROR(CUDA_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation, "out of memory")                     \
  ERROR(CUDA_ERROR_NOT_INITIALIZED, cudaErrorInitializationError, "initialization error")         \
  ERROR(CUDA_ERROR_DEINITIALIZED, cudaErrorCudartUnloading, "driver shutting down")               \
  ERROR(CUDA_ERROR_STUB_LIBRARY, cudaErrorStubLibrary, "the driver is a stub")                    \
  ERROR(CUDA_ERROR_DEVICE_UNAVAILABLE, cudaErrorDevicesUnavailable, "the device is busy")         \
  ERROR(CUDA_ERROR_NO_DEVICE, cudaErrorNoDevice, "no device")                                     \
  ERROR(CUDA_ERROR_INVALID_DEVICE, cudaErrorInvalidDevice, "invalid device ordinal")              \
  ERROR(CUDA_ERROR_INVALID_IMAGE, cudaErrorInvalidKernelImage, "invalid kernel image")            \
  ERROR(CUDA_ERROR_INVALID_CONTEXT, cudaErrorDeviceUninitialized, "invalid device context")       \
  ERROR(CUDA_ERROR_MAP_FAILED, cudaErrorMapBufferObjectFailed, "mapping failed")                  \
  ERROR(CUDA_ERROR_ALREADY_MAPPED, cudaErrorAlreadyMapped, "already mapped")                      \
  ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, cudaErrorNoKernelImageForDevice, "no code for this device") \
  ERROR(CUDA_ERROR_NOT_MAPPED, cudaErrorNotMapped, "not mapped")                                  \
  ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, cudaErrorPeerAccessUnsupported, "no peer access")     \
  ERROR(CUDA_ERROR_INVALID_PTX, cudaErrorInvalidPtx, "the PTX did not compile")                   \
  ERROR(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, cudaErrorJitCompilerNotFound, "no PTX compiler")       \
  ERROR(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, cudaErrorUnsupportedPtxVersion, "the PTX is too new") \
  ERROR(CUDA_ERROR_FILE_NOT_FOUND, cudaErrorFileNotFound, "file not found")                       \
  ERROR(CUDA_ERROR_OPERATING_SYSTEM, cudaErrorOperatingSystem, "a system call failed")            \
  ERROR(CUDA_ERROR_INVALID_HANDLE, cudaErrorInvalidResourceHandle, "invalid resource handle")     \
  ERROR(CUDA_ERROR_ILLEGAL_STATE, cudaErrorIllegalState, "illegal state")                         \
  ERROR(CUDA_ERROR_NOT_FOUND, cudaErrorSymbolNotFound, "symbol not found")                        \
  ERROR(CUDA_ERROR_NOT_READY, cudaErrorNotReady, "device not ready")                              \
  ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, cudaErrorIllegalAddress, "illegal memory access")             \
  ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, cudaErrorLaunchOutOfResources, "launch too large")    \
  ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, cudaErrorContextIsDestroyed, "context is destroyed")     \
  ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cudaErrorHostMemoryAlreadyRegistered,          \
        "host memory is already registered")                                                      \
  ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, cudaErrorHostMemoryNotRegistered,                  \
        "host memory is not registered")                                                          \
  ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, cudaErrorMisalignedAddress, "misaligned address")          \
  ERROR(CUDA_ERROR_LAUNCH_FAILED, cudaErrorLaunchFailure, "launch failure")                       \
  ERROR(CUDA_ERROR_NOT_PERMITTED, cudaErrorNotPermitted, "operation not permitted")               \
  ERROR(CUDA_ERROR_NOT_SUPPORTED, cudaErrorNotSupported, "operation not supported")               \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cudaErrorStreamCaptureUnsupported,                 \
        "not permitted during a capture")                                                         \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cudaErrorStreamCaptureInvalidated,                 \
        "the capture was spoilt")                                                                 \
  ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cudaErrorStreamCaptureImplicit,                       \
        "the legacy stream was used during a capture")                                            \
  ERROR(CUDA_ERROR_UNKNOWN, cudaErrorUnknown, "unknown error")

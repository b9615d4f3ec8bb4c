// Copies and memsets. Of the calls without "Async", only these are complete on return: a copy to
// the host, one from pinned memory, a memset of pinned memory, and any under SYNC_MEMOPS.

#include <cuda.h>

#include <algorithm>
#include <memory>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/contexts.h"
#include "tests/fake_cuda/memory.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

constexpr auto kRead = CU_MEM_ACCESS_FLAGS_PROT_READ;
constexpr auto kWrite = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

struct Shape {
  size_t width;
  size_t height = 1;
  size_t depth = 1;

  size_t rows() const { return height * depth; }
  bool empty() const { return width == 0 || rows() == 0; }
};

// One end of a copy.
struct Side {
  CUmemorytype declared;
  CUdeviceptr address;
  size_t pitch = 0;
  size_t layer_pitch = 0;
  bool pageable = false;
  bool on_device = false;
  bool sync_memops = false;

  CUdeviceptr row(const Shape& shape, size_t index) const {
    return address + index / shape.height * layer_pitch + index % shape.height * pitch;
  }
};

Side host(const void* start) { return {CU_MEMORYTYPE_HOST, reinterpret_cast<CUdeviceptr>(start)}; }
Side device(CUdeviceptr address) { return {CU_MEMORYTYPE_DEVICE, address}; }
Side unified(CUdeviceptr address) { return {CU_MEMORYTYPE_UNIFIED, address}; }

struct Order {
  bool async = false;
  CUstream stream = nullptr;
};

Order on(CUstream stream) { return {true, stream}; }

// Finds out what memory the side is, and whether the shape fits in it.
CUresult classify(Side& side, const Shape& shape, CUmemAccess_flags access) {
  FAKE_CUDA_TRY(valid_if(side.address != 0 && side.declared != CU_MEMORYTYPE_ARRAY));
  const Allocation* first = find_even_if_freed(side.address);
  side.pageable = first == nullptr;
  if (side.pageable) return valid_if(side.declared != CU_MEMORYTYPE_DEVICE);
  side.on_device = !first->is_host();
  side.sync_memops = first->sync_memops;
  bool allowed = !first->freed && !(first->block && side.declared == CU_MEMORYTYPE_HOST);
  const size_t span = side.row(shape, shape.rows() - 1) + shape.width - side.address;
  const bool fits =
      for_each_part({side.address, span}, [&](const Allocation& it, CUdeviceptr, size_t) {
        allowed = allowed && (it.access & access) == access;
      });
  return valid_if(fits && allowed);
}

// Calls visit(bytes, position, size) for the pieces of a range. False if its memory has gone.
template <class Visit>
bool for_each_piece(bool pageable, Range range, Visit visit) {
  if (pageable) {
    visit(reinterpret_cast<char*>(range.start), 0, range.size);
    return true;
  }
  return for_each_part(range, [&](const Allocation& it, CUdeviceptr address, size_t size) {
    visit(it.bytes_at(address), address - range.start, size);
  });
}

CUresult move_rows(const Side& to, const Side& from, const Shape& shape) {
  bool present = true;
  for (size_t row = 0; row < shape.rows(); ++row) {
    const auto write = [&](const char* source, size_t start, size_t size) {
      present &= for_each_piece(
          to.pageable, {to.row(shape, row) + start, size},
          [&](char* target, size_t at, size_t bytes) { std::memmove(target, source + at, bytes); });
    };
    if (!for_each_piece(from.pageable, {from.row(shape, row), shape.width}, write)) present = false;
  }
  return present ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}

// The program may reuse pageable memory as soon as the call returns.
std::shared_ptr<char[]> stage(Side& from, const Shape& shape) {
  std::shared_ptr<char[]> bytes(new char[shape.width * shape.rows()]);
  Side staged = host(bytes.get());
  staged.pitch = shape.width;
  staged.layer_pitch = shape.width * shape.height;
  staged.pageable = true;
  move_rows(staged, from, shape);
  from = staged;
  return bytes;
}

bool context_syncs_memops() { return (current_context()->flags & CU_CTX_SYNC_MEMOPS) != 0; }

CUresult copy(Side to, Side from, Shape shape, Order order = {}) {
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(order.stream, &stream));
  if (shape.empty()) return CUDA_SUCCESS;
  FAKE_CUDA_TRY(classify(to, shape, kWrite));
  FAKE_CUDA_TRY(classify(from, shape, kRead));
  const bool forced = to.sync_memops || from.sync_memops || context_syncs_memops();
  const bool waits = order.async
                         ? !to.on_device && !from.on_device && (to.pageable || from.pageable)
                         : forced || !to.on_device || !(from.on_device || from.pageable);
  std::shared_ptr<char[]> staged;
  if (from.pageable && !waits) {
    if (!order.async) FAKE_CUDA_TRY(finish(enqueue(stream, [] { return CUDA_SUCCESS; })));
    staged = stage(from, shape);
  }
  const Mark copied =
      enqueue(stream, [to, from, shape, staged] { return move_rows(to, from, shape); });
  return waits ? finish(copied) : CUDA_SUCCESS;
}

Side side_of(CUmemorytype type, const void* on_host, CUdeviceptr on_device, size_t x, size_t y,
             size_t pitch) {
  const CUdeviceptr base = type == CU_MEMORYTYPE_HOST ? host(on_host).address : on_device;
  return {type, base ? base + y * pitch + x : 0, pitch};
}

template <class Description>
CUresult read_sides(const Description* it, Side& to, Side& from) {
  FAKE_CUDA_TRY(valid_if(it != nullptr));
  to = side_of(it->dstMemoryType, it->dstHost, it->dstDevice, it->dstXInBytes, it->dstY,
               it->dstPitch);
  from = side_of(it->srcMemoryType, it->srcHost, it->srcDevice, it->srcXInBytes, it->srcY,
                 it->srcPitch);
  FAKE_CUDA_TRY(valid_if(to.declared != 0 && from.declared != 0));
  return valid_if(it->Height <= 1 || (to.pitch >= it->WidthInBytes + it->dstXInBytes &&
                                      from.pitch >= it->WidthInBytes + it->srcXInBytes));
}

CUresult check_pitches(const Side& to, const Side& from) {
  return valid_if(std::max(to.pitch, from.pitch) <= kMaxPitch);
}

CUresult copy_2d(const CUDA_MEMCPY2D* it, Order order) {
  Side to{}, from{};
  FAKE_CUDA_TRY(read_sides(it, to, from));
  FAKE_CUDA_TRY(check_pitches(to, from));
  return copy(to, from, {it->WidthInBytes, it->Height}, order);
}

CUresult copy_3d(const CUDA_MEMCPY3D* it, Order order) {
  Side to{}, from{};
  FAKE_CUDA_TRY(read_sides(it, to, from));
  FAKE_CUDA_TRY(check_pitches(to, from));
  FAKE_CUDA_TRY(valid_if(it->Depth <= 1 || (it->dstHeight >= it->Height + it->dstY &&
                                            it->srcHeight >= it->Height + it->srcY)));
  to.layer_pitch = to.pitch * it->dstHeight;
  from.layer_pitch = from.pitch * it->srcHeight;
  to.address += it->dstZ * to.layer_pitch;
  from.address += it->srcZ * from.layer_pitch;
  return copy(to, from, {it->WidthInBytes, it->Height, it->Depth}, order);
}

template <class T>
CUresult set(CUdeviceptr address, size_t pitch, T value, size_t count, size_t height, Order order) {
  StreamRef stream;
  Side to{CU_MEMORYTYPE_DEVICE, address, pitch};
  const Shape shape{count * sizeof(T), height};
  FAKE_CUDA_TRY(find_stream(order.stream, &stream));
  if (shape.empty()) return CUDA_SUCCESS;
  FAKE_CUDA_TRY(
      valid_if((address | pitch) % sizeof(T) == 0 && (height == 1 || pitch >= shape.width)));
  FAKE_CUDA_TRY(classify(to, shape, kWrite));
  const Mark done = enqueue(stream, [to, shape, value] {
    for (size_t row = 0; row < shape.rows(); ++row) {
      if (!for_each_piece(false, {to.row(shape, row), shape.width},
                          [&](char* bytes, size_t, size_t size) {
                            std::fill_n(reinterpret_cast<T*>(bytes), size / sizeof(T), value);
                          })) {
        return CUDA_ERROR_ILLEGAL_ADDRESS;
      }
    }
    return CUDA_SUCCESS;
  });
  const bool waits = !order.async && (!to.on_device || to.sync_memops || context_syncs_memops());
  return waits ? finish(done) : CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  FAKE_CUDA_ENTER(kContext);
  return copy(unified(to), unified(from), {size});
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return copy(unified(to), unified(from), {size}, on(stream));
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  FAKE_CUDA_ENTER(kContext);
  return copy(device(to), host(from), {size});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return copy(device(to), host(from), {size}, on(stream));
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  FAKE_CUDA_ENTER(kContext);
  return copy(host(to), device(from), {size});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return copy(host(to), device(from), {size}, on(stream));
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  FAKE_CUDA_ENTER(kContext);
  return copy(device(to), device(from), {size});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return copy(device(to), device(from), {size}, on(stream));
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size) {
  FAKE_CUDA_ENTER(kContext);
  return copy(device(to), device(from), {size});
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size,
                           CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return copy(device(to), device(from), {size}, on(stream));
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D* description) {
  FAKE_CUDA_ENTER(kContext);
  return copy_2d(description, {});
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* description, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return copy_2d(description, on(stream));
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* description) {
  FAKE_CUDA_ENTER(kContext);
  return copy_2d(description, {});
}

CUresult cuMemcpy3D(const CUDA_MEMCPY3D* description) {
  FAKE_CUDA_ENTER(kContext);
  return copy_3d(description, {});
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* description, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return copy_3d(description, on(stream));
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, 0, value, count, 1, {});
}

CUresult cuMemsetD2D8(CUdeviceptr to, size_t pitch, unsigned char value, size_t count,
                      size_t height) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, pitch, value, count, height, {});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, 0, value, count, 1, on(stream));
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t count,
                           size_t height, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, pitch, value, count, height, on(stream));
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, 0, value, count, 1, {});
}

CUresult cuMemsetD2D16(CUdeviceptr to, size_t pitch, unsigned short value, size_t count,
                       size_t height) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, pitch, value, count, height, {});
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, 0, value, count, 1, on(stream));
}

CUresult cuMemsetD2D16Async(CUdeviceptr to, size_t pitch, unsigned short value, size_t count,
                            size_t height, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, pitch, value, count, height, on(stream));
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, 0, value, count, 1, {});
}

CUresult cuMemsetD2D32(CUdeviceptr to, size_t pitch, unsigned value, size_t count, size_t height) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, pitch, value, count, height, {});
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, 0, value, count, 1, on(stream));
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t count,
                            size_t height, CUstream stream) {
  FAKE_CUDA_ENTER(kContext);
  return set(to, pitch, value, count, height, on(stream));
}

}  // extern "C"
}  // namespace fake_cuda

// Streams, on which work is done as late as CUDA allows: when something has to wait for it.
//
// A function that finishes work lets go of the lock while a host function runs, so its caller looks
// allocations and handles up again afterwards. A query never waits for a host function, so a test
// can hold a stream with one, as a long kernel would.
//
// A capture makes no graph that could be launched. It only forbids what a real one does.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace fake_cuda {

constexpr int kGreatestPriority = -5;

struct Stream;
using StreamRef = std::shared_ptr<Stream>;

// Reached when the stream has done that many pieces of work; at once if there is no stream.
struct Mark {
  StreamRef stream;
  uint64_t position = 0;
};

// Set during a call by its _ptds or _ptsz name, where the null stream is the thread's own.
inline thread_local bool per_thread_default = false;

CUresult find_stream(CUstream handle, StreamRef* stream);
CUcontext context_of(const Stream& stream);

// An error of `work` becomes the fault of the stream's context.
Mark enqueue(const StreamRef& stream, std::function<CUresult()> work);

// The error of a call that another stream's capture forbids, which then spoils that.
CUresult check_safe_during_captures(std::string_view function);

bool reached(const Mark& mark);

// Does the work up to the mark, and only what that depends on. Returns the context's fault.
CUresult finish(const Mark& mark);

// Does all the work of a context; of every context, if null.
void finish_all(CUcontext context = nullptr);

}  // namespace fake_cuda

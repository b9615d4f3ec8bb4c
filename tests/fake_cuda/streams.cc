// Streams, events and host functions.

#include "tests/fake_cuda/streams.h"

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/contexts.h"
#include "tests/fake_cuda/memory.h"

namespace fake_cuda {

struct Work {
  std::vector<Mark> after;
  std::function<CUresult()> run;
};

struct Stream {
  CUcontext context;
  CUstream handle;
  unsigned flags = 0;
  int priority = 0;
  unsigned long long owner = 0;  // The thread, for a per-thread stream.
  unsigned long long id = new_id();
  bool destroyed = false;  // Its work goes on all the same.
  bool busy = false;       // A thread is in the middle of its next piece of work.
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  uint64_t handed_over = 0;  // A thread of the driver's does the work up to here.
  int queries = 0;
  uint64_t queued = 0;
  uint64_t done = 0;
  std::deque<Work> queue = {};
};

namespace {

constexpr int kNotReadyAnswers = 2;     // Before a query does the work that it asks about.
constexpr uint64_t kQueueDepth = 4096;  // As on hardware, a full queue makes the caller wait.

using Clock = std::chrono::steady_clock;

struct Event {
  CUcontext context;
  unsigned flags;
  Mark mark = {};
  int queries = 0;
  std::shared_ptr<Clock::time_point> time = {};
};

auto& streams = *new std::vector<StreamRef>;
auto& events = *new std::map<CUevent, Event>;
auto& work_done = *new std::condition_variable_any;
int host_functions = 0;  // That have not returned yet.
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

Mark end_of(const StreamRef& stream) { return {stream, stream->queued}; }

StreamRef default_stream(CUstream handle) {
  static thread_local const unsigned long long thread = new_id();
  const unsigned long long owner = handle == CU_STREAM_PER_THREAD ? thread : 0;
  CUcontext context = current_context();
  for (const StreamRef& stream : streams) {
    if (stream->context == context && stream->handle == handle && stream->owner == owner) {
      return stream;
    }
  }
  return streams.emplace_back(new Stream{.context = context, .handle = handle, .owner = owner});
}

// The legacy stream waits for the blocking streams of its context, and they for it.
std::vector<Mark> implicit_predecessors(const Stream& stream) {
  std::vector<Mark> marks;
  for (const StreamRef& other : streams) {
    const bool one_is_legacy =
        (stream.handle == CU_STREAM_LEGACY) != (other->handle == CU_STREAM_LEGACY);
    if (other->context == stream.context && one_is_legacy && other->done < other->queued &&
        ((stream.flags | other->flags) & CU_STREAM_NON_BLOCKING) == 0) {
      marks.push_back(end_of(other));
    }
  }
  return marks;
}

CUresult nothing() { return CUDA_SUCCESS; }

// The mark that synchronising with the stream waits for.
Mark everything_in(const StreamRef& stream) {
  const bool joins = stream->handle == CU_STREAM_LEGACY && !implicit_predecessors(*stream).empty();
  return joins ? enqueue(stream, nothing) : end_of(stream);
}

CUresult query(const Mark& mark, int& queries) {
  if (!reached(mark) && (mark.stream->busy || queries++ < kNotReadyAnswers)) {
    return CUDA_ERROR_NOT_READY;
  }
  queries = 0;
  if (reached(mark) || host_functions == 0) return finish(mark);
  if (mark.stream->handed_over < mark.position) {
    mark.stream->handed_over = mark.position;
    std::thread([mark] {
      const std::lock_guard guard(driver_lock);
      finish(mark);
    }).detach();
  }
  return CUDA_ERROR_NOT_READY;
}

// Whether there are captures of that kind. With `spoil`, they then fail.
template <class Kind>
bool find_captures(bool spoil, Kind is_of_kind) {
  bool found = false;
  for (const StreamRef& stream : streams) {
    if (stream->capture == CU_STREAM_CAPTURE_STATUS_NONE || !is_of_kind(*stream)) continue;
    if (spoil) stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    found = true;
  }
  return found;
}

CUresult check_legacy_stream(bool spoil) {
  const auto blocks = [](const Stream& stream) {
    return stream.context == current_context() && (stream.flags & CU_STREAM_NON_BLOCKING) == 0;
  };
  return find_captures(spoil, blocks) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

CUresult synchronize(const Mark& mark) {
  const CUresult result = finish(mark);
  trim_pools();
  return result;
}

CUresult create_stream(CUstream* handle, unsigned flags, int priority) {
  FAKE_CUDA_TRY(valid_if((flags & ~CU_STREAM_NON_BLOCKING) == 0));
  FAKE_CUDA_TRY(answer(handle, new_handle<CUstream>()));
  std::erase_if(streams,
                [](const StreamRef& old) { return old->destroyed && reached(end_of(old)); });
  streams.emplace_back(
      new Stream{current_context(), *handle, flags, std::clamp(priority, kGreatestPriority, 0)});
  return CUDA_SUCCESS;
}

CUresult find_event(CUevent handle, Event** event) {
  const auto found = events.find(handle);
  if (found == events.end()) return CUDA_ERROR_INVALID_HANDLE;
  *event = &found->second;
  return check_context(found->second.context);
}

CUresult record(CUevent handle, CUstream on) {
  StreamRef stream;
  Event* event = nullptr;
  FAKE_CUDA_TRY(find_stream(on, &stream));
  FAKE_CUDA_TRY(find_event(handle, &event));
  if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  event->queries = 0;
  event->time = std::make_shared<Clock::time_point>();
  event->mark = enqueue(stream, [time = event->time] { return answer(time.get(), Clock::now()); });
  return CUDA_SUCCESS;
}

CUresult enqueue_host_function(CUstream on, const std::function<void()>& function) {
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(on, &stream));
  ++host_functions;
  enqueue(stream, [function] {
    driver_lock.unlock();
    in_host_function = true;
    function();
    in_host_function = false;
    driver_lock.lock();
    --host_functions;
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

template <class T>
CUresult answer_field(T* result, CUstream handle, T Stream::*field) {
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  return answer(result, (*stream).*field);
}

}  // namespace

CUresult find_stream(CUstream handle, StreamRef* stream) {
  if (handle == nullptr) handle = per_thread_default ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
    FAKE_CUDA_TRY(check_context(current_context()));
    if (handle == CU_STREAM_LEGACY) FAKE_CUDA_TRY(check_legacy_stream(true));
    *stream = default_stream(handle);
    return CUDA_SUCCESS;
  }
  for (const StreamRef& known : streams) {
    if (known->handle != handle || known->destroyed) continue;
    *stream = known;
    return check_context(known->context);
  }
  return CUDA_ERROR_INVALID_HANDLE;
}

CUresult check_safe_during_captures(std::string_view function) {
  constexpr std::string_view kUnsafe[] = {
      "cuMemAlloc",         "cuMemFree",        "cuMemHostAlloc",
      "cuMemHostRegister",  "cuModuleLoadData", "cuEventQuery",
      "cuEventSynchronize", "cuStreamQuery",    "cuStreamSynchronize"};
  const auto is_global = [](const Stream& stream) {
    return stream.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  };
  const bool refused = capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                       std::ranges::count(kUnsafe, function) > 0 && find_captures(true, is_global);
  return refused ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUcontext context_of(const Stream& stream) { return stream.context; }

Mark enqueue(const StreamRef& stream, std::function<CUresult()> work) {
  if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) return {};
  if (stream->queued - stream->done >= kQueueDepth) finish({stream, stream->done + 1});
  stream->queue.push_back({implicit_predecessors(*stream), std::move(work)});
  return {stream, ++stream->queued};
}

bool reached(const Mark& mark) { return !mark.stream || mark.stream->done >= mark.position; }

CUresult finish(const Mark& mark) {
  const Mark goal = mark;  // Its owner may go while the lock is free.
  if (!goal.stream) return CUDA_SUCCESS;
  Stream& stream = *goal.stream;
  while (!reached(goal)) {
    if (stream.busy) {
      work_done.wait(driver_lock);
      continue;
    }
    stream.busy = true;
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    for (const Mark& earlier : work.after) finish(earlier);
    if (stream.context->fault == CUDA_SUCCESS) {
      if (const CUresult fault = work.run()) stream.context->fault = fault;
    }
    ++stream.done;
    stream.busy = false;
    work_done.notify_all();
  }
  return stream.context->fault;
}

// Newest stream first, which shows up a missing dependency on an older one.
void finish_all(CUcontext context) {
  const std::vector<StreamRef> newest_first(streams.rbegin(), streams.rend());
  for (const StreamRef& stream : newest_first) {
    if (context == nullptr || stream->context == context) finish(end_of(stream));
  }
}

void destroy_streams_of(CUcontext context) {
  std::erase_if(streams, [&](const StreamRef& stream) { return stream->context == context; });
  std::erase_if(events, [&](const auto& entry) { return entry.second.context == context; });
}

extern "C" {

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  return create_stream(handle, flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  FAKE_CUDA_ENTER(kContext);
  return create_stream(handle, flags, priority);
}

CUresult cuStreamDestroy(CUstream handle) {
  FAKE_CUDA_ENTER(kInit);
  if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  stream->destroyed = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  FAKE_CUDA_ENTER(kInit);
  return answer_field(flags, handle, &Stream::flags);
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  FAKE_CUDA_ENTER(kInit);
  return answer_field(priority, handle, &Stream::priority);
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  FAKE_CUDA_ENTER(kInit);
  return answer_field(id, handle, &Stream::id);
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  FAKE_CUDA_ENTER(kInit);
  return answer_field(context, handle, &Stream::context);
}

CUresult cuStreamQuery(CUstream handle) {
  FAKE_CUDA_ENTER(kInit);
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  return query(everything_in(stream), stream->queries);
}

CUresult cuStreamSynchronize(CUstream handle) {
  FAKE_CUDA_ENTER(kInit);
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  stream->queries = 0;
  return synchronize(everything_in(stream));
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned flags) {
  FAKE_CUDA_ENTER(kInit);
  StreamRef stream;
  Event* event = nullptr;
  FAKE_CUDA_TRY(valid_if(flags == 0));
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  FAKE_CUDA_TRY(find_event(awaited, &event));
  enqueue(stream, [mark = event->mark] {
    finish(mark);
    return CUDA_SUCCESS;
  });
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(function != nullptr));
  return enqueue_host_function(handle, [=] { function(argument); });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback function, void* argument,
                             unsigned flags) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(function != nullptr && flags == 0));
  return enqueue_host_function(handle, [=] { function(handle, CUDA_SUCCESS, argument); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  FAKE_CUDA_ENTER(kInit);
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  if (stream->handle == CU_STREAM_LEGACY) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  stream->capture_mode = mode;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  FAKE_CUDA_ENTER(kInit);
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  const auto status = std::exchange(stream->capture, CU_STREAM_CAPTURE_STATUS_NONE);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return CUDA_ERROR_ILLEGAL_STATE;
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return answer(graph, new_handle<CUgraph>());
}

CUresult cuGraphDestroy(CUgraph graph) {
  FAKE_CUDA_ENTER(kInit);
  return valid_if(graph != nullptr);
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  FAKE_CUDA_ENTER(kInit);
  if (handle == CU_STREAM_LEGACY || (handle == nullptr && !per_thread_default))
    FAKE_CUDA_TRY(check_legacy_stream(false));
  StreamRef stream;
  FAKE_CUDA_TRY(find_stream(handle, &stream));
  return answer(status, stream->capture);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(mode != nullptr && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED));
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  FAKE_CUDA_TRY(valid_if(flags < 2 * CU_EVENT_INTERPROCESS));
  FAKE_CUDA_TRY(valid_if(!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING)));
  FAKE_CUDA_TRY(answer(handle, new_handle<CUevent>()));
  events.emplace(*handle, Event{current_context(), flags});
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) {
  FAKE_CUDA_ENTER(kInit);
  return events.erase(handle) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  FAKE_CUDA_ENTER(kInit);
  return record(handle, stream);
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream, unsigned flags) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(flags == 0));
  return record(handle, stream);
}

CUresult cuEventQuery(CUevent handle) {
  FAKE_CUDA_ENTER(kInit);
  Event* event = nullptr;
  FAKE_CUDA_TRY(find_event(handle, &event));
  return query(event->mark, event->queries);
}

CUresult cuEventSynchronize(CUevent handle) {
  FAKE_CUDA_ENTER(kInit);
  Event* event = nullptr;
  FAKE_CUDA_TRY(find_event(handle, &event));
  return synchronize(event->mark);
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent second) {
  FAKE_CUDA_ENTER(kInit);
  Event* start = nullptr;
  Event* end = nullptr;
  FAKE_CUDA_TRY(find_event(first, &start));
  FAKE_CUDA_TRY(find_event(second, &end));
  if (!start->time || !end->time || ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  if (!reached(start->mark) || !reached(end->mark)) return CUDA_ERROR_NOT_READY;
  return answer(milliseconds,
                std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
}

}  // extern "C"
}  // namespace fake_cuda

// The parameters of the point-to-point calls, up to the status or the request.
#pragma once

#include "interpose/mpi/staging/call_buffers.h"

namespace pinion::mpi::PINION_ABI {

enum class Mode : uint8_t { kStandard, kSynchronous, kBuffered, kReady, kReceive };

// One send or receive, whichever call it is part of.
struct Arguments {
  bool receives() const { return mode == Mode::kReceive; }

  Mode mode;
  const void* data;
  long long count;
  Datatype type;
  int rank;
  int tag;
  Comm comm;
};

inline Arguments arguments_of(Mode mode, const Elements& elements, MessageArguments message) {
  const auto& [data, count, type] = elements;
  return {mode,        pointer_to(data.address), count.value, type, message.rank, message.tag,
          message.comm};
}

template <Mode mode>
struct SendOrRecv {
  Elements elements;
  MessageArguments message;

  Arguments arguments() const { return arguments_of(mode, elements, message); }
  void describe(CallBuffers& buffers) const {
    buffers.add_message(mode == Mode::kReceive ? Flow::kWritten : Flow::kRead, elements, message);
  }
};

struct Sendrecv {
  Elements out;
  int target;
  int send_tag;
  Elements in;
  MessageArguments from;

  Arguments send() const { return arguments_of(Mode::kStandard, out, to()); }
  Arguments receive() const { return arguments_of(Mode::kReceive, in, from); }
  MessageArguments to() const { return {target, send_tag, from.comm}; }
  void describe(CallBuffers& buffers) const {
    buffers.add_message(Flow::kRead, out, to());
    buffers.add_message(Flow::kWritten, in, from);
  }
};

struct SendrecvReplace {
  Elements elements;
  int target;
  int send_tag;
  MessageArguments from;

  Arguments send() const { return halves().send(); }
  Arguments receive() const { return halves().receive(); }
  Sendrecv halves() const { return {elements, target, send_tag, elements, from}; }
  void describe(CallBuffers& buffers) const { halves().describe(buffers); }
};

struct Mrecv {
  Elements elements;
  MessageHandle* message;

  void describe(CallBuffers& buffers) const {
    buffers.add_message(Flow::kWritten, elements, std::nullopt);
  }
};

// For a call and its large-count form.
template <Call call, class Signature>
void set_message_spec(Completion completion) {
  call_specs[index_of(call)] = {describe_as<Signature>, completion, true};
  call_specs[index_of(large_form(call))] = call_specs[index_of(call)];
}

// For `forward`, which picks the form of a call by the types of its counts.
template <Call call>
using CountIn = std::conditional_t<is_large_form(call), LargeCount, int>;
template <Call call>
constexpr Call kUsualForm = is_large_form(call) ? int_form(call) : call;

}  // namespace pinion::mpi::PINION_ABI

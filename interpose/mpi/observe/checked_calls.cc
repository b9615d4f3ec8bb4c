#include "interpose/mpi/observe/checked_calls.h"

#include "check/checking.h"
#include "interpose/mpi/observe/type_signatures.h"
#include "interpose/mpi/observe/watched_requests.h"
#include "interpose/mpi/p2p/signatures.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The links that matched probes have opened, until the receives of their messages on any thread.
class ProbedLinks {
 public:
  void put(MessageHandle message, const ChecksumChannel::Link& link) {
    const std::lock_guard guard(mutex_);
    links_.insert_or_assign(key_of(message), link);
  }

  std::optional<ChecksumChannel::Link> take(MessageHandle message) {
    const std::lock_guard guard(mutex_);
    const auto node = links_.extract(key_of(message));
    return node ? std::optional(node.mapped()) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, ChecksumChannel::Link> links_;
};

ProbedLinks& probed_links() {
  static auto& instance = *new ProbedLinks;
  return instance;
}

// A call that has buffers and is under way on this thread. It is not kept on the stack, because an
// error handler may leave the call by an exception or a jump.
struct OpenCall {
  std::optional<Comm> comm;  // Of a point-to-point call.
  CheckedBuffers buffers;
  std::unique_ptr<OpenCall> outer;
};
constinit thread_local OpenCall* open_call = nullptr;

std::unique_ptr<OpenCall> close_call() {
  std::unique_ptr<OpenCall> innermost(open_call);
  open_call = innermost->outer.release();
  return innermost;
}

using Links = std::vector<ChecksumChannel::Link>;

void list_sent_links(const CheckedBuffers& buffers, Links& links) {
  for (const CheckedBuffer& checked : buffers) {
    if (const auto link = checked.sent_link()) links.push_back(*link);
  }
}

// For messages that may never be sent.
void retract(const Links& links) {
  for (const ChecksumChannel::Link& link : links)
    checksum_channel->send_checksum(link, std::nullopt);
}

bool is_either_form(Call call, Call usual) { return call == usual || call == large_form(usual); }

std::vector<BufferCheck> plan_checks(const ObservedCall& call, Completion completion) {
  using enum Call;
  const bool replaces =
      is_either_form(call.call, Sendrecv_replace) || is_either_form(call.call, Isendrecv_replace);
  const bool exchanges =
      is_either_form(call.call, Isendrecv) || is_either_form(call.call, Isendrecv_replace);
  std::vector<BufferCheck> plans;
  for_each_buffer(call, [&](BufferUse use) {
    BufferCheck plan{std::move(use), std::nullopt};
    plan.lent = completion != Completion::kEpoch && completion != Completion::kRequestOrEpoch &&
                !(replaces && plan.use.flow == Flow::kRead);
    // Partitions are filled after the start, and a blocking collective is not worth the sums.
    plan.steady =
        call.call != Psend_init && (plan.use.point_to_point || completion != Completion::kReturn);
    if (plan.use.message) {
      const bool receives = plan.use.flow != Flow::kRead;
      if (checksum_channel) plan.link = checksum_channel->link_of(*plan.use.message, receives);
      // MPICH 4.0 gives such a request the status of an earlier one.
      if (exchanges && receives && plan.link) plan.has_status = plan.link->carried;
    } else if (plan.use.point_to_point) {
      const MessageHandle* message = call.as<PINION_ABI::Mrecv>().message;
      if (message) plan.link = probed_links().take(*message);
      plan.matched = true;
    }
    if (plan.link && plan.use.described && plan.use.buffer.size > 0)
      plan.signature = signature_of(plan.use.type);
    plans.push_back(std::move(plan));
  });
  return plans;
}

// What a wait for a point-to-point call would wait for.
PendingOperations operations_of(Call call, const std::vector<BufferCheck>& plans) {
  using enum Call;
  const bool is_buffered = is_either_form(call, Bsend) || is_either_form(call, Ibsend) ||
                           is_either_form(call, Bsend_init);
  PendingOperations all(std::in_place);
  for (const BufferCheck& plan : plans) {
    const BufferUse& use = plan.use;
    if (!use.message) return std::nullopt;
    if (is_buffered) note_loose_send(use.buffer.size);
    if (is_buffered || use.message->rank == kProcNull) continue;
    const auto pending =
        PendingOperation::of_message(*use.message, use.flow != Flow::kRead, use.buffer);
    if (!pending) return std::nullopt;
    all->push_back(*pending);
  }
  return plans.empty() ? std::nullopt : all;
}

// `collective` is what `begin_collective` has said of the call.
int check_operation(ObservedCall& call, Completion completion, const check::Site& site,
                    const PendingOperations& collective) {
  std::vector<BufferCheck> plans = plan_checks(call, completion);
  const bool blocking = completion == Completion::kReturn || completion == Completion::kEpoch;
  if (blocking && plans.empty()) return call.pass_on();
  std::optional<Comm> comm;
  if (!plans.empty() && plans[0].use.message) comm = plans[0].use.message->comm;
  // Open MPI performs MPI_Sendrecv_replace by MPI_Sendrecv.
  if (open_call && comm && open_call->comm == comm) return call.pass_on();

  const bool is_message = call_specs[index_of(call.call)].is_point_to_point;
  PendingOperations operations = is_message ? operations_of(call.call, plans)
                                 : completion == Completion::kRequest ? collective
                                                                      : std::nullopt;
  const BlockedCall blocked(call, site, blocking ? operations : std::nullopt);
  OpenCall* own = open_call = new OpenCall{comm, {}, std::unique_ptr<OpenCall>(open_call)};
  Status own_status{};
  if (completion != Completion::kPersistent) {
    for (const BufferCheck& plan : std::exchange(plans, {})) {
      const CheckedBuffer& checked = own->buffers.emplace_back(plan, site, blocking, call.nested);
      if (blocking && checked.wants_status() &&
          word_as<Status*>(call.result()) == status_ignore()) {
        call.result() = address_of(&own_status);
      }
    }
  }
  const int error = call.pass_on();
  while (open_call != own) close_call();
  CheckedBuffers buffers = std::move(close_call()->buffers);

  if (error != kSuccess) {
    Links links;
    list_sent_links(buffers, links);
    retract(links);
  } else if (blocking) {
    if (checksum_channel) checksum_channel->collect();
    for (CheckedBuffer& checked : buffers)
      checked.conclude(site.function, word_as<Status*>(call.result()));
  } else if (const auto handle = *word_as<RequestHandle*>(call.result());
             handle != native.no_request) {
    const bool persistent = completion == Completion::kPersistent;
    watched_requests().add(
        handle, {site, persistent, !persistent, plans, std::move(buffers), std::move(operations)});
  }
  return error;
}

template <class Act>
void visit_request(const RequestHandle* handle, bool ending, Act act) {
  if (handle == nullptr) return;
  watched_requests().visit(*handle, watched_requests().now(), ending,
                           [&](WatchedRequests::Watched& request, bool) { act(request); });
}

struct RequestList {
  int count;
  const RequestHandle* handles;
};

// No other request has the handle of a persistent one, so no other thread touches those in
// `started`.
int check_start(ObservedCall& call, const RequestList& given) {
  const auto [count, handles] = given;
  const check::Site site = check::Site::here(call.name());
  std::vector<WatchedRequests::Watched*> started;
  for (int i = 0; handles && i < count; ++i) {
    visit_request(&handles[i], false, [&](WatchedRequests::Watched& request) {
      if (request.persistent && !std::exchange(request.active, true)) started.push_back(&request);
    });
  }
  Links links;
  for (WatchedRequests::Watched* request : started) {
    request->site = site;
    for (const BufferCheck& plan : request->plans) {
      request->buffers.emplace_back(plan, site, false, call.nested);
    }
    list_sent_links(request->buffers, links);
  }
  const int error = call.pass_on();
  if (error == kSuccess) return error;
  for (WatchedRequests::Watched* request : started) {
    request->active = false;
    request->buffers.clear();
  }
  retract(links);
  return error;
}

int check_cancel(ObservedCall& call) {
  Links links;
  visit_request(call.as<RequestHandle*>(), false,
                [&](const auto& request) { list_sent_links(request.buffers, links); });
  retract(links);
  return call.pass_on();
}

// The program may learn of its end by other messages, so its buffers are watched no longer.
int check_request_free(ObservedCall& call) {
  visit_request(call.as<RequestHandle*>(), true, [](const WatchedRequests::Watched& request) {
    if (!request.active || !request.operations) return;
    for (const PendingOperation& pending : *request.operations) {
      if (pending.operation.kind == check::Operation::Kind::kSend)
        note_loose_send(pending.operation.number);
    }
  });
  return call.pass_on();
}

int check_matched_probe(ObservedCall& call) {
  ArgumentReader reader(call.words, false);
  const auto wanted = reader.next<MessageArguments>();
  const int* found = call.call == Call::Improbe ? reader.next<int*>() : nullptr;
  const auto* message = reader.next<MessageHandle*>();
  const auto link = checksum_channel ? checksum_channel->link_of(wanted, true) : std::nullopt;
  if (!link) return call.pass_on();
  checksum_channel->open(*link);
  const int error = call.pass_on();
  if (error == kSuccess && (found == nullptr || *found != 0)) {
    probed_links().put(*message, *link);
  } else {
    checksum_channel->close(*link);
  }
  return error;
}

// Callbacks may complete requests during the call, and a session may outlast it.
int check_finalize(ObservedCall& call) {
  const int error = call.pass_on();
  if (runtime != nullptr) return error;
  std::map<trace::Stack, std::pair<check::Site, size_t>> by_stack;
  for (const auto& request : watched_requests().take_all()) {
    if (!request.active) continue;
    auto& [site, count] = by_stack[request.site.identity()];
    site = request.site;
    ++count;
  }
  for (const auto& [stack, requests] : by_stack) {
    const auto& [site, count] = requests;
    check::report(check::Fault::kNeverCompleted,
                  {{"begun by", site}, {"seen in", check::Site::here(call.name())}},
                  "%zu of %s, with no wait, successful test or MPI_Request_free", count,
                  site.function);
  }
  return error;
}

PendingOperations as_list(const std::optional<PendingOperation>& only) {
  return only ? PendingOperations({*only}) : std::nullopt;
}

int check_blocking_probe(ObservedCall& call) {
  const auto wanted = PendingOperation::of_message(call.as<MessageArguments>(), true, {});
  const BlockedCall blocked(call, check::Site::here(call.name()), as_list(wanted));
  return call.call == Call::Mprobe ? check_matched_probe(call) : call.pass_on();
}

// A collective, or a call that has buffers or makes a request.
int check_with_site(ObservedCall& call) {
  const auto completion = completion_of_buffers(call.call);
  // The native MPIs differ between ranks in the collectives that they make within a call.
  const bool is_collective = !call.nested && counts_as_collective(call.call);
  if (!completion && !is_collective) return call.pass_on();
  const check::Site site = check::Site::here(call.name());
  const auto begun = is_collective ? begin_collective(call, site) : std::nullopt;
  const PendingOperations collective =
      as_list(begun ? PendingOperation::of_collective(*begun) : std::nullopt);
  const bool waits = begun && completion.value_or(Completion::kReturn) == Completion::kReturn;
  if (call.call == Call::Finalize) {
    prepare_wait_in_finalize(site, collective);
    return check_finalize(call);
  }
  const BlockedCall blocked(call, site, waits ? collective : std::nullopt);
  if (waits && begun->needs_all) await_previous_rank(begun->call);
  return completion ? check_operation(call, *completion, site, collective) : call.pass_on();
}

}  // namespace

int check_call(ObservedCall& call) {
  while (open_call && !call.nested) close_call();
  if (!call.nested) BlockedCall::forget_earlier();
  if (const auto error = check_completion(call)) return *error;
  switch (call.call) {
    case Call::Start: return check_start(call, {1, call.as<RequestHandle*>()});
    case Call::Startall: return check_start(call, call.as<RequestList>());
    case Call::Cancel: return check_cancel(call);
    case Call::Request_free: return check_request_free(call);
    case Call::Probe:
    case Call::Mprobe: return check_blocking_probe(call);
    case Call::Improbe: return check_matched_probe(call);
    case Call::Session_finalize: return check_finalize(call);
    case Call::Comm_free:
    case Call::Comm_disconnect:
      if (const Comm* comm = call.as<Comm*>()) forget_collectives_on(*comm);
      return call.pass_on();
    default: return check_with_site(call);
  }
}

}  // namespace pinion::mpi::PINION_ABI

#include "interpose/mpi/observe/checked_calls.h"

#include "check/checking.h"
#include "interpose/mpi/observe/watched_requests.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// What one call leaves for a later one on any thread.
template <class Value>
class Handover {
 public:
  void put(uint64_t key, const Value& value) {
    const std::lock_guard guard(mutex_);
    values_.insert_or_assign(key, value);
  }

  std::optional<Value> take(uint64_t key) {
    const std::lock_guard guard(mutex_);
    const auto node = values_.extract(key);
    return node ? std::optional(node.mapped()) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, Value> values_;
};

struct Handovers {
  Handover<size_t> block_sizes;                  // Of MPI_Alloc_mem, by address.
  Handover<ChecksumChannel::Link> probed_links;  // By message handle.
};

Handovers& handovers() {
  static auto& instance = *new Handovers;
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

bool is_either_form(Call call, Call plain) { return call == plain || call == large_form(plain); }

std::vector<BufferCheck> plan_checks(const ObservedCall& call, Completion ending) {
  using enum Call;
  const bool replaces =
      is_either_form(call.call, Sendrecv_replace) || is_either_form(call.call, Isendrecv_replace);
  const bool exchanges =
      is_either_form(call.call, Isendrecv) || is_either_form(call.call, Isendrecv_replace);
  std::vector<BufferCheck> plans;
  for (BufferUse& use : buffers_of(call)) {
    BufferCheck plan{std::move(use), std::nullopt};
    plan.lent = ending != Completion::kEpoch && ending != Completion::kRequestOrEpoch &&
                !(replaces && plan.use.flow == Flow::kIn);
    // Partitions are filled after the start, and a blocking collective is not worth the sums.
    plan.steady =
        call.call != Psend_init && (plan.use.point_to_point || ending != Completion::kReturn);
    if (plan.use.message) {
      const bool receives = plan.use.flow != Flow::kIn;
      if (checksum_channel) plan.link = checksum_channel->link_of(*plan.use.message, receives);
      // MPICH 4.0 gives such a request the status of an earlier one.
      if (exchanges && receives && plan.link) plan.has_status = plan.link->carried;
    } else if (const auto* message = call.get<MessageHandle*>(3); plan.use.point_to_point) {
      if (message) plan.link = handovers().probed_links.take(key_of(*message));
      plan.matched = true;
    }
    plans.push_back(std::move(plan));
  }
  return plans;
}

int check_operation(ObservedCall& call, Completion ending) {
  std::vector<BufferCheck> plans = plan_checks(call, ending);
  const bool blocking = ending == Completion::kReturn || ending == Completion::kEpoch;
  if (blocking && plans.empty()) return call.pass_on();
  std::optional<Comm> comm;
  if (!plans.empty() && plans[0].use.message) comm = plans[0].use.message->comm;
  // Open MPI performs MPI_Sendrecv_replace by MPI_Sendrecv.
  if (open_call && comm && open_call->comm == comm) return call.pass_on();

  const check::Site site = check::Site::here(call.name());
  OpenCall* own = open_call = new OpenCall{comm, {}, std::unique_ptr<OpenCall>(open_call)};
  Status own_status{};
  if (ending != Completion::kPersistent) {
    for (const BufferCheck& plan : std::exchange(plans, {})) {
      const CheckedBuffer& checked = own->buffers.emplace_back(plan, site, blocking, call.nested);
      if (blocking && checked.wants_status() && call.get<Status*>(call.last()) == status_ignore()) {
        call.words[call.last()] = address_of(&own_status);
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
      checked.conclude(site.function, call.get<Status*>(call.last()));
  } else if (const auto handle = *call.get<RequestHandle*>(call.last());
             handle != native.no_request) {
    const bool persistent = ending == Completion::kPersistent;
    watched_requests().add(handle, {site, persistent, !persistent, plans, std::move(buffers)});
  }
  return error;
}

template <class Act>
void visit_request(const RequestHandle* handle, bool ending, Act act) {
  if (handle == nullptr) return;
  watched_requests().visit(*handle, watched_requests().now(), ending,
                           [&](WatchedRequests::Watched& request, bool) { act(request); });
}

// A persistent request has a handle of its own, and so is this thread's without the lock.
int check_start(ObservedCall& call, int count, const RequestHandle* handles) {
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
  visit_request(call.get<RequestHandle*>(0), false,
                [&](const auto& request) { list_sent_links(request.buffers, links); });
  retract(links);
  return call.pass_on();
}

// The program may learn of its end by other messages, so its buffers are watched no longer.
int check_request_free(ObservedCall& call) {
  visit_request(call.get<RequestHandle*>(0), true, [](const auto&) {});
  return call.pass_on();
}

int check_matched_probe(ObservedCall& call) {
  const MessageArguments wanted{call.get<int>(0), call.get<int>(1), call.get<Comm>(2)};
  const auto link = checksum_channel ? checksum_channel->link_of(wanted, true) : std::nullopt;
  if (!link) return call.pass_on();
  checksum_channel->open(*link);
  const int error = call.pass_on();
  if (error == kSuccess && (call.call == Call::Mprobe || *call.get<int*>(3) != 0)) {
    handovers().probed_links.put(key_of(*call.get<MessageHandle*>(call.last() - 1)), *link);
  } else {
    checksum_channel->close(*link);
  }
  return error;
}

int check_alloc_mem(ObservedCall& call) {
  const int error = call.pass_on();
  if (error == kSuccess) handovers().block_sizes.put(*call.get<uintptr_t*>(2), call.words[0]);
  return error;
}

int check_free_mem(ObservedCall& call) {
  if (const auto size = handovers().block_sizes.take(call.words[0])) {
    check::before_block_goes(Range::of(call.get<void*>(0), *size), call.name());
  }
  return call.pass_on();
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

}  // namespace

int check_call(ObservedCall& call) {
  while (open_call && !call.nested) close_call();
  if (const auto error = check_completion(call)) return *error;
  switch (call.call) {
    case Call::Start: return check_start(call, 1, call.get<RequestHandle*>(0));
    case Call::Startall: return check_start(call, call.get<int>(0), call.get<RequestHandle*>(1));
    case Call::Cancel: return check_cancel(call);
    case Call::Request_free: return check_request_free(call);
    case Call::Mprobe:
    case Call::Improbe: return check_matched_probe(call);
    case Call::Alloc_mem: return check_alloc_mem(call);
    case Call::Free_mem: return check_free_mem(call);
    case Call::Finalize:
    case Call::Session_finalize: return check_finalize(call);
    default: break;
  }
  const auto ending = completion_of_buffers(call.call);
  return ending ? check_operation(call, *ending) : call.pass_on();
}

}  // namespace pinion::mpi::PINION_ABI

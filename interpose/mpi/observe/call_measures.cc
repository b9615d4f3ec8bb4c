#include "interpose/mpi/observe/call_measures.h"

#include <map>

#include "base/spin_lock.h"
#include "interpose/mpi/collectives/topology.h"
#include "interpose/mpi/observe/collective_arguments.h"
#include "interpose/mpi/observe/profile.h"
#include "interpose/mpi/p2p/decode.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// `is_large_form` is too slow for every call.
constexpr auto kIsLarge = [] {
  std::array<bool, kCalls.size()> all{};
  for (size_t call = 0; call < all.size(); ++call)
    all[call] = is_large_form(static_cast<Call>(call));
  return all;
}();

template <class Signature>
Signature read_quickly(Call call, const Words& words) {
  return ArgumentReader(words, kIsLarge[index_of(call)]).next<Signature>();
}

bool is_known_to_exist(Datatype type) {
  const EngineGuard guard;
  return runtime != nullptr && runtime->datatypes.find(type) != nullptr;
}

uint64_t bytes_of(Amount amount) {
  if (amount.type == native.no_type) return 0;  // Not every native MPI refuses it.
  if (may_have_lost_types() && !is_known_to_exist(amount.type)) return 0;
  long long size = 0;
  if (amount.count > 0) native.Type_size_x(amount.type, &size);
  return amount.count * size;
}

int peers_in(Comm comm) {
  int is_inter = 0;
  int size = 0;
  native.Comm_test_inter(comm, &is_inter);
  (is_inter != 0 ? native.Comm_remote_size : native.Comm_size)(comm, &size);
  return size;
}

int rank_in(Comm comm) {
  int rank = 0;
  native.Comm_rank(comm, &rank);
  return rank;
}

uint64_t bytes_for_all(const Elements& each, int peers) {
  return bytes_of(amount_for(each)) * peers;
}

uint64_t bytes_for_all(const Blocks& blocks, int peers) {
  Amount all{0, blocks.type};
  for (int rank = 0; rank < peers; ++rank) all.count += blocks.counts[rank];
  return bytes_of(all);
}

template <class Displacements>
uint64_t bytes_for_all(const TypedBlocks<Displacements>& blocks, int peers) {
  uint64_t bytes = 0;
  for (int rank = 0; rank < peers; ++rank) bytes += bytes_of(amount_for(blocks, rank));
  return bytes;
}

// On an intercommunicator the root's group gives a negative root, and most of its arguments mean
// nothing.
uint64_t bytes_given(const Bcast& given) {
  return given.root < 0 ? 0 : bytes_of(amount_for(given.elements));
}
uint64_t bytes_given(const Allreduce& given) {
  return bytes_of({given.operands.count.value, given.operands.type});
}
uint64_t bytes_given(const Reduce& given) {
  return given.root < 0 ? 0 : bytes_given(Allreduce{given.operands, given.comm});
}

uint64_t bytes_given(const ReduceScatterBlock& given) {
  int size = 0;
  native.Comm_size(given.comm, &size);
  return bytes_given(Allreduce(given)) * size;
}

uint64_t bytes_given(const ReduceScatter& given) {
  int size = 0;
  native.Comm_size(given.comm, &size);
  return bytes_for_all(Blocks{{}, given.operands.count, {}, given.operands.type}, size);
}

template <class Side>
uint64_t bytes_given(const Allgather<Side>& given) {
  return bytes_of(is_in_place(given.out.data) ? amount_for(given.in, rank_in(given.comm))
                                              : amount_for(given.out));
}

template <class Side>
uint64_t bytes_given(const Gather<Side>& given) {
  return given.root < 0 ? 0 : bytes_given(Allgather<Side>{given.out, given.in, given.comm});
}

template <class Side>
uint64_t bytes_given(const Scatter<Side>& given) {
  if (given.root < 0) return 0;
  return bytes_of(is_in_place(given.in.data) ? amount_for(given.out, given.root)
                                             : amount_for(given.in));
}

template <class Side>
uint64_t bytes_given(const Alltoall<Side>& given) {
  return bytes_for_all(is_in_place(given.out.data) ? given.in : given.out, peers_in(given.comm));
}

template <class Side>
uint64_t bytes_given(const NeighborAlltoall<Side>& given) {
  const std::vector<int> targets = neighbours_in(given.comm).targets;
  uint64_t bytes = 0;
  for (int i = 0; i < std::ssize(targets); ++i) {
    if (targets[i] != kProcNull) bytes += bytes_of(amount_for(given.out, i));
  }
  return bytes;
}

// What each persistent request gives at a start, and who performs it. A later request with the same
// handle replaces it.
class PersistentRequests {
 public:
  struct Entry {
    uint64_t bytes = 0;
    Performer performer = Performer::kAlwaysNative;
  };

  void add(RequestHandle handle, Entry entry) {
    const std::lock_guard guard(lock_);
    by_handle_[key_of(handle)] = entry;
  }

  // The performer is that of the largest.
  Entry sum_of(std::span<const RequestHandle> handles) {
    const std::lock_guard guard(lock_);
    Entry sum;
    uint64_t largest = 0;
    for (const RequestHandle handle : handles) {
      const auto found = by_handle_.find(key_of(handle));
      if (found == by_handle_.end()) continue;
      sum.bytes += found->second.bytes;
      if (found->second.bytes < largest) continue;
      largest = found->second.bytes;
      sum.performer = found->second.performer;
    }
    return sum;
  }

 private:
  SpinLock lock_;
  std::map<uint64_t, Entry> by_handle_;
};

PersistentRequests& persistent_requests() {
  static auto& instance = *new PersistentRequests;
  return instance;
}

PersistentRequests::Entry started_by(Call call, const Words& words) {
  if (call == Call::Start)
    return persistent_requests().sum_of({word_as<RequestHandle*>(words[0]), 1});
  return persistent_requests().sum_of(
      {word_as<RequestHandle*>(words[1]), static_cast<size_t>(word_as<int>(words[0]))});
}

// The measure of the call that a persistent one stands for.
constinit std::array<CallMeasure, kCalls.size()> measures_of_starts{};

uint64_t note_persistent(Call call, const Words& words) {
  const CallMeasure& measure = measures_of_starts[index_of(call)];
  persistent_requests().add(*word_as<RequestHandle*>(words[kCalls[index_of(call)].arguments - 1]),
                            {measure.bytes ? measure.bytes(call, words) : 0,
                             entered_native ? measure.performer(call, words) : Performer::kPinion});
  return 0;
}

void set_measure(Call call, CallMeasure measure) {
  if (std::string_view(name_of(call)).find("_init") != std::string_view::npos) {
    measures_of_starts[index_of(call)] = measure;
    measure.bytes = note_persistent;
  }
  call_measures[index_of(call)] = measure;
}

void set_measure_of_both_forms(std::initializer_list<Call> calls, CallMeasure measure) {
  for (const Call call : calls) {
    set_measure(call, measure);
    if (has_large_form(call)) set_measure(large_form(call), measure);
  }
}

template <class Decide>
Performer performer_on(Comm comm, Decide decide) {
  if (runtime == nullptr || runtime->model == Runtime::Model::kLocal) return Performer::kNoLanes;
  const EngineGuard guard;
  const Communicator* known = runtime->communicators->find(comm);
  if (known == nullptr) return Performer::kOtherCommunicator;
  return runtime->engine->reaches(runtime->rank) ? decide(*known) : Performer::kNoLanes;
}

// A receive from any source counts as Pinion's if a lane could have brought its message.
Performer performer_of(const MessageArguments& message) {
  if (message.rank == kProcNull) return Performer::kNoPeer;
  return performer_on(message.comm, [&](const Communicator& known) {
    const transport::Peer peer =
        known.has_rank(message.rank) ? known.members[message.rank] : transport::kAnyPeer;
    return route_of(known, peer) == Route::kForwarded ? Performer::kNoLaneToPeer
                                                      : Performer::kPinion;
  });
}

Performer performer_of_collective(Comm comm) {
  return performer_on(comm, [](const Communicator& known) {
    if (known.runs_collectives) return Performer::kUnusualArguments;
    if (known.members.size() == 1) return Performer::kOneRank;
    if (runtime->collectives.scope == CollectiveScope::kHost) return Performer::kCollectivesOff;
    return runtime->collectives.scope == CollectiveScope::kAll || known.lanes != Lanes::kToAll
               ? Performer::kNoLaneToPeer
               : Performer::kAcrossNodes;
  });
}

using AnySend = SendOrRecv<Mode::kStandard>;

uint64_t bytes_sent(Call call, const Words& words) {
  const auto given = read_quickly<AnySend>(call, words);
  return given.message.rank == kProcNull ? 0 : bytes_of(amount_for(given.elements));
}

template <class Signature>
Performer performer_of_send(Call call, const Words& words) {
  const Arguments send = read_quickly<Signature>(call, words).send();
  return performer_of({send.rank, send.tag, send.comm});
}

void measure_point_to_point() {
  using enum Call;
  const auto of_message = [](Call call, const Words& words) {
    return performer_of(read_quickly<AnySend>(call, words).message);
  };
  set_measure_of_both_forms({Send, Ssend, Bsend, Rsend, Isend, Issend, Ibsend, Irsend, Send_init,
                             Ssend_init, Bsend_init, Rsend_init},
                            {bytes_sent, of_message});
  set_measure_of_both_forms({Recv, Irecv, Recv_init}, {nullptr, of_message});
  set_measure_of_both_forms({Sendrecv, Isendrecv},
                            {bytes_sent, performer_of_send<PINION_ABI::Sendrecv>});
  set_measure_of_both_forms({Sendrecv_replace, Isendrecv_replace},
                            {bytes_sent, performer_of_send<SendrecvReplace>});
  set_measure_of_both_forms({Probe, Iprobe, Mprobe, Improbe},
                            {nullptr, [](Call call, const Words& words) {
                               return performer_of(read_quickly<MessageArguments>(call, words));
                             }});
  set_measure_of_both_forms(
      {Start, Startall},
      {[](Call call, const Words& words) { return started_by(call, words).bytes; },
       [](Call call, const Words& words) { return started_by(call, words).performer; }});
  set_measure_of_both_forms(
      {Mrecv, Imrecv, Cancel, Request_free, Wait, Waitall, Waitany, Waitsome, Test, Testall,
       Testany, Testsome, Request_get_status, Request_get_status_all, Request_get_status_any,
       Request_get_status_some},
      {nullptr, [](Call, const Words&) { return Performer::kNativeRequests; }});
  set_measure_of_both_forms({Alloc_mem, Free_mem},
                            {nullptr, [](Call, const Words&) { return Performer::kAlwaysNative; }});
}

// The data of a one-sided call comes first. That of a file's comes after the file and any offset.
void measure_windows_and_files() {
  using enum Call;
  set_measure_of_both_forms({Put, Rput, Get, Rget, Accumulate, Raccumulate},
                            {[](Call call, const Words& words) {
                              return bytes_of(amount_for(read_quickly<Elements>(call, words)));
                            }});
  for (size_t index = index_of(File_read); index < kCalls.size(); ++index) {
    const std::string_view name = kCalls[index].name;
    if (name.ends_with("_end")) continue;
    struct Access {
      Word file;
      Elements elements;
    };
    struct AccessAt {
      Word file;
      Word offset;
      Elements elements;
    };
    const auto bytes_in = []<class Signature>(Call call, const Words& words) {
      return bytes_of(amount_for(read_quickly<Signature>(call, words).elements));
    };
    using Bytes = decltype(bytes_in);
    call_measures[index].bytes =
        name.find("_at") != name.npos
            ? +[](Call call,
                  const Words& words) { return Bytes().operator()<AccessAt>(call, words); }
            : +[](Call call, const Words& words) {
                return Bytes().operator()<Access>(call, words);
              };
  }
}

}  // namespace

void implement_call_measures() {
  measure_point_to_point();
  measure_windows_and_files();
  for_each_collective([]<class Signature>(Call each) {
    CallMeasure measure{nullptr, [](Call call, const Words& words) {
                          return performer_of_collective(read_quickly<Signature>(call, words).comm);
                        }};
    if constexpr (!std::is_same_v<Signature, Barrier>) {
      measure.bytes = [](Call call, const Words& words) {
        return bytes_given(read_quickly<Signature>(call, words));
      };
    }
    set_measure(each, measure);
  });
}

}  // namespace pinion::mpi::PINION_ABI

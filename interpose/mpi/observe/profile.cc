#include "interpose/mpi/observe/profile.h"

#include "interpose/mpi/observe/profile_table.h"
#include "interpose/statistics_files.h"

namespace pinion::mpi {
namespace {

constinit CallTable profiled_targets{};
constinit std::array<bool, kCalls.size()> is_natives_own{};
constinit thread_local ProfileTable* own_table = nullptr;
constinit std::atomic<unsigned> types_freed{0};

// Null if the call is nested, or cannot be counted.
[[gnu::always_inline]] inline ProfileTable* begin_call(Call call, uintptr_t frame) {
  ProfileTable* table = own_table;
  if (table == nullptr) [[unlikely]] {
    table = own_table = ProfileTable::for_this_thread();
    if (table == nullptr) return nullptr;
  }
  if (call == Call::Type_free) ++types_freed;
  if (frame < table->frame) return nullptr;
  table->types_freed = types_freed.load(std::memory_order_relaxed);
  table->frame = frame;
  entered_native = false;
  table->call.store(call, std::memory_order_relaxed);
  table->began.store(ticks(), std::memory_order_release);
  return table;
}

[[gnu::noinline]] void end_call(ProfileTable& table, Call call, const Words& words, int error) {
  const uint64_t time = ticks() - table.began.load(std::memory_order_relaxed);
  const CallMeasure& measure = call_measures[index_of(call)];
  Performer performer = Performer::kPinion;
  if (measure.performer == nullptr) {
    performer = Performer::kAlwaysNative;
  } else if (is_natives_own[index_of(call)]) {
    performer = Performer::kNoLanes;
  } else if (entered_native) {
    performer = error == 0 ? measure.performer(call, words) : Performer::kUnusualArguments;
  }
  ProfileTable::Row& row = table.rows[static_cast<size_t>(performer)][index_of(call)];
  table.began.store(0, std::memory_order_relaxed);
  row.calls.add();
  row.ticks.add(time);
  if (measure.bytes && error == 0) row.bytes.add(measure.bytes(call, words));
  if (call == Call::Init || call == Call::Init_thread) [[unlikely]] {
    note_start_of_run();
  } else if (call != Call::Finalize && (table.unsampled_ticks += time) > table.ticks_per_sample) {
    table.sample_site(call);
  }
  table.frame = 0;
}

template <Call call, class = std::make_index_sequence<kCalls[index_of(call)].arguments>>
struct Profiled;

template <Call call, size_t... each>
struct Profiled<call, std::index_sequence<each...>> {
  static int enter(WordAt<each>... words) {
    auto* target = reinterpret_cast<int (*)(WordAt<each>...)>(profiled_targets[index_of(call)]);
    Words kept;  // Only the call's own are set.
    ProfileTable* table = begin_call(call, address_of(__builtin_frame_address(0)));
    if (table == nullptr) return target(words...);
    if (call == Call::Finalize) note_end_of_run();
    ((kept[each] = words), ...);
    const int error = target(words...);
    end_call(*table, call, kept, error);
    return error;
  }
};

template <size_t... each>
CallTable profiled_entries(std::index_sequence<each...>) {
  return {reinterpret_cast<void*>(&Profiled<static_cast<Call>(each)>::enter)...};
}

}  // namespace

bool may_have_lost_types() { return own_table->types_freed != types_freed; }

void* profiled(Call call, void* target, bool is_own) {
  static const CallTable entries = profiled_entries(std::make_index_sequence<kCalls.size()>());
  more_statistics = describe_profile;
  profiled_targets[index_of(call)] = target;
  is_natives_own[index_of(call)] = !is_own;
  return entries[index_of(call)];
}

}  // namespace pinion::mpi

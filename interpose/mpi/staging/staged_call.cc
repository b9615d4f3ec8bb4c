#include "interpose/mpi/staging/staged_call.h"

#include <map>

namespace pinion::mpi::PINION_ABI {
namespace {

// The native MPI may read a nonblocking call's arrays until its request ends. They are kept until
// the same handle comes back from another such call, which native MPIs soon arrange by reusing
// handles.
void keep_until_reuse(RequestHandle request, std::list<std::vector<int>> arrays) {
  static std::mutex mutex;
  static auto& kept = *new std::map<uint64_t, std::list<std::vector<int>>>;
  const std::lock_guard guard(mutex);
  kept[key_of(request)] = std::move(arrays);
}

}  // namespace

Invocation::Invocation(const Recipe& recipe, std::span<const Word> words)
    : last_(words.size() - 1),
      large_(is_large_form(recipe.call)),
      narrowing_(large_ && !native.has(recipe.call)),
      staging_(may_need_staging()),
      given_call_(recipe.call),
      target_call_(narrowing_ ? int_form(recipe.call) : recipe.call) {
  std::copy(words.begin(), words.end(), words_.begin());
}

int Invocation::run(const Recipe& recipe, std::span<const Word> words) {
  Invocation call(recipe, words);
  recipe.shape(call);
  if (!native.has(call.target_call_)) call.error_ = kErrUnsupported;
  // Also for a persistent call: MPICH 4.0 reads some of their buffers before the start.
  if (call.error_ == kSuccess && call.bounce_buffers_) {
    if (auto failure = call.bounce_buffers_->fill()) call.error_ = error_for(*failure);
  }
  if (call.error_ != kSuccess) return call.raise(call.error_);
  const int error = call.perform(recipe.performer);
  return error == kSuccess ? call.end(recipe.ending) : error;
}

Invocation::Listing Invocation::list(const Recipe& recipe, std::span<const Word> words) {
  Listing buffers;
  Invocation call(recipe, words);
  call.staging_ = true;
  call.listing_ = &buffers;
  recipe.shape(call);
  return buffers;
}

long long Invocation::count(size_t at) {
  if (!large_) return get<int>(at);
  const auto value = get<long long>(at);
  if (narrowing_ && !std::in_range<int>(value)) error_ = kErrCount;
  return value;
}

Numbers Invocation::numbers(size_t at, size_t how_many) {
  const Numbers given{get<const void*>(at), large_};
  if (narrowing_ && given.start != nullptr) {
    std::vector<int>& narrow = narrowed_.emplace_back(how_many + 1);  // Never a null pointer.
    for (size_t i = 0; i < how_many; ++i) {
      narrow[i] = static_cast<int>(given[i]);
      if (narrow[i] != given[i]) error_ = kErrCount;
    }
    words_[at] = address_of(narrow.data());
  }
  return given;
}

long long Invocation::position(size_t at) {
  if (words_[at] == 0) return -1;
  if (!large_) return *get<int*>(at);
  auto* given = get<long long*>(at);
  if (narrowing_) {
    if (!std::in_range<int>(*given)) error_ = kErrCount;
    wide_position_ = given;
    position_ = static_cast<int>(*given);
    words_[at] = address_of(&position_);
  }
  return *given;
}

// False if there are no bytes, or a bad argument that the native MPI will report.
bool Invocation::describe(Buffer& buffer, uintptr_t data, long long count, Datatype type) const {
  return count > 0 &&
         runtime->datatypes.describe(pointer_to(data), count, type, buffer) ==
             Datatypes::Verdict::kGood &&
         buffer.size > 0;
}

long long Invocation::buffer(Flow flow, size_t at, long long count, Datatype type,
                             ptrdiff_t offset) {
  Buffer whole;
  if (!staging_ || is_in_place(at) || !describe(whole, words_[at] + offset, count, type)) return 0;
  const cache::MemoryType memory = runtime->classify(whole.first_address());
  if (memory.device || listing_) stage(flow, at, whole, memory);
  return whole.size;
}

void Invocation::buffer(Flow flow, size_t at, const Blocks& blocks) {
  const auto [number, counts_at, form, peers] = blocks;
  const bool equal = form == Blocks::kEqual;
  const bool typed = !equal && form != Blocks::kOneType;
  const long long each = equal ? count(counts_at) : 0;
  const Numbers counts = equal ? Numbers{} : numbers(counts_at, number);
  const Numbers offsets = equal || form == Blocks::kOwnTypesAndAddresses
                              ? Numbers{get<const void*>(counts_at + 1), true}
                              : numbers(counts_at + 1, number);
  const size_t type_at = counts_at + (equal ? 1 : 2);
  const auto* types = typed ? get<const Datatype*>(type_at) : nullptr;
  if (!staging_ || is_in_place(at) || (!equal && (!counts.start || !offsets.start)) ||
      (typed && !types)) {
    return;
  }
  std::shared_ptr<Layout> layout;
  cache::MemoryType memory;
  for (int i = 0; i < number; ++i) {
    if (peers && peers[i] == kProcNull) continue;
    const Datatype type = types ? types[i] : get<Datatype>(type_at);
    Buffer block;
    if (!describe(block, words_[at], equal ? each : counts[i], type)) continue;
    long long lower_bound = 0;
    long long unit = 1;
    if (!types) native.Type_get_extent_x(type, &lower_bound, &unit);
    block.base += (equal ? i * each : offsets[i]) * unit;
    if (!layout) {
      memory = runtime->classify(block.first_address());
      if (!memory.device && !listing_) return;
      layout = std::make_shared<Layout>();
    }
    layout->append(block.base, block.layout ? block.layout : Layout::bytes(block.size));
  }
  if (!layout) return;
  const Buffer whole = layout->contiguous()
                           ? Buffer::of(pointer_to(layout->first_offset()), layout->size())
                           : Buffer{0, layout->size(), layout};
  stage(flow, at, whole, memory);
}

void Invocation::stage(Flow flow, size_t at, Buffer buffer, const cache::MemoryType& type) {
  if (listing_) return listing_->push_back({flow, std::move(buffer)});
  if (!bounce_buffers_) bounce_buffers_ = std::make_shared<BounceBuffers>();
  const auto distance = bounce_buffers_->add(flow, std::move(buffer), type);
  if (!distance) error_ = kErrNoMem;
  words_[at] += distance.value_or(0);
}

int Invocation::perform(Performer* performer) {
  if (performer != kByNative) {
    if (const auto error = performer(target_call_, large_ && !narrowing_, words_)) return *error;
  }
  const int error = call_native(target_call_, words_);
  if (wide_position_) *wide_position_ = position_;
  return error;
}

int Invocation::end(Completion ending) {
  auto* request = get<RequestHandle*>(last_);
  if (!narrowed_.empty() && ending != Completion::kReturn) {
    keep_until_reuse(*request, std::move(narrowed_));
  }
  if (ending == Completion::kReturn &&
      has_freed_receives()) {  // It may say that their data has come.
    runtime->catch_up();
    runtime->requests.reap();
  }
  if (!bounce_buffers_) return kSuccess;
  if (ending == Completion::kReturn) {
    const auto failure = bounce_buffers_->deliver();
    return failure ? raise(error_for(*failure)) : kSuccess;
  }
  if (ending == Completion::kEpoch || ending == Completion::kRequestOrEpoch) {
    runtime->epochs.add(window_ ? key_of(*window_) : key_of(file_), target_, bounce_buffers_,
                        ending == Completion::kEpoch);
  }
  if (ending != Completion::kEpoch) {
    Request& own = runtime->requests.create(
        std::make_unique<StagedRequest>(*request, std::move(bounce_buffers_), comm_));
    own.persistent = ending == Completion::kPersistent;
    own.active = !own.persistent;
    *request = own.handle;
  }
  return kSuccess;
}

int Invocation::raise(int error) const {
  return window_ ? raise_error(given_call_, *window_, error)
         : file_ ? raise_error(given_call_, file_, error)
                 : raise_error(given_call_, comm_, error);
}

}  // namespace pinion::mpi::PINION_ABI

#include "interpose/mpi/p2p/matched_messages.h"

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

void MatchedMessages::destroy(Entry* entry) {
  {
    const EngineGuard guard;
    by_handle_.erase(key_of(entry->handle));
  }
  native.ask<Call::Mrecv>(nullptr, 0, native.byte, &entry->handle, status_ignore());
  native.ask<Call::Wait>(&entry->send, status_ignore());
  delete entry;
}

void MatchedMessages::free_spare_handles() {
  EngineGuard guard;
  const std::vector<Entry*> spare = std::exchange(spare_, {});
  guard.unlock();
  for (Entry* entry : spare) destroy(entry);
}

MatchedMessages::Entry* MatchedMessages::new_entry() {
  constexpr int kTag = 1;
  RequestHandle send{};
  MessageHandle handle{};
  if (native.ask<Call::Isend>(nullptr, 0, native.byte, runtime->rank, kTag,
                              runtime->private_comm.load(), &send) != kSuccess ||
      native.ask<Call::Mprobe>(runtime->rank, kTag, runtime->private_comm.load(), &handle,
                               status_ignore()) != kSuccess) {
    fatal("the host MPI has no more message handles");
  }
  return new Entry{handle, send, {}, nullptr};
}

MessageHandle MatchedMessages::add(Comm comm, transport::UnexpectedMessage::Owner message) {
  EngineGuard guard;
  if (spare_.empty()) {
    guard.unlock();
    Entry* made = new_entry();
    guard.lock();
    spare_.push_back(made);
    by_handle_.insert(key_of(made->handle), made);
  }
  Entry& entry = *spare_.back();
  spare_.pop_back();
  entry.comm = comm;
  entry.message = std::move(message);
  return entry.handle;
}

std::optional<MatchedMessages::Origin> MatchedMessages::origin_of(MessageHandle handle) {
  const EngineGuard guard;
  const Entry* entry = by_handle_.find(key_of(handle));
  if (entry == nullptr || !entry->message) return std::nullopt;
  return Origin{entry->comm, entry->message->envelope.context};
}

transport::UnexpectedMessage::Owner MatchedMessages::take(MessageHandle& handle) {
  EngineGuard guard;
  Entry* entry = by_handle_.find(key_of(std::exchange(handle, native.no_message)));
  transport::UnexpectedMessage::Owner message = std::move(entry->message);
  const bool is_kept = spare_.size() < kMostSpares;
  if (is_kept) spare_.push_back(entry);
  guard.unlock();
  if (!is_kept) destroy(entry);
  return message;
}

}  // namespace pinion::mpi::PINION_ABI

#include "tools/pinion/report/trace_reader.h"

#include <algorithm>
#include <array>

#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

using trace::Reason;

// Twice the most regions that a cache holds by default.
constexpr int kEvictionBits = 17;

// Each `read` returns false for a record that contradicts itself or those before it.
class RankReader {
 public:
  RankReader(Tally& tally, uint32_t rank) : tally_(tally), rank_(tally.ranks.emplace_back()) {
    rank_.rank = rank;
  }

  bool read(trace::Kind kind, std::string_view bytes) {
    switch (kind) {
      case trace::Kind::kNote: return read_as<trace::NoteRecord>(bytes);
      case trace::Kind::kModule: return read_as<trace::ModuleRecord>(bytes);
      case trace::Kind::kName: return read_as<trace::NameRecord>(bytes);
      case trace::Kind::kStack: return read_as<trace::StackRecord>(bytes);
      case trace::Kind::kEvent: return read_as<trace::EventRecord>(bytes);
      case trace::Kind::kLiveBlocks: return read_as<trace::LiveBlocksRecord>(bytes);
      case trace::Kind::kLost: return read_as<trace::LostRecord>(bytes);
      case trace::Kind::kEnd: return read_as<trace::EndRecord>(bytes);
      default: return true;
    }
  }

  void finish(std::vector<std::string>& problems) {
    for (const auto& pins : pins_) {
      for (const auto& [id, pin] : pins) pin.account->cost->live += {1, pin.length, 0};
    }
    if (lost_ == 0) return;
    problems.push_back(concat("the job lost ", counted(lost_, "event"), " (",
                              loss_error_ != 0 ? std::strerror(loss_error_) : "out of memory",
                              "), so the figures are too low"));
  }

 private:
  struct Loaded {
    uint64_t end;
    uint64_t bias;
    ModuleId module;
  };
  // An origin on this rank.
  struct Account {
    Cost* cost = nullptr;
    uint64_t released = 0;  // Deregistrations that no registration has followed yet.
    Reason release = Reason::kUnknown;
  };
  struct Pin {
    Account* account;
    uint64_t length;
  };

  template <class Record>
  bool read_as(std::string_view bytes) {
    const auto record = take<Record>(bytes);
    return record && read(*record, bytes);
  }

  bool read(const trace::NoteRecord& note, std::string_view tail) {
    if (size_t{note.key_size} + note.value_size > tail.size()) return false;
    rank_.notes[harmless(tail.substr(0, note.key_size))] =
        harmless(tail.substr(note.key_size, note.value_size));
    return true;
  }

  bool read(const trace::ModuleRecord& module, std::string_view tail) {
    if (size_t{module.build_id_size} + module.path_size > tail.size()) return false;
    if (module.begin >= module.end) return true;
    auto first = loaded_.lower_bound(module.begin);
    if (first != loaded_.begin() && std::prev(first)->second.end > module.begin) --first;
    loaded_.erase(first, loaded_.lower_bound(module.end));
    const ModuleId id = tally_.catalogue.modules.add(
        {std::string(tail.substr(module.build_id_size, module.path_size)),
         std::string(tail.substr(0, module.build_id_size)), module.role == trace::Role::kPinion});
    loaded_[module.begin] = {module.end, module.bias, id};
    return true;
  }

  bool read(const trace::NameRecord& name, std::string_view tail) {
    if (name.id != names_.size() || name.text_size > tail.size()) return false;
    names_.push_back(tally_.catalogue.names.add(harmless(tail.substr(0, name.text_size))));
    return true;
  }

  bool read(const trace::StackRecord& stack, std::string_view tail) {
    if (stack.id != stacks_.size() || stack.frames > trace::kMostFrames) return false;
    std::vector<ReturnAddress> addresses;
    while (addresses.size() < stack.frames) {
      const auto address = take<uint64_t>(tail);
      if (!address) return false;
      addresses.push_back(locate(*address));
    }
    stacks_.push_back(tally_.catalogue.stacks.add(addresses));
    return true;
  }

  ReturnAddress locate(uint64_t address) const {
    auto at = loaded_.lower_bound(address);  // The call lies one byte before.
    if (at == loaded_.begin() || address > (--at)->second.end) return {kNone, address};
    return {at->second.module, address - at->second.bias};
  }

  bool read(const trace::EventRecord& event, std::string_view) {
    if (std::max({event.stack, event.release_stack, event.allocation_stack}) >= stacks_.size() ||
        std::max(event.call, event.allocator) >= names_.size()) {
      return false;
    }
    ++rank_.events;
    if (event.action == trace::Action::kRegister) add_registration(event);
    if (event.action == trace::Action::kDeregister) add_deregistration(event);
    if (event.action == trace::Action::kRefusal) add_refusal(event);
    return true;
  }

  bool read(const trace::LiveBlocksRecord& live, std::string_view) {
    if (live.stack >= stacks_.size()) return false;
    LiveBlocks& blocks = tally_.live_blocks[stacks_[live.stack]];
    blocks.amount += {live.blocks, live.bytes, 0};
    blocks.ranks.insert(rank_.rank);
    return true;
  }

  bool read(const trace::LostRecord& lost, std::string_view) {
    lost_ += lost.events;
    loss_error_ = static_cast<int>(lost.error);
    return true;
  }

  bool read(const trace::EndRecord& end, std::string_view) {
    rank_.exited = true;
    rank_.pinned.set(end.time_ns, rank_.pinned.level());
    return true;
  }

  Account& account_for(const trace::EventRecord& event) {
    const bool own = event.owner == trace::Owner::kPinion;
    const Origin origin{stacks_[event.stack],
                        stacks_[event.allocation_stack],
                        names_[event.call],
                        names_[event.allocator],
                        own ? trace::Owner::kPinion : trace::Owner::kNativeMpi,
                        event.memory};
    Account& account = accounts_[origin];
    if (account.cost == nullptr) {
      account.cost = &tally_.costs[origin];
      account.cost->ranks.insert(rank_.rank);
    }
    account.cost->largest = std::max(account.cost->largest, event.length);
    return account;
  }

  auto& pins_of(trace::Owner owner) { return pins_[owner == trace::Owner::kPinion ? 0 : 1]; }

  // A lossy set of addresses, which tells thrashing from a stream of buffers that are used once.
  uint64_t& eviction_slot(uint64_t address) {
    evicted_.resize(size_t{1} << kEvictionBits);
    return evicted_[hash_bits(scramble(address), kEvictionBits)];
  }

  void add_registration(const trace::EventRecord& event) {
    Account& account = account_for(event);
    Cost& cost = *account.cost;
    cost.registered += {1, event.length, event.duration_ns};
    ++cost.reasons[event.reason];
    if (event.reason == Reason::kOneTransfer) {
      cost.is_static |= locate(event.address + event.length / 2).module != kNone;
    }
    if (!evicted_.empty() && event.address != 0 && eviction_slot(event.address) == event.address) {
      eviction_slot(event.address) = 0;
      ++cost.repeats[Reason::kEviction];
    } else if (account.released > 0) {
      --account.released;
      ++cost.repeats[account.release];
    }
    Pin& pin = pins_of(event.owner)[event.id];  // In use only if its end was lost.
    rank_.pinned.set(event.time_ns, rank_.pinned.level() - pin.length + event.length);
    pin = {&account, event.length};
  }

  void add_deregistration(const trace::EventRecord& event) {
    const auto paired = pins_of(event.owner).extract(event.id);
    Account& account = paired ? *paired.mapped().account : account_for(event);
    Cost& cost = *account.cost;
    cost.deregistered += {1, event.length, event.duration_ns};
    ++cost.endings[event.reason];
    if (event.release_stack != 0) ++cost.releases[stacks_[event.release_stack]];
    if (!paired) return;
    rank_.pinned.set(event.time_ns, rank_.pinned.level() - paired.mapped().length);
    if (event.reason == Reason::kFinalize) {
      cost.live += {1, paired.mapped().length, 0};
    } else if (event.reason == Reason::kEviction) {
      eviction_slot(event.address) = event.address;
    } else if (event.reason != Reason::kReplaced) {
      ++account.released;
      account.release = event.reason;
    }
  }

  void add_refusal(const trace::EventRecord& event) {
    Cost& cost = *account_for(event).cost;
    cost.refused += {1, event.length, event.duration_ns};
    ++cost.reasons[event.reason];
    if (event.error != 0) cost.error = static_cast<int>(event.error);
  }

  Tally& tally_;
  RankTrace& rank_;
  std::map<uint64_t, Loaded> loaded_;  // By their start.
  // The file's numbers to the catalogue's.
  std::vector<NameId> names_ = {kNone};
  std::vector<StackId> stacks_ = {kNone};
  std::unordered_map<Origin, Account, Origin::Hash> accounts_;
  std::array<std::unordered_map<uint64_t, Pin>, 2> pins_;  // Each owner has its own ids.
  std::vector<uint64_t> evicted_;
  uint64_t lost_ = 0;
  int loss_error_ = 0;
};

}  // namespace

std::vector<std::string> read_trace(Source source, Tally& tally) {
  Records records(std::move(source));
  auto header = records.header();
  if (!header) return {header.failure().reason};
  RankReader reader(tally, header->rank);
  std::optional<Failure> failure;
  while (const auto record = records.next()) {
    if (reader.read(record->kind, record->bytes)) continue;
    failure = {concat("it is damaged at byte ", count_text(record->offset),
                      ": a record gives a size or a number that cannot be")};
    break;
  }
  if (!failure) failure = records.failure();
  if (!failure && !tally.ranks.back().exited) {
    failure = {"it has no end: the job was killed or still runs, or the file is cut"};
  }
  std::vector<std::string> problems;
  if (failure) problems.push_back(failure->reason + ". What comes before is reported");
  reader.finish(problems);
  return problems;
}

}  // namespace pinion::report

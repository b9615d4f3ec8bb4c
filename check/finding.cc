#include "check/finding.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/spin_lock.h"
#include "base/system.h"
#include "check/checking.h"
#include "check/code_place.h"
#include "check/suppressions.h"
#include "trace/journal.h"

namespace pinion::check {
namespace {

constexpr size_t kMostFramesShown = 24;

// For each trace::Stack, a bit for each Fault that has been reported there.
constinit std::array<std::atomic<uint16_t>, trace::StackTable::kCapacity + 1> reported{};
constinit std::atomic<int> own_rank{0};
constinit std::atomic<const char*> findings_path{nullptr};
constinit std::atomic<bool> any_finding{false};

// Text in pages of its own. What does not fit is dropped.
class Text {
 public:
  Text() = default;
  Text(const Text&) = delete;
  Text& operator=(const Text&) = delete;
  ~Text() {
    if (start_) raw_unmap(Range::of(start_, kRoom));
  }

  std::string_view get() const { return {start_, length_}; }

  void add(std::string_view part) {
    if (start_ && length_ + part.size() <= kRoom)
      length_ += part.copy(start_ + length_, part.size());
  }
  void add_quoted(std::string_view text) {
    put_quoted(text, [this](std::string_view part) { add(part); });
  }
  void add_number(uint64_t number) {
    std::array<char, 24> digits{};
    add({digits.data(),
         static_cast<size_t>(snprintf(digits.data(), digits.size(), "%" PRIu64, number))});
  }

  [[gnu::format(printf, 2, 3)]] void add_line(const char* format, ...) {
    std::array<char, 1024> line{};
    const int prefix = snprintf(line.data(), line.size(), "pinion: rank %d: ", own_rank.load());
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.data() + prefix, line.size() - prefix, format, arguments);
    va_end(arguments);
    for (char* c = line.data(); *c != '\0'; ++c) {  // A path or a symbol may hold anything.
      if (static_cast<unsigned char>(*c) < ' ') *c = '?';
    }
    add(line.data());
    add("\n");
  }

 private:
  static constexpr size_t kRoom = 16 * kMiB;

  char* start_ = reinterpret_cast<char*>(raw_map(kRoom));
  size_t length_ = 0;
};

// The time of the file's last change tells a later reader whether the offset still holds.
void add_place(Text& json, const CodePlace& place) {
  struct stat file {};
  stat(place.module.data(), &file);
  json.add("{\"function\": ");
  json.add_quoted(place.function.data());
  json.add(", \"module\": ");
  json.add_quoted(place.module.data());
  json.add(", \"modified\": ");
  json.add_number(file.st_mtime);
  json.add(", \"offset\": ");
  json.add_number(place.offset);
  json.add("}");
}

trace::Frames shown_frames_of(trace::Stack stack) {
  const trace::Frames frames = trace::Journal::get()->stacks.frames_of(stack);
  return frames.first(std::min(frames.size(), kMostFramesShown));
}

// One finding, or a part of one.
struct Draft {
  void begin(const char* details) {
    const char* kind = kFaultNames[static_cast<size_t>(fault)];
    lines.add_line("check: %s: %s", kind, details);
    json.add("{\"kind\": ");
    json.add_quoted(kind);
    json.add(", \"details\": ");
    json.add_quoted(details);
    json.add(", \"stacks\": [");
  }

  void separate_stacks() { json.add(std::exchange(has_stack, true) ? ", " : ""); }

  void add_stack(const char* role, const Site& site) {
    const trace::Frames frames = shown_frames_of(site.stack);
    const char* call = site.function ? site.function : "Pinion's thread";
    suppressed |= is_suppressed(fault, call);
    lines.add_line("  %s %s%s", role, call, frames.empty() ? ", with no backtrace" : ":");
    separate_stacks();
    json.add("{\"rank\": ");
    json.add_number(own_rank);
    json.add(", \"role\": ");
    json.add_quoted(role);
    json.add(", \"call\": ");
    json.add_quoted(call);
    json.add(", \"frames\": [");
    for (size_t depth = 0; depth < frames.size(); ++depth) {
      const CodePlace place = CodePlace::of(frames[depth]);
      suppressed |=
          is_suppressed(fault, place.function.data()) || is_suppressed(fault, place.module.data());
      lines.add_line("    #%zu %s (%s+0x%" PRIxPTR ")", depth,
                     place.function[0] != '\0' ? place.function.data() : "??", place.module.data(),
                     place.offset);
      json.add(depth > 0 ? ", " : "");
      add_place(json, place);
    }
    json.add("]}");
  }

  Fault fault;
  Text lines{};
  Text json{};
  bool has_stack = false;
  bool suppressed = false;
};

// A launcher passes on what it reads in blocks of a few KiB, among those of other ranks. So it gets
// less than that at a time, in whole lines.
void print_in_whole_lines(std::string_view lines) {
  constexpr size_t kMostAtOnce = 1024;
  constexpr int kMostPauses = 200;
  for (int pauses = 0; !lines.empty();) {
    for (int unread = 0; pauses < kMostPauses; ++pauses, usleep(500)) {
      if (ioctl(STDERR_FILENO, FIONREAD, &unread) != 0 || unread == 0) break;
    }
    const std::string_view part = lines.substr(0, lines.rfind('\n', kMostAtOnce) + 1);
    log_lines(part);
    lines.remove_prefix(part.empty() ? lines.size() : part.size());
  }
}

bool publish(Draft& draft) {
  static constinit SpinLock appending;
  if (draft.suppressed) return false;
  any_finding = true;
  draft.json.add("]}\n");
  if (const char* path = findings_path) {
    const Descriptor file(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    const std::lock_guard guard(appending);
    write_whole(file, lseek(file.get(), 0, SEEK_END), std::as_bytes(std::span(draft.json.get())));
  }
  print_in_whole_lines(draft.lines.get());
  return true;
}

}  // namespace

Site Site::here(const char* function) {
  return {function, trace::stack_in_hook(*trace::Journal::get())};
}

trace::Stack Site::identity() const {
  constexpr size_t kTellingFrames = 4;
  trace::StackTable& stacks = trace::Journal::get()->stacks;
  const trace::Frames frames = stacks.frames_of(stack);
  return stacks.intern(frames.first(std::min(frames.size(), kTellingFrames)));
}

bool prepare_findings() { return trace::Journal::get() != nullptr; }

void identify_findings(const Identity& identity, const std::string& folder) {
  own_rank = identity.rank;
  if (folder.empty() || !is_running() || !make_folders(folder)) return;
  const std::string path = folder + "/findings." + std::to_string(identity.rank) + "." +
                           hexadecimal(identity.job) + ".jsonl";
  findings_path = strdup(path.c_str());
}

bool has_findings() { return any_finding; }

bool report(Fault fault, std::initializer_list<Frame> frames, const char* format, ...) {
  const uint16_t bit = 1U << static_cast<int>(fault);
  const auto stack = static_cast<size_t>(frames.begin()->site.identity());
  if ((reported[stack].fetch_or(bit) & bit) != 0) return false;

  const int saved_errno = errno;
  std::array<char, 512> details{};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(details.data(), details.size(), format, arguments);
  va_end(arguments);
  bool published = false;
  {
    Draft draft{fault};
    draft.begin(details.data());
    for (const Frame& frame : frames) draft.add_stack(frame.role, frame.site);
    published = publish(draft);
  }
  errno = saved_errno;
  return published;
}

Exhibit Exhibit::of(Fault fault, const std::string& role, const Site& site) {
  Draft draft{fault};
  draft.add_stack(role.c_str(), site);
  return {std::string(draft.lines.get()), std::string(draft.json.get()), draft.suppressed};
}

bool report(Fault fault, const std::string& details, std::span<const Exhibit> exhibits) {
  Draft draft{fault};
  draft.begin(details.c_str());
  for (const Exhibit& exhibit : exhibits) {
    draft.lines.add(exhibit.lines);
    draft.separate_stacks();
    draft.json.add(exhibit.json);
    draft.suppressed |= exhibit.is_suppressed;
  }
  return publish(draft);
}

std::string frames_as_json(trace::Stack stack) {
  Text json;
  for (const uintptr_t address : shown_frames_of(stack)) {
    json.add(json.get().empty() ? "" : ", ");
    add_place(json, CodePlace::of(address));
  }
  return std::string("[").append(json.get()).append("]");
}

}  // namespace pinion::check

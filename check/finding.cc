#include "check/finding.h"

#include <cerrno>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>

#include "base/log.h"
#include "base/system.h"
#include "check/code_place.h"
#include "trace/journal.h"

namespace pinion::check {
namespace {

constexpr std::array kFaultNames = {"buffer released in flight", "send buffer changed",
                                    "overlapping receives",      "inaccessible buffer",
                                    "request never completed",   "payload changed",
                                    "stale registration"};

constexpr size_t kMostFramesShown = 24;

// For each trace::Stack, a bit for each Fault that has been reported there.
constinit std::array<std::atomic<uint8_t>, trace::StackTable::kCapacity + 1> reported{};
constinit std::atomic<int> own_rank{0};

// Its lines go out in one write, so that those of several ranks do not interleave.
class Lines {
 public:
  Lines() = default;
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines() {
    if (text_ == nullptr) return;
    log_lines({text_, length_});
    raw_unmap(Range::of(text_, kRoom));
  }

  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    constexpr size_t kLongest = 1024;
    if (text_ == nullptr || length_ + kLongest > kRoom) return;
    char* line = text_ + length_;
    const int prefix = snprintf(line, kLongest, "pinion: rank %d: ", own_rank.load());
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + prefix, kLongest - prefix, format, arguments);
    va_end(arguments);
    for (; text_[length_] != '\0'; ++length_) {  // A path or a symbol may hold anything.
      if (static_cast<unsigned char>(text_[length_]) < ' ') text_[length_] = '?';
    }
    text_[length_++] = '\n';
  }

 private:
  static constexpr size_t kRoom = 128 * kKiB;

  char* text_ = reinterpret_cast<char*>(raw_map(kRoom));
  size_t length_ = 0;
};

void add_frame(Lines& lines, const Frame& frame) {
  const trace::Frames frames = trace::Journal::get()->stacks.frames_of(frame.site.stack);
  lines.add("  %s %s%s", frame.role, frame.site.function ? frame.site.function : "Pinion's thread",
            frames.empty() ? ", with no backtrace" : ":");
  for (size_t depth = 0; depth < std::min(frames.size(), kMostFramesShown); ++depth) {
    const CodePlace place = CodePlace::of(frames[depth]);
    lines.add("    #%zu %s (%s+0x%" PRIxPTR ")", depth,
              place.function[0] != '\0' ? place.function.data() : "??", place.module.data(),
              place.offset);
  }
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

void set_rank(int rank) { own_rank = rank; }

bool report(Fault fault, std::initializer_list<Frame> frames, const char* format, ...) {
  const uint8_t bit = 1U << static_cast<int>(fault);
  const auto stack = static_cast<size_t>(frames.begin()->site.identity());
  if ((reported[stack].fetch_or(bit) & bit) != 0) return false;
  const int saved_errno = errno;
  std::array<char, 256> details{};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(details.data(), details.size(), format, arguments);
  va_end(arguments);
  {
    Lines lines;
    lines.add("check: %s: %s", kFaultNames[static_cast<size_t>(fault)], details.data());
    for (const Frame& frame : frames) add_frame(lines, frame);
  }
  errno = saved_errno;
  return true;
}

}  // namespace pinion::check

#include "tools/pinion/report/symbolizer.h"

#include <sys/stat.h>

#include "tools/pinion/paths.h"
#include "tools/pinion/report/object_file.h"
#include "tools/pinion/report/words.h"
#include "tools/pinion/text.h"

namespace pinion::report {
namespace {

constexpr const char* kSystemDebugFolder = "/usr/lib/debug";

std::string in_hex(const std::string& bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += formatted("%02x", byte);
  return text;
}

}  // namespace

Symbolizer::Symbolizer(const Catalogue& catalogue, std::vector<std::string> debug_folders)
    : catalogue_(catalogue), debug_folders_(std::move(debug_folders)) {
  debug_folders_.emplace_back(kSystemDebugFolder);
}

Symbolizer::~Symbolizer() = default;

// The names of another build would be plausible and wrong, so such a file is not used.
std::unique_ptr<ObjectFile> Symbolizer::search(const Module& module) {
  const std::string id = in_hex(module.build_id);
  std::vector<std::string> paths = {module.path};
  for (const std::string& folder : debug_folders_) {
    paths.push_back(concat(folder, "/", file_name(module.path)));
    if (id.empty()) continue;
    paths.push_back(concat(folder, "/.build-id/", id.substr(0, 2), "/", id.substr(2), ".debug"));
  }
  std::string cause;
  for (const std::string& path : paths) {
    auto file = ObjectFile::open(path, debug_folders_);
    if (file && (*file)->build_id() == module.build_id) return std::move(*file);
    if (!cause.empty()) continue;
    cause = file ? concat("its build id no longer matches the trace's (", id.empty() ? "none" : id,
                          "): it was rebuilt or replaced")
                 : file.failure().reason;
  }
  problems_.push_back(concat(
      harmless(module.path), ": ", cause,
      ". Its frames are shown as offsets; --debug-dir names a folder with the file that ran"));
  return nullptr;
}

const std::vector<Frame>& Symbolizer::frames_at(ReturnAddress address) {
  std::vector<Frame>& frames = frames_[address];
  if (!frames.empty()) return frames;
  const Module& module = catalogue_.modules[address.module];
  const auto [at, is_new] = files_.try_emplace(address.module);
  if (is_new && address.module != kNone) at->second = search(module);
  // The instruction after a call may belong to another line, or another function.
  frames = at->second ? at->second->frames_at(address.offset - 1) : std::vector<Frame>(1);
  for (Frame& frame : frames) {
    frame.module = harmless(module.path);
    frame.offset = address.offset;
    frame.own = is_own(frame);
  }
  return frames;
}

Stack Symbolizer::resolve(StackId id) {
  Stack stack;
  for (const ReturnAddress address : catalogue_.stacks[id]) {
    if (catalogue_.modules[address.module].is_pinion) continue;
    for (const Frame& frame : frames_at(address)) stack.push_back(&frame);
    // Only _start follows, which in a stripped program would pass for a function of its own.
    if (stack.back()->function.starts_with("__libc_start_main")) break;
  }
  return stack;
}

// The file that ran is known by its time.
std::unique_ptr<ObjectFile> Symbolizer::search(const RecordedFrame& recorded) const {
  std::vector<std::string> paths = {recorded.module};
  for (const std::string& folder : debug_folders_)
    paths.push_back(concat(folder, "/", file_name(recorded.module)));
  for (const std::string& path : paths) {
    struct stat status {};
    if (stat(path.c_str(), &status) != 0 ||
        static_cast<uint64_t>(status.st_mtime) != recorded.modified)
      continue;
    if (auto file = ObjectFile::open(path, debug_folders_)) return std::move(*file);
  }
  return nullptr;
}

const std::vector<Frame>& Symbolizer::frames_at(const RecordedFrame& recorded) {
  std::vector<Frame>& frames = recorded_frames_[recorded];
  if (!frames.empty()) return frames;
  const auto [at, is_new] = dated_files_.try_emplace({recorded.module, recorded.modified});
  if (is_new) at->second = search(recorded);
  frames = at->second ? at->second->frames_at(recorded.offset) : std::vector<Frame>(1);
  if (frames.back().function.empty()) frames.back().function = recorded.function;
  for (Frame& frame : frames) {
    frame.module = harmless(recorded.module);
    frame.offset = recorded.offset + 1;
    frame.own = is_own(frame);
  }
  return frames;
}

Stack Symbolizer::resolve(const RecordedStack& recorded) {
  Stack stack;
  for (const RecordedFrame& each : recorded) {
    if (file_name(each.module) == "libpinion.so") continue;
    for (const Frame& frame : frames_at(each)) stack.push_back(&frame);
  }
  return stack;
}

}  // namespace pinion::report

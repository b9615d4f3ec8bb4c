// Names the frames of the catalogue's stacks, from the files that the job had loaded.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tools/pinion/report/catalogue.h"
#include "tools/pinion/report/frame.h"

namespace pinion::report {

class ObjectFile;

class Symbolizer {
 public:
  // `debug_folders` may hold debug files, and copies of programs that have moved.
  Symbolizer(const Catalogue& catalogue, std::vector<std::string> debug_folders);
  ~Symbolizer();

  // Without Pinion's own frames. The others live as long as the symbolizer.
  Stack resolve(StackId stack);
  Stack resolve(const RecordedStack& recorded);

  // Why frames that `resolve` has met have no names.
  const std::vector<std::string>& problems() const { return problems_; }

 private:
  std::unique_ptr<ObjectFile> search(const Module& module);
  const std::vector<Frame>& frames_at(ReturnAddress address);
  std::unique_ptr<ObjectFile> search(const RecordedFrame& recorded) const;
  const std::vector<Frame>& frames_at(const RecordedFrame& recorded);

  const Catalogue& catalogue_;
  std::vector<std::string> debug_folders_;
  std::map<ModuleId, std::unique_ptr<ObjectFile>> files_;  // Null: not found.
  std::map<ReturnAddress, std::vector<Frame>> frames_;
  std::map<std::pair<std::string, uint64_t>, std::unique_ptr<ObjectFile>> dated_files_;
  std::map<RecordedFrame, std::vector<Frame>> recorded_frames_;
  std::vector<std::string> problems_;
};

}  // namespace pinion::report

#include "trace/trace_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <bit>
#include <cstring>

#include "base/files.h"
#include "base/log.h"

namespace pinion::trace {
namespace {

constexpr size_t kMostWaitingBytes = 4 * kMiB;

// Until `finish`, the file keeps room for an Epilogue after its records, so that it can record the
// lost events even on a full disk.
struct Epilogue {
  LostRecord lost;
  EndRecord end;
};

std::pair<dev_t, ino_t> identity_of(const Descriptor& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return {status.st_dev, status.st_ino};
}

}  // namespace

TraceFile::TraceFile() { waiting_.reserve(4 * kMostRecordBytes); }

void TraceFile::open(const std::string& folder, const FileHeader& header) {
  if (error_ != 0) return;
  rank_ = header.rank;
  const std::string before =
      std::exchange(path_, folder + "/" + kFilePrefix + std::to_string(header.rank) + "." +
                               hexadecimal(header.job) + kFileSuffix);
  if (!make_folders(folder)) return give_up("cannot make the folder of");
  if (!file_) {
    file_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  } else if (rename(before.c_str(), path_.c_str()) != 0) {
    return give_up("cannot rename");
  }
  if (!file_) return give_up("cannot create");
  identity_ = identity_of(file_);
  if (!write_whole(file_, 0, std::as_bytes(std::span(&header, 1)))) return give_up("cannot write");
  flush();
  if (lost_events_ > 0) add(LostRecord{.events = std::exchange(lost_events_, 0)});
}

void TraceFile::append(size_t size, std::initializer_list<Tail> parts) {
  if (error_ != 0) return;
  const size_t end = waiting_.size() + size;
  for (const Tail part : parts) waiting_.insert(waiting_.end(), part.begin(), part.end());
  waiting_.resize(end);
  if (end > kMostRecordBytes) flush();
}

void TraceFile::write(const EventRecord& event) {
  if (error_ != 0 || waiting_.size() > kMostWaitingBytes) {
    if (std::has_single_bit(++lost_events_) && error_ != 0) write_epilogue();
    return;
  }
  ++waiting_events_;
  add(event);
  flush();
}

void TraceFile::reclaim_descriptor() {
  if (!may_be_closed_ || !file_ || identity_of(file_) == identity_) return;
  file_.disown();
  Descriptor again(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  if (again && identity_of(again) == identity_) file_ = std::move(again);
}

void TraceFile::flush() {
  reclaim_descriptor();
  if (!file_ || error_ != 0 || waiting_.empty()) return;
  const size_t size = waiting_.size();
  if (!end_ns_) waiting_.resize(size + sizeof(Epilogue));
  if (!write_whole(file_, size_, waiting_)) return give_up("cannot write");
  size_ += size;
  waiting_.clear();
  waiting_events_ = 0;
}

void TraceFile::finish(uint64_t time_ns) {
  expect_closing();
  flush();
  end_ns_ = time_ns;
  if (error_ != 0) return write_epilogue();
  add(EndRecord{.time_ns = time_ns});
  flush();
  if (file_ && error_ == 0) cut_file(file_, size_);
}

void TraceFile::give_up(const char* what) {
  error_ = errno;
  log(LogLevel::kError, "rank %u goes on without a trace: %s %s: %s", rank_, what,
      printable(path_).c_str(), std::strerror(error_));
  lost_events_ += waiting_events_;
  waiting_ = {};
  write_epilogue();
}

void TraceFile::write_epilogue() {
  reclaim_descriptor();
  Epilogue last{};
  last.lost = {{Kind::kLost, sizeof last.lost}, static_cast<uint32_t>(error_), lost_events_};
  if (end_ns_) last.end = {{Kind::kEnd, sizeof last.end}, 0, *end_ns_};
  if (file_ && write_whole(file_, size_, std::as_bytes(std::span(&last, 1)))) {
    cut_file(file_, size_ + sizeof last);
  }
}

}  // namespace pinion::trace

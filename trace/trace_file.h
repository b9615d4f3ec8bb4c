// Appends records to a trace file, so that a failure costs the records and nothing else.
//
// Each flush is one write: the kernel then has the records even if the process is killed, and a
// full disk is an error code, where a mapped file would give a signal. Records wait in memory until
// the rank, which is part of the file's name, is known. Not thread-safe.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/system.h"
#include "trace/format.h"

namespace pinion::trace {

class TraceFile {
 public:
  using Tail = std::span<const std::byte>;

  TraceFile();

  // A second call gives the same file another name and header.
  void open(const std::string& folder, const FileHeader& header);

  template <class Record>
  void add(Record record, Tail first = {}, Tail second = {}) {
    const size_t size = round_up(sizeof record + first.size() + second.size(), kRecordAlignment);
    record.header = {Record::kKind, static_cast<uint16_t>(size)};
    append(size, {std::as_bytes(std::span(&record, 1)), first, second});
  }

  // Adds and flushes it, or counts it as lost.
  void write(const EventRecord& event);
  void flush();

  // After MPI_Finalize a program may close all descriptors, and then get this descriptor's number
  // for a file of its own. So from this call on, each write first checks the descriptor with fstat.
  void expect_closing() { may_be_closed_ = true; }

  // Later events are still written.
  void finish(uint64_t time_ns);

 private:
  void append(size_t size, std::initializer_list<Tail> parts);
  void give_up(const char* what);
  void write_epilogue();
  void reclaim_descriptor();

  std::string path_;
  uint32_t rank_ = 0;
  Descriptor file_;
  std::pair<dev_t, ino_t> identity_;
  bool may_be_closed_ = false;
  std::vector<std::byte> waiting_;
  size_t size_ = sizeof(FileHeader);  // Of the whole records in the file.
  uint64_t waiting_events_ = 0;
  uint64_t lost_events_ = 0;
  int error_ = 0;  // Once set, nothing is added to the file but the epilogue.
  std::optional<uint64_t> end_ns_;
};

}  // namespace pinion::trace

// The buffers of file reads and writes.

#include "interpose/mpi/abi/implement.h"
#include "interpose/mpi/staging/epochs.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

template <Flow flow>
struct Access {
  File file;
  Elements elements;

  void describe(CallBuffers& buffers) const {
    buffers.owner = file;
    buffers.add(flow, elements);
  }
};

template <Flow flow>
struct AccessAt {
  File file;
  long long offset;
  Elements elements;

  void describe(CallBuffers& buffers) const { Access<flow>{file, elements}.describe(buffers); }
};

template <Call call, class Signature, Completion completion>
void set_access(CallTable& table) {
  using Whole = std::conditional_t<completion == Completion::kReturn, Returning<Signature, Status>,
                                   Signature>;
  set_forwarded<call, Whole, completion>(table);
}

// A read may meet the end of the file, and leave the rest of its buffer as it was.
template <Call read, Call write, template <Flow> class Signature, Completion completion>
void set_pair(CallTable& table) {
  set_access<read, Signature<Flow::kUpdated>, completion>(table);
  set_access<write, Signature<Flow::kRead>, completion>(table);
}

template <Call call>
int end_split(File file, void* buffer, Status* status) {
  return end_epoch(call, file, std::nullopt,
                   [&] { return native.run<call>(file, buffer, status); });
}

template <Call... calls>
void set_ends(CallTable& table) {
  (set<calls>(table, end_split<calls>), ...);
}

}  // namespace

void implement_files(CallTable& table) {
  using enum Call;
  using enum Completion;
  set_pair<File_read, File_write, Access, kReturn>(table);
  set_pair<File_read_all, File_write_all, Access, kReturn>(table);
  set_pair<File_read_shared, File_write_shared, Access, kReturn>(table);
  set_pair<File_read_ordered, File_write_ordered, Access, kReturn>(table);
  set_pair<File_read_at, File_write_at, AccessAt, kReturn>(table);
  set_pair<File_read_at_all, File_write_at_all, AccessAt, kReturn>(table);
  set_pair<File_iread, File_iwrite, Access, kRequest>(table);
  set_pair<File_iread_all, File_iwrite_all, Access, kRequest>(table);
  set_pair<File_iread_shared, File_iwrite_shared, Access, kRequest>(table);
  set_pair<File_iread_at, File_iwrite_at, AccessAt, kRequest>(table);
  set_pair<File_iread_at_all, File_iwrite_at_all, AccessAt, kRequest>(table);
  set_pair<File_read_all_begin, File_write_all_begin, Access, kEpoch>(table);
  set_pair<File_read_ordered_begin, File_write_ordered_begin, Access, kEpoch>(table);
  set_pair<File_read_at_all_begin, File_write_at_all_begin, AccessAt, kEpoch>(table);
  set_ends<File_read_all_end, File_write_all_end, File_read_ordered_end, File_write_ordered_end,
           File_read_at_all_end, File_write_at_all_end>(table);
}

}  // namespace pinion::mpi::PINION_ABI

// The buffers of file reads and writes.

#include "interpose/mpi/setup/implement.h"
#include "interpose/mpi/staging/staged_call.h"

namespace pinion::mpi::PINION_ABI {
namespace {

// The buffer follows the file, or the file and an offset.
template <Flow flow, size_t buffer_at>
void access(Invocation& call) {
  call.belongs_to(call.get<File>(0));
  call.buffer(flow, buffer_at);
}

// A read may meet the end of the file, and leave the rest of its buffer as it was.
template <Call read, Call write, size_t buffer_at, Completion ending>
void set_pair(CallTable& table) {
  set_shape<read, access<Flow::kInOut, buffer_at>, ending>(table);
  set_shape<write, access<Flow::kIn, buffer_at>, ending>(table);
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
  set_pair<File_read, File_write, 1, kReturn>(table);
  set_pair<File_read_all, File_write_all, 1, kReturn>(table);
  set_pair<File_read_shared, File_write_shared, 1, kReturn>(table);
  set_pair<File_read_ordered, File_write_ordered, 1, kReturn>(table);
  set_pair<File_read_at, File_write_at, 2, kReturn>(table);
  set_pair<File_read_at_all, File_write_at_all, 2, kReturn>(table);
  set_pair<File_iread, File_iwrite, 1, kRequest>(table);
  set_pair<File_iread_all, File_iwrite_all, 1, kRequest>(table);
  set_pair<File_iread_shared, File_iwrite_shared, 1, kRequest>(table);
  set_pair<File_iread_at, File_iwrite_at, 2, kRequest>(table);
  set_pair<File_iread_at_all, File_iwrite_at_all, 2, kRequest>(table);
  set_pair<File_read_all_begin, File_write_all_begin, 1, kEpoch>(table);
  set_pair<File_read_ordered_begin, File_write_ordered_begin, 1, kEpoch>(table);
  set_pair<File_read_at_all_begin, File_write_at_all_begin, 2, kEpoch>(table);
  set_ends<File_read_all_end, File_write_all_end, File_read_ordered_end, File_write_ordered_end,
           File_read_at_all_end, File_write_at_all_end>(table);
}

}  // namespace pinion::mpi::PINION_ABI

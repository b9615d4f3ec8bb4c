// One file at a time, in the current folder. In one step each member starts to write its part, and
// in a later one reads its neighbour's. The parts interleave, so a collective call sends messages.
#pragma once

#include "messages.h"

enum { kStripes = 4 };

static struct {
  struct Comm comm;
  MPI_File handle;
  char name[64];
  struct Element element;
  int stripe;  // Elements. A part has kStripes.
  uint64_t key;
} file;

// Errors on files are returned by default.
static void must_succeed(int error) {
  if (error != MPI_SUCCESS) fail_with_error(error);
}

// Opens the file with a view of one member's part.
static void open_part(int member, int mode) {
  const MPI_Aint stripe_bytes = (MPI_Aint)file.stripe * file.element.width;
  MPI_Datatype stripes;
  MPI_Type_vector(kStripes, file.stripe, file.stripe * file.comm.size, file.element.type, &stripes);
  MPI_Type_commit(&stripes);
  must_succeed(MPI_File_open(file.comm.handle, file.name, mode, MPI_INFO_NULL, &file.handle));
  must_succeed(MPI_File_set_view(file.handle, member * stripe_bytes, file.element.type, stripes,
                                 "native", MPI_INFO_NULL));
  MPI_Type_free(&stripes);
}

static void transfer_part(int member, int writes) {
  struct Pending* operation = new_pending();
  struct Shape shape = draw_own_shape(file.element, kStripes * file.stripe);
  shape.from_bottom &= host_can(kBottomInFileCall);
  struct Buffer* buffer = new_buffer(shape, kStripes * file.stripe);
  void* start = buffer->start;
  const MPI_File handle = file.handle;
  const int is_collective = one_in(2);
  const int is_nonblocking = one_in(2);
  (writes ? put_values : expect_values)(buffer, 0, buffer->elements, mix(file.key, member));
  operation->buffers[0] = buffer;
  operation->owner = &file;
  operation->forbids_peek = !host_can(kFileProgress);
  operation->keeps_types = !host_can(kFreedTypeInFileCall);
  MPI_Request* request = &operation->request;
  if (writes && is_nonblocking) {
    name_step(is_collective ? "MPI_File_iwrite_all" : "MPI_File_iwrite");
    must_succeed((is_collective ? MPI_File_iwrite_all : MPI_File_iwrite)(
        handle, start, buffer->count, buffer->type, request));
  } else if (writes) {
    name_step(is_collective ? "MPI_File_write_all" : "MPI_File_write");
    must_succeed((is_collective ? MPI_File_write_all : MPI_File_write)(
        handle, start, buffer->count, buffer->type, MPI_STATUS_IGNORE));
  } else if (is_nonblocking) {
    name_step(is_collective ? "MPI_File_iread_all" : "MPI_File_iread");
    must_succeed((is_collective ? MPI_File_iread_all : MPI_File_iread)(handle, start, buffer->count,
                                                                       buffer->type, request));
  } else {
    name_step(is_collective ? "MPI_File_read_all" : "MPI_File_read");
    must_succeed((is_collective ? MPI_File_read_all : MPI_File_read)(
        handle, start, buffer->count, buffer->type, MPI_STATUS_IGNORE));
  }
  leave_pending(operation);
  if (!host_can(kFileProgress)) complete_those_of(&file);
}

static void start_file(void) {
  file.comm = *draw_intracomm();
  file.element = draw_element();
  file.stripe = 1 + draw_elements(1 << 12);
  file.key = draw_key();
  if (own_member(&file.comm) < 0) return;
  MPI_Comm_dup(file.comm.handle, &file.comm.handle);  // Another step may free the original.
  snprintf(file.name, sizeof file.name, "traffic.%016llx", (unsigned long long)file.key);
  open_part(own_member(&file.comm), MPI_MODE_CREATE | MPI_MODE_RDWR);
  transfer_part(own_member(&file.comm), 1);
}

static void close_part(void) {
  complete_those_of(&file);
  name_step("MPI_File_close");
  must_succeed(MPI_File_close(&file.handle));
}

static void finish_file(void) {
  if (own_member(&file.comm) >= 0) {
    const int neighbour = (own_member(&file.comm) + 1) % file.comm.size;
    close_part();
    MPI_Barrier(file.comm.handle);
    open_part(neighbour, MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE);
    transfer_part(neighbour, 0);
    close_part();
    MPI_Comm_free(&file.comm.handle);
  }
  file.comm.size = 0;
}

// A step.
static void advance_file(void) { (file.comm.size == 0 ? start_file : finish_file)(); }

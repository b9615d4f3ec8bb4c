// One window at a time, whose epochs stay open across other steps. In an epoch each active member
// puts, gets and accumulates at the member that lies `shift` after it.
#pragma once

#include "messages.h"

enum { kAreaElements = 1 << 15 };
enum Area { kPutArea, kGetArea, kSumArea, kAreas };
enum Epoch { kNoEpoch, kFence, kPostStart, kLock, kLockAll, kEpochs };

static struct {
  struct Comm comm;  // The members only: the communicator may be freed before the window.
  MPI_Win handle;
  uint32_t* memory;
  int is_from_malloc;

  enum Epoch epoch;
  int target, origin;  // Members; -1 if this rank has none in the epoch.
  int elements;
  uint64_t key;
  struct Buffer* buffers[kAreas];
} window;

static struct Element window_element(void) { return (struct Element){MPI_UINT32_T, 4}; }

static uint64_t key_of_area(int target, enum Area area) {
  return mix(mix(window.key, target), area);
}

static uint32_t* own_area(enum Area area) { return window.memory + (long)area * kAreaElements; }

static void create_window(void) {
  const MPI_Aint bytes = sizeof(uint32_t) * kAreas * kAreaElements;
  window.comm = *draw_intracomm();
  if (!host_can(kWindowOutlivesComm)) window.comm = comms[kWorldSlot];
  window.is_from_malloc = one_in(2) && (window.comm.size > 1 || host_can(kWindowOfOne));
  if (own_member(&window.comm) < 0) return;
  if (window.is_from_malloc) {
    name_step("MPI_Win_create");
    window.memory = malloc(bytes);
    MPI_Win_create(window.memory, bytes, 4, MPI_INFO_NULL, window.comm.handle, &window.handle);
  } else {
    name_step("MPI_Win_allocate");
    MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, window.comm.handle, &window.memory, &window.handle);
  }
  MPI_Errhandler handler;
  MPI_Win_create_errhandler(on_window_error, &handler);
  MPI_Win_set_errhandler(window.handle, handler);
  MPI_Errhandler_free(&handler);
}

// Under a lock, the ranks tell each other by messages when the target's memory is whose.
static void pass_signal(int to, int from) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int tag = tag_of_step(1);
  if (to >= 0) MPI_Isend(NULL, 0, MPI_BYTE, window.comm.members[to], tag, WORLD, &request);
  if (from >= 0) {
    const int source = window.comm.members[from];
    for (int found = draw_own(2); !found;)
      MPI_Iprobe(source, tag, WORLD, &found, MPI_STATUS_IGNORE);
    MPI_Recv(NULL, 0, MPI_BYTE, source, tag, WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void fill_own_areas(int own) {
  for (enum Area area = 0; area < kAreas; ++area) {
    const uint64_t key = key_of_area(own, area);
    for (int i = 0; i < window.elements; ++i)
      own_area(area)[i] = area == kPutArea ? 0 : mix(key, i);
  }
}

// The origin has added to each sum what it held.
static void check_own_areas(int own) {
  for (enum Area area = 0; area < kAreas; ++area) {
    const uint64_t key = key_of_area(own, area);
    struct Buffer* copy = new_buffer(plain_shape(window_element()), window.elements);
    for (int i = 0; i < window.elements; ++i) {
      expect_value(copy, i, mix(key, i) * (area == kSumArea ? 2 : 1));
    }
    memcpy(copy->start, own_area(area), window.elements * sizeof(uint32_t));
    check_and_free(copy);
  }
}

static void touch_own_areas(void (*touch)(int own)) {
  const int own = own_member(&window.comm);
  if (window.origin < 0) return;
  if (window.epoch >= kLock) MPI_Win_lock(MPI_LOCK_SHARED, own, 0, window.handle);
  touch(own);
  if (window.epoch >= kLock) MPI_Win_unlock(own, window.handle);
}

static void access_target(void) {
  const int count = window.elements;
  for (enum Area area = 0; area < kAreas; ++area) {
    struct Shape shape = draw_own_shape(window_element(), count);
    if (area == kSumArea && shape.layout == kPairs && !host_can(kAccumulatedStruct))
      shape.layout = kStrided;
    if (area == kGetArea && !host_can(kDerivedGet)) shape = plain_shape(shape.element);
    struct Buffer* buffer = new_buffer(shape, count);
    const MPI_Aint place = (MPI_Aint)area * kAreaElements;
    (area == kGetArea ? expect_values : put_values)(buffer, 0, count,
                                                    key_of_area(window.target, area));
    window.buffers[area] = buffer;
    if (area == kPutArea) {
      MPI_Put(buffer->start, buffer->count, buffer->type, window.target, place, count, MPI_UINT32_T,
              window.handle);
    } else if (area == kSumArea) {
      MPI_Accumulate(buffer->start, buffer->count, buffer->type, window.target, place, count,
                     MPI_UINT32_T, MPI_SUM, window.handle);
    } else if (window.epoch < kLock || draw_own(2)) {
      MPI_Get(buffer->start, buffer->count, buffer->type, window.target, place, count, MPI_UINT32_T,
              window.handle);
    } else {
      struct Pending* get = new_pending();
      *get = (struct Pending){.buffers = {buffer}, .owner = &window};
      window.buffers[area] = NULL;
      MPI_Rget(buffer->start, buffer->count, buffer->type, window.target, place, count,
               MPI_UINT32_T, window.handle, &get->request);
      leave_pending(get);
    }
  }
}

static void prepare_to_wait_for_peer(void) {
  if (!host_can(kProgressInWinStart)) complete(is_collective, NULL);
}

static void post_and_start(void) {
  prepare_to_wait_for_peer();
  for (int starts = 0; starts < 2; ++starts) {
    const int peer = starts ? window.target : window.origin;
    if (peer < 0) continue;
    MPI_Group whole;
    MPI_Group group;
    MPI_Win_get_group(window.handle, &whole);
    MPI_Group_incl(whole, 1, &peer, &group);
    MPI_Group_free(&whole);
    (starts ? MPI_Win_start : MPI_Win_post)(group, 0, window.handle);
    MPI_Group_free(&group);
  }
}

static void open_epoch(void) {
  static const char* const names[kEpochs] = {"", "open a fence", "post and start", "lock",
                                             "lock all"};
  const int size = window.comm.size;
  const int own = own_member(&window.comm);
  const int shift = draw_peer(&window.comm, 0);
  const int active = 1 + draw((1 << size) - 1);  // A bit for each member.
  window.epoch = kFence + draw(kEpochs - kFence);
  window.elements = draw_elements(kAreaElements / 8);
  window.key = draw_key();
  if (own < 0) return;
  const int before = (own + size - shift) % size;
  window.target = active >> own & 1 ? (own + shift) % size : -1;
  window.origin = active >> before & 1 ? before : -1;
  name_step(names[window.epoch]);
  touch_own_areas(fill_own_areas);
  if (window.epoch == kFence) MPI_Win_fence(MPI_MODE_NOPRECEDE, window.handle);
  if (window.epoch == kPostStart) post_and_start();
  if (window.epoch >= kLock) pass_signal(window.origin, window.target);
  if (window.target < 0) return;
  if (window.epoch == kLockAll) MPI_Win_lock_all(0, window.handle);
  if (window.epoch == kLock) {
    MPI_Win_lock(draw_own(2) ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, window.target, 0,
                 window.handle);
  }
  access_target();
  if (window.epoch >= kLock && draw_own(2)) MPI_Win_flush(window.target, window.handle);
}

static void close_own_epoch(void) {
  const int accesses = window.target >= 0;
  name_step("close an epoch");
  complete_those_of(&window);
  if (window.epoch == kFence) MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
  if (window.epoch == kPostStart && accesses) MPI_Win_complete(window.handle);
  if (window.epoch == kPostStart && window.origin >= 0) {
    int done = draw_own(2);
    prepare_to_wait_for_peer();
    if (done) MPI_Win_wait(window.handle);
    for (int found = 0; !done; MPI_Win_test(window.handle, &done)) {
      if (!host_can(kProgressInWinTest))
        MPI_Iprobe(0, tag_of_step(0), WORLD, &found, MPI_STATUS_IGNORE);
    }
  }
  if (window.epoch == kLock && accesses) MPI_Win_unlock(window.target, window.handle);
  if (window.epoch == kLockAll && accesses) MPI_Win_unlock_all(window.handle);
  if (window.epoch >= kLock) pass_signal(window.target, window.origin);
  for (enum Area area = 0; area < kAreas && accesses; ++area) check_and_free(window.buffers[area]);
  touch_own_areas(check_own_areas);
  // MPI_Win_lock_all locks every member, and MPI forbids that while one is exposed by a post.
  MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED, window.handle);
}

static void close_epoch(void) {
  if (window.epoch != kNoEpoch && own_member(&window.comm) >= 0) close_own_epoch();
  window.epoch = kNoEpoch;
}

static void free_window(void) {
  close_epoch();
  if (own_member(&window.comm) >= 0) {
    name_step("MPI_Win_free");
    MPI_Win_free(&window.handle);
    if (window.is_from_malloc) free(window.memory);
  }
  window.comm.size = 0;
}

// A step.
static void advance_window(void) {
  if (window.comm.size == 0) {
    create_window();
  } else if (window.epoch != kNoEpoch) {
    close_epoch();
  } else {
    (one_in(6) ? free_window : open_epoch)();
  }
}

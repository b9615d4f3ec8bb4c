// This rank's operations that have started and not completed, and every way to complete them.
#pragma once

#include "buffers.h"

// GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too short.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

enum { kMostPending = 1024 };

// What the status of a receive must say.
struct Envelope {
  int source, tag, elements;
  struct Element element;
};

struct Pending {
  MPI_Request request;
  int is_persistent;
  int is_collective;
  int forbids_peek;  // By MPI_Request_get_status.
  int keeps_types;   // Until it completes.
  int is_receive;
  struct Envelope envelope;
  struct Buffer* buffers[2];  // Checked and freed on completion, as is `scratch` freed.
  void* scratch;
  void (*finish)(void* scratch);
  const void* owner;  // For complete_those_of.
  // The peer starts its half in a later step, so to wait for this now could deadlock.
  int awaits_peer;
};

static struct Pending* pending[kMostPending];
static int pending_count;

static struct Pending* new_pending(void) {
  struct Pending* operation = calloc(1, sizeof *operation);
  operation->request = MPI_REQUEST_NULL;
  return operation;
}

static void check_status(const MPI_Status* status, const struct Envelope* envelope) {
  const int elements = count_of(status, envelope->element.type);
  char text[160];
  if (status->MPI_SOURCE == envelope->source && status->MPI_TAG == envelope->tag &&
      elements == envelope->elements) {
    return;
  }
  snprintf(text, sizeof text, "a status has source %d, tag %d and count %d, not %d, %d and %d",
           status->MPI_SOURCE, status->MPI_TAG, elements, envelope->source, envelope->tag,
           envelope->elements);
  fail(__FILE__, __LINE__, text);
}

static void finish(struct Pending* operation, const MPI_Status* status) {
  if (operation->is_receive && status != NULL) check_status(status, &operation->envelope);
  if (operation->finish != NULL) operation->finish(operation->scratch);
  for (int i = 0; i < 2; ++i) check_and_free(operation->buffers[i]);
  free(operation->scratch);
  free(operation);
}

// After the call that starts the operation. If that was a blocking one, there is no request.
static void leave_pending(struct Pending* operation) {
  if (operation->request == MPI_REQUEST_NULL) {
    finish(operation, NULL);
    return;
  }
  for (int i = 0; i < 2 && !operation->keeps_types; ++i) {
    if (operation->buffers[i] != NULL && draw_own(2)) free_type_of(operation->buffers[i]);
  }
  if (operation->is_persistent && !host_can(kStatusOfPersistent)) operation->forbids_peek = 1;
  REQUIRE(pending_count < kMostPending);
  pending[pending_count++] = operation;
}

// One array of requests, as a wait or a test gets it.
struct Array {
  int count;
  int missing;  // How many of the needed ones have not completed.
  MPI_Request requests[2 * kMostPending];
  struct Pending* operations[2 * kMostPending];  // Null for a null or an inactive request.
  char is_needed[2 * kMostPending];
  MPI_Status statuses[2 * kMostPending];
  int ignores_statuses;
  int computes;  // Between tests.
};

static void note_completion(struct Array* array, int index, int status_index) {
  REQUIRE(index >= 0 && index < array->count && array->operations[index] != NULL);
  struct Pending* operation = array->operations[index];
  REQUIRE((array->requests[index] != MPI_REQUEST_NULL) == operation->is_persistent);
  array->operations[index] = NULL;
  array->missing -= array->is_needed[index];
  finish(operation, array->ignores_statuses ? NULL : &array->statuses[status_index]);
}

static MPI_Status* status_of(struct Array* array) {
  return array->ignores_statuses ? MPI_STATUS_IGNORE : array->statuses;
}

static MPI_Status* statuses_of(struct Array* array) {
  return array->ignores_statuses ? MPI_STATUSES_IGNORE : array->statuses;
}

// A few times only: a host may move just one packet for each test.
static void between_tests(struct Array* array) {
  if (array->computes == 0) return;
  --array->computes;
  compute();
}

static void complete_each(struct Array* array, int waits) {
  for (int i = 0; i < array->count; ++i) {
    const int peeks =
        draw_own(3) == 0 && !(array->operations[i] && array->operations[i]->forbids_peek);
    for (int done = !peeks; !done; between_tests(array)) {
      MPI_Request_get_status(array->requests[i], &done, status_of(array));
    }
    if (waits) MPI_Wait(&array->requests[i], status_of(array));
    for (int done = waits; !done; between_tests(array)) {
      MPI_Test(&array->requests[i], &done, status_of(array));
      REQUIRE(done || !peeks);
    }
    if (array->operations[i] != NULL) note_completion(array, i, 0);
  }
}

static void complete_all(struct Array* array, int waits) {
  if (waits) MPI_Waitall(array->count, array->requests, statuses_of(array));
  for (int done = waits; !done; between_tests(array)) {
    MPI_Testall(array->count, array->requests, &done, statuses_of(array));
  }
  for (int i = 0; i < array->count; ++i) {
    if (array->operations[i] != NULL) note_completion(array, i, i);
  }
}

static void complete_any(struct Array* array, int waits) {
  for (; array->missing > 0; between_tests(array)) {
    int index = MPI_UNDEFINED;
    int done = 1;
    if (waits) MPI_Waitany(array->count, array->requests, &index, status_of(array));
    if (!waits) MPI_Testany(array->count, array->requests, &index, &done, status_of(array));
    if (done) note_completion(array, index, 0);
  }
}

static void complete_some(struct Array* array, int waits) {
  for (; array->missing > 0; between_tests(array)) {
    int indices[2 * kMostPending];
    int count = MPI_UNDEFINED;
    (waits ? MPI_Waitsome : MPI_Testsome)(array->count, array->requests, &count, indices,
                                          statuses_of(array));
    REQUIRE(count != MPI_UNDEFINED && count >= waits);
    for (int i = 0; i < count; ++i) note_completion(array, indices[i], i);
  }
}

static void add_to_array(struct Array* array, struct Pending* operation, int is_needed) {
  array->requests[array->count] = operation ? operation->request : MPI_REQUEST_NULL;
  array->operations[array->count] = operation;
  array->is_needed[array->count++] = (char)is_needed;
  array->missing += is_needed;
}

// Completes the operations that `is_needed` picks, in an array of random order. The forms that
// return early also get others, which may complete meanwhile.
static void complete(int (*is_needed)(const struct Pending*, const void*), const void* argument) {
  static void (*const forms[])(struct Array*, int) = {complete_each, complete_all, complete_any,
                                                      complete_some};
  static const char* const names[] = {"each", "all", "any", "some"};
  static struct Array array;
  const int form = draw_own(LENGTH(forms));
  const int returns_early = forms[form] == complete_any || forms[form] == complete_some;
  array.count = array.missing = 0;
  array.ignores_statuses = draw_own(4) == 0;
  array.computes = draw_own(4) == 0 ? 4 : 0;
  for (int left = pending_count; left > 0; --left) {
    const int index = draw_own(left);
    struct Pending* operation = pending[index];
    pending[index] = pending[left - 1];
    pending[left - 1] = operation;
    const int needed = !operation->awaits_peer && is_needed(operation, argument);
    if (!needed && !(returns_early && draw_own(2))) continue;
    pending[left - 1] = pending[--pending_count];
    if (draw_own(8) == 0) add_to_array(&array, NULL, 0);
    add_to_array(&array, operation, needed);
  }
  const int waits = draw_own(2);
  if (is_logging && array.count > 0) {
    fprintf(stderr, "%s: %s %s of %d requests\n", position, waits ? "waits for" : "tests",
            names[form], array.count);
  }
  forms[form](&array, waits);
  for (int i = 0; i < array.count; ++i) {
    if (array.operations[i] != NULL) {
      pending[pending_count++] = array.operations[i];
    } else if (array.requests[i] != MPI_REQUEST_NULL) {
      MPI_Request_free(&array.requests[i]);  // A persistent one.
    }
  }
}

static int always(const struct Pending* operation, const void* unused) { return 1; }
static int by_chance(const struct Pending* operation, const void* unused) { return draw_own(2); }
static int is_of(const struct Pending* operation, const void* owner) {
  return operation->owner == owner;
}

static int is_collective(const struct Pending* operation, const void* unused) {
  return operation->is_collective;
}

static void complete_those_of(const void* owner) { complete(is_of, owner); }

// A step.
static void complete_requests(void) {
  if (draw_own(3) != 0) complete(draw_own(4) == 0 ? always : by_chance, NULL);
}

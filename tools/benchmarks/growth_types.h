// The cases of growth.c with large, deep or short-lived datatypes. Each times the building, commit,
// transfer and freeing of its types. It then checks every byte, those between the blocks too.
#pragma once

#include "growth_run.h"

enum {
  kMemberBytes = 32,  // From one small member of a struct to the next.
  kMemberSteps = 50,
  kListBlocks = 2000,
  kListSteps = 4,
  kWideBlocks = 10 * 1000,
};

static unsigned char* sent;
static unsigned char* received;
static size_t buffer_bytes;

// Never 0, which is what `received` holds at first.
static unsigned char byte_of(int sender, size_t at) { return 1 + (at + sender) % 251; }

static void make_buffers(size_t bytes) {
  buffer_bytes = bytes;
  sent = new_array(bytes, 1);
  received = new_array(bytes, 1);
  for (size_t at = 0; at < bytes; ++at) sent[at] = byte_of(rank, at);
}

// Clears the block too, so that check_gaps_and_free finds any byte that lies in no block.
static void check_block(size_t start, size_t bytes) {
  for (size_t at = start; at < start + bytes; ++at) {
    expect(received[at], byte_of(1 - rank, at));
    received[at] = 0;
  }
}

static void check_gaps_and_free(void) {
  for (size_t at = 0; at < buffer_bytes; ++at) expect(received[at], 0);
  free(sent);
  free(received);
}

static void commit_exchange_free(MPI_Datatype type) {
  MPI_Type_commit(&type);
  MPI_Sendrecv(sent, 1, type, 1 - rank, 0, received, 1, type, 1 - rank, 0, WORLD,
               MPI_STATUS_IGNORE);
  MPI_Type_free(&type);
}

// `steps` times over, uses a new struct whose `count` members are `even` and `odd` in turn.
static void use_structs(int steps, int count, MPI_Aint stride, MPI_Datatype even,
                        MPI_Datatype odd) {
  int* lengths = new_array(count, sizeof(int));
  MPI_Aint* places = new_array(count, sizeof(MPI_Aint));
  MPI_Datatype* members = new_array(count, sizeof(MPI_Datatype));
  for (int i = 0; i < count; ++i) {
    lengths[i] = 1;
    places[i] = i * stride;
    members[i] = i % 2 ? odd : even;
  }
  for (int step = 0; step < steps; ++step) {
    MPI_Datatype type;
    MPI_Type_create_struct(count, lengths, places, members, &type);
    commit_exchange_free(type);
  }
  free(lengths);
  free(places);
  free(members);
}

// A vector: `count` ints, with a gap of one after each.
static MPI_Datatype spaced_ints(int count) {
  MPI_Datatype type;
  MPI_Type_vector(count, 1, 2, MPI_INT, &type);
  return type;
}

static void check_spaced_ints(size_t start, int count) {
  for (size_t i = 0; i < (size_t)count; ++i) check_block(start + 2 * i * sizeof(int), sizeof(int));
}

// A list is an indexed type with one element in every three, too irregular to be a vector.
// `variant` chooses between two such patterns.
static int place_in_list(int block, int variant) {
  return 3 * block + (7 * block + variant) % 11 % 2;
}

static MPI_Datatype new_list(int blocks, int variant, MPI_Datatype element) {
  MPI_Datatype type;
  int* places = new_array(blocks, sizeof(int));
  for (int i = 0; i < blocks; ++i) places[i] = place_in_list(i, variant);
  MPI_Type_create_indexed_block(blocks, 1, places, element, &type);
  free(places);
  return type;
}

static void check_list(size_t start, int blocks, int variant, size_t element_bytes) {
  for (int i = 0; i < blocks; ++i) {
    check_block(start + place_in_list(i, variant) * element_bytes, element_bytes);
  }
}

// `count` short-lived structs of two members: the pair type MPI_LONG_INT, and a vector.
static void churn_pair(int count) {
  make_buffers((size_t)2 * kMemberBytes);
  start_clock();
  MPI_Datatype vector = spaced_ints(3);
  use_structs(count, 2, kMemberBytes, MPI_LONG_INT, vector);
  MPI_Type_free(&vector);
  stop_clock();
  check_block(0, sizeof(long) + sizeof(int));
  check_spaced_ints(kMemberBytes, 3);
  check_gaps_and_free();
}

// Short-lived structs of `count` members, which alternate between two small derived types.
static void churn_members(int count) {
  MPI_Datatype doubles;
  make_buffers((size_t)count * kMemberBytes);
  start_clock();
  MPI_Type_contiguous(3, MPI_DOUBLE, &doubles);
  MPI_Datatype vector = spaced_ints(3);
  use_structs(kMemberSteps, count, kMemberBytes, doubles, vector);
  MPI_Type_free(&doubles);
  MPI_Type_free(&vector);
  stop_clock();
  for (size_t i = 0; i < (size_t)count; ++i) {
    if (i % 2 == 0) check_block(i * kMemberBytes, 3 * sizeof(double));
    if (i % 2 == 1) check_spaced_ints(i * kMemberBytes, 3);
  }
  check_gaps_and_free();
}

// Short-lived structs of `count` members, which are all the same long list of ints.
static void churn_lists(int count) {
  const MPI_Aint stride = 32 << 10;
  make_buffers(count * stride);
  start_clock();
  MPI_Datatype list = new_list(kListBlocks, 0, MPI_INT);
  use_structs(kListSteps, count, stride, list, list);
  MPI_Type_free(&list);
  stop_clock();
  for (int i = 0; i < count; ++i) check_list(i * stride, kListBlocks, 0, sizeof(int));
  check_gaps_and_free();
}

// One struct of `count` members, which alternate between two long lists of chars.
static void wide(int count) {
  const MPI_Aint stride = (MPI_Aint)3 * kWideBlocks;
  make_buffers(count * stride);
  start_clock();
  MPI_Datatype even = new_list(kWideBlocks, 0, MPI_CHAR);
  MPI_Datatype odd = new_list(kWideBlocks, 1, MPI_CHAR);
  use_structs(1, count, stride, even, odd);
  MPI_Type_free(&even);
  MPI_Type_free(&odd);
  stop_clock();
  for (int i = 0; i < count; ++i) check_list(i * stride, kWideBlocks, i % 2, 1);
  check_gaps_and_free();
}

// A vector that is resized `count` times over.
static void resized(int count) {
  const MPI_Aint extent = 4 * sizeof(int);
  make_buffers(extent);
  start_clock();
  MPI_Datatype type = spaced_ints(2);
  for (int i = 0; i < count; ++i) {
    MPI_Datatype inner = type;
    MPI_Type_create_resized(inner, 0, extent, &type);
    MPI_Type_free(&inner);
  }
  commit_exchange_free(type);
  stop_clock();
  check_spaced_ints(0, 2);
  check_gaps_and_free();
}

// A type that grows to `count` fields one at a time, each time as a struct of itself and an int.
static void chain(int count) {
  const MPI_Aint stride = 2 * sizeof(int);
  MPI_Datatype type;
  make_buffers(count * stride);
  start_clock();
  MPI_Type_dup(MPI_INT, &type);
  for (int i = 1; i < count; ++i) {
    MPI_Datatype members[] = {type, MPI_INT};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, i * stride}, members, &type);
    MPI_Type_free(&members[0]);
  }
  commit_exchange_free(type);
  stop_clock();
  check_spaced_ints(0, count);
  check_gaps_and_free();
}

// Derived datatypes. The host's MPI_Pack and MPI_Unpack say what each must send and receive.

#include "harness.h"

enum { kSpan = 1 << 21 };  // Buffers start in the middle, so that offsets may be negative.

// Commits `type`, compares both directions with the host's, and frees it while a send is pending.
static void compare_with_host(MPI_Datatype type, int count) {
  int size = 0;
  int position = 0;
  MPI_Request request;
  MPI_Type_commit(&type);
  MPI_Type_size(type, &size);
  size *= count;
  char* typed = filled(kSpan, 1);
  char* packed = malloc(size + 1);
  char* got = calloc(kSpan, 1);
  char* expected = calloc(kSpan, 1);
  MPI_Pack(typed + kSpan / 2, count, type, packed, size, &position, WORLD);
  position = 0;
  MPI_Unpack(packed, size, &position, expected + kSpan / 2, count, type, WORLD);
  MPI_Sendrecv(packed, size, MPI_PACKED, next, 0, got + kSpan / 2, count, type, previous, 0, WORLD,
               MPI_STATUS_IGNORE);
  CHECK(memcmp(got, expected, kSpan) == 0);

  MPI_Isend(typed + kSpan / 2, count, type, next, 0, WORLD, &request);
  MPI_Type_free(&type);
  MPI_Recv(got, size, MPI_PACKED, previous, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(memcmp(got, packed, size) == 0);
  free(typed);
  free(packed);
  free(got);
  free(expected);
}

static MPI_Datatype record(void) {
  MPI_Datatype type;
  MPI_Type_create_struct(3, (int[]){1, 3, 2}, (MPI_Aint[]){24, 0, 8},
                         (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR, MPI_SHORT_INT}, &type);
  return type;
}

static void every_constructor(void) {
  const int lengths[] = {2, 0, 3, 1};
  const int places[] = {9, 4, -5, 0};
  const MPI_Aint offsets[] = {400, 64, -256, 0};
  const int sizes[] = {5, 7, 4};
  MPI_Datatype elements[] = {MPI_INT, MPI_DOUBLE_INT, record()};
  for (int i = 0; i < 2 * LENGTH(elements); ++i) {
    MPI_Datatype element = elements[i / 2];
    MPI_Datatype types[12];
    MPI_Datatype* type = types;
    MPI_Type_dup(element, type++);
    MPI_Type_contiguous(3, element, type++);
    MPI_Type_contiguous(0, element, type++);
    MPI_Type_vector(4, 2, 3, element, type++);
    MPI_Type_create_hvector(3, 1, -72, element, type++);
    MPI_Type_indexed(4, lengths, places, element, type++);
    MPI_Type_create_hindexed(4, lengths, offsets, element, type++);
    MPI_Type_create_indexed_block(4, 2, places, element, type++);
    MPI_Type_create_hindexed_block(4, 2, offsets, element, type++);
    MPI_Type_create_resized(element, -8, 56, type++);
    for (int order = 0; order < 2; ++order) {
      MPI_Type_create_subarray(3, sizes, (int[]){2, 3, 4}, (int[]){3, 1, 0},
                               order ? MPI_ORDER_C : MPI_ORDER_FORTRAN, element, type++);
    }
    for (int k = 0; k < LENGTH(types); ++k) compare_with_host(types[k], i % 2 ? 200 : 1);
  }
  MPI_Type_free(&elements[2]);
}

static void distributed_arrays(void) {
  const int kinds[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_NONE};
  for (int i = 0; i < 24; ++i) {
    if (i % 4 == 3 && skipped_on("Intel", "arrays that it lays out unlike other MPIs")) continue;
    const int lengths[] = {i % 2 ? 2 : MPI_DISTRIBUTE_DFLT_DARG, MPI_DISTRIBUTE_DFLT_DARG,
                           MPI_DISTRIBUTE_DFLT_DARG};
    MPI_Datatype type;
    MPI_Type_create_darray(6, i / 4, 3, (int[]){11, 7, 3}, kinds, lengths, (int[]){3, 2, 1},
                           i / 2 % 2 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, MPI_INT, &type);
    compare_with_host(type, 2);
  }
}

static void absolute_addresses(void) {
  static double far;
  int near = rank;
  MPI_Aint addresses[2];
  MPI_Datatype type;
  far = rank + 0.5;
  MPI_Get_address(&near, &addresses[0]);
  MPI_Get_address(&far, &addresses[1]);
  MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &type);
  MPI_Type_commit(&type);
  MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(near == previous && far == previous + 0.5);
  MPI_Type_free(&type);
}

#if MPI_VERSION >= 4
static void large_count_forms(void) {
  MPI_Datatype type;
  MPI_Request request;
  MPI_Type_vector_c(500, 2, 5, MPI_INT, &type);
  compare_with_host(type, 3);
  MPI_Type_create_subarray_c(2, (MPI_Count[]){9, 8}, (MPI_Count[]){3, 2}, (MPI_Count[]){1, 5},
                             MPI_ORDER_C, MPI_INT, &type);
  compare_with_host(type, 3);
  int value = rank;
  MPI_Isendrecv_replace_c(&value, 1, MPI_INT, next, 0, previous, 0, WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(value == previous);
}
#endif

int main(int argc, char** argv) {
  const struct Case cases[] = {
    CASE(every_constructor),
    CASE(distributed_arrays),
    CASE(absolute_addresses),
#if MPI_VERSION >= 4
    CASE(large_count_forms),
#endif
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}

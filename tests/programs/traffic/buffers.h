// Buffers of random shapes. Each has a copy of what it must hold in the end, gaps and guards
// included, and is compared with that when it is freed.
#pragma once

#include "host_faults.h"

enum { kGuard = 8, kBlank = 0xee };
enum Layout { kPredefined, kContiguous, kStrided, kBackwards, kPairs, kLayouts };

struct Element {
  MPI_Datatype type;
  int width;  // 1, 4 or 8 bytes.
};

struct Shape {
  struct Element element;
  enum Layout layout;
  int group;        // The elements that one item of the datatype holds.
  int from_bottom;  // The datatype holds the address, and the call gets MPI_BOTTOM.
};

struct Buffer {
  // The arguments of a call.
  void* start;
  int count;
  MPI_Datatype type;

  struct Shape shape;
  int elements;
  size_t bytes;
  unsigned char* memory;
  unsigned char* expected;
  int is_from_mpi;
  int step;
};

// A sum over the elements of all buffers, which no layout and no order of completion changes.
static uint64_t digest;

static struct Element draw_element(void) {
  const struct Element elements[] = {{MPI_UINT8_T, 1}, {MPI_UINT32_T, 4}, {MPI_UINT64_T, 8}};
  return elements[draw(LENGTH(elements))];
}

// Each order of magnitude is equally likely. Protocols change at powers of two.
static int draw_elements(int most) {
  if (one_in(50)) most *= 4;
  most >>= draw(18);
  return most > 0 && one_in(4) ? most - 1 + draw(3) : draw(most + 2);
}

static struct Shape plain_shape(struct Element element) {
  return (struct Shape){element, kPredefined, 1, 0};
}

// Its group divides `elements`.
static struct Shape draw_own_shape(struct Element element, int elements) {
  if (draw_own(2)) return plain_shape(element);
  int group = draw_own(2) && elements > 0 ? elements : 1 + draw_own(16);
  while (elements % group != 0) --group;
  enum Layout layout = kContiguous + draw_own(kLayouts - kContiguous);
  if (layout == kBackwards && element.width == 1 && !host_can(kBackwardBytes)) layout = kStrided;
  return (struct Shape){element, layout, group, draw_own(3) == 0};
}

// The datatype's extent, in elements.
static long span_of(const struct Shape* shape) {
  return shape->layout == kStrided || shape->layout == kPairs ? 2L * shape->group : shape->group;
}

static size_t offset_of(const struct Buffer* buffer, int index) {
  const struct Shape* shape = &buffer->shape;
  if (shape->layout <= kContiguous) return (size_t)(kGuard + index) * shape->element.width;
  const int inner = index % shape->group;
  const int places[kLayouts] = {[kStrided] = 2 * inner,
                                [kBackwards] = shape->group - 1 - inner,
                                [kPairs] = inner / 2 * 3 + inner % 2};
  const size_t place = index / shape->group * span_of(shape) + places[shape->layout];
  return (kGuard + place) * shape->element.width;
}

// Frees `*type`, and puts `wrapper` in its place.
static void replace_type(MPI_Datatype* type, const MPI_Datatype* wrapper) {
  MPI_Type_free(type);
  *type = *wrapper;
}

static MPI_Datatype make_type(const struct Shape* shape, const void* first) {
  const MPI_Datatype element = shape->element.type;
  const MPI_Aint width = shape->element.width;
  const int group = shape->group;
  MPI_Datatype type;
  MPI_Datatype outer;
  MPI_Aint lower_bound = 0;
  if (shape->layout == kContiguous) {
    MPI_Type_contiguous(group, element, &type);
  } else if (shape->layout == kStrided) {
    MPI_Type_vector(group, 1, 2, element, &type);
  } else if (shape->layout == kBackwards) {
    MPI_Type_create_hvector(group, 1, -width, element, &type);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){width * (group - 1)}, type, &outer);
    replace_type(&type, &outer);
  } else {
    MPI_Type_vector(group / 2, 2, 3, element, &type);
    MPI_Type_create_struct(2, (int[]){1, group % 2}, (MPI_Aint[]){0, 3 * width * (group / 2)},
                           (MPI_Datatype[]){type, element}, &outer);
    replace_type(&type, &outer);
  }
  if (shape->from_bottom) {
    MPI_Get_address(first, &lower_bound);
    MPI_Type_create_hindexed(1, (int[]){1}, &lower_bound, type, &outer);
    replace_type(&type, &outer);
  }
  MPI_Type_create_resized(type, lower_bound, span_of(shape) * width, &outer);
  replace_type(&type, &outer);
  MPI_Type_commit(&type);
  return type;
}

static const char* describe(const struct Buffer* buffer) {
  static const char* const layouts[kLayouts] = {"predefined", "contiguous", "strided", "backwards",
                                                "pairs"};
  static char text[128];
  const struct Shape* shape = &buffer->shape;
  snprintf(text, sizeof text, "%d elements of %d bytes, %s in groups of %d%s", buffer->elements,
           shape->element.width, layouts[shape->layout], shape->group,
           shape->from_bottom ? ", from MPI_BOTTOM" : "");
  return text;
}

static struct Buffer* new_buffer(struct Shape shape, int elements) {
  struct Buffer* buffer = malloc(sizeof *buffer);
  const int count = elements / shape.group;
  *buffer = (struct Buffer){.count = count, .shape = shape, .elements = elements};
  buffer->bytes = (2L * kGuard + count * span_of(&shape)) * shape.element.width;
  buffer->is_from_mpi = draw_own(8) == 0;
  buffer->step = step_number;
  if (buffer->is_from_mpi) MPI_Alloc_mem((MPI_Aint)buffer->bytes, MPI_INFO_NULL, &buffer->memory);
  if (!buffer->is_from_mpi) buffer->memory = malloc(buffer->bytes);
  buffer->expected = malloc(buffer->bytes);
  memset(buffer->memory, kBlank, buffer->bytes);
  memset(buffer->expected, kBlank, buffer->bytes);
  void* first = buffer->memory + (size_t)kGuard * shape.element.width;
  buffer->start = shape.from_bottom ? MPI_BOTTOM : first;
  buffer->type = shape.layout == kPredefined ? shape.element.type : make_type(&shape, first);
  if (is_logging) fprintf(stderr, "%s: a buffer of %s\n", position, describe(buffer));
  return buffer;
}

static struct Buffer* draw_own_buffer(struct Element element, int elements) {
  return new_buffer(draw_own_shape(element, elements), elements);
}

// MPI allows this as soon as the call that uses the datatype has returned.
static void free_type_of(struct Buffer* buffer) {
  const int has_own_type = buffer->shape.layout != kPredefined && buffer->type != MPI_DATATYPE_NULL;
  if (has_own_type) MPI_Type_free(&buffer->type);
}

static void store(unsigned char* place, int width, uint64_t value) {
  if (width == 1) *place = (uint8_t)value;
  if (width == 4) *(uint32_t*)place = (uint32_t)value;
  if (width == 8) *(uint64_t*)place = value;
}

static uint64_t load(const unsigned char* place, int width) {
  return width == 1 ? *place : width == 4 ? *(const uint32_t*)place : *(const uint64_t*)place;
}

// The element must have that value in the end.
static void expect_value(struct Buffer* buffer, int index, uint64_t value) {
  store(buffer->expected + offset_of(buffer, index), buffer->shape.element.width, value);
}

// The element has that value now, and must keep it unless expect_value follows.
static void put_value(struct Buffer* buffer, int index, uint64_t value) {
  const size_t offset = offset_of(buffer, index);
  store(buffer->memory + offset, buffer->shape.element.width, value);
  store(buffer->expected + offset, buffer->shape.element.width, value);
}

// The same for `elements` from `first` on, with the values that `key` stands for.

static void expect_values(struct Buffer* buffer, int first, int elements, uint64_t key) {
  for (int i = 0; i < elements; ++i) expect_value(buffer, first + i, mix(key, i));
}

static void put_values(struct Buffer* buffer, int first, int elements, uint64_t key) {
  for (int i = 0; i < elements; ++i) put_value(buffer, first + i, mix(key, i));
}

static void compare_with_expected(const struct Buffer* buffer) {
  if (memcmp(buffer->memory, buffer->expected, buffer->bytes) == 0) return;
  long byte = 0;
  char text[256];
  while (buffer->memory[byte] == buffer->expected[byte]) ++byte;
  snprintf(text, sizeof text, "byte %ld is %#x%s, not %#x, in the buffer from step %d: %s",
           byte - (long)kGuard * buffer->shape.element.width, buffer->memory[byte],
           buffer->memory[byte] == kBlank ? " (unwritten)" : "", buffer->expected[byte],
           buffer->step, describe(buffer));
  fail(__FILE__, __LINE__, text);
}

// Null is allowed. A transfer that still reads the buffer afterwards delivers wrong data.
static void check_and_free(struct Buffer* buffer) {
  if (buffer == NULL) return;
  const int width = buffer->shape.element.width;
  const uint64_t blank = load(buffer->expected, width);
  compare_with_expected(buffer);
  for (size_t offset = 0; offset < buffer->bytes; offset += width) {
    const uint64_t value = load(buffer->memory + offset, width);
    if (value != blank) digest += mix(value, 0);
  }
  explicit_bzero(buffer->memory, buffer->bytes);
  free_type_of(buffer);
  if (buffer->is_from_mpi) MPI_Free_mem(buffer->memory);
  if (!buffer->is_from_mpi) free(buffer->memory);
  free(buffer->expected);
  free(buffer);
}

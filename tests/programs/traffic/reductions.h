// The collectives that reduce, with predefined operations and the program's own. All results are
// exact, whatever the order in which an MPI combines them.
#pragma once

#include "collectives.h"

enum Operation { kSum, kProduct, kMaximum, kXor, kDoubleSum, kMaxLoc, kOwnSum, kOwnComposition };
enum { kOperations = kOwnComposition + 1 };

union Value {
  uint64_t bits;
  double real;
  int pair[2];
  uint32_t line[2];  // The function x -> line[0] * x + line[1].
};

struct Reduction {
  struct Collective* call;
  enum Operation operation;
  struct Shape shape;
  MPI_Op op;
};

static uint64_t combine(enum Operation operation, uint64_t left_bits, uint64_t right_bits) {
  const union Value left = {left_bits};
  const union Value right = {right_bits};
  switch (operation) {
    case kProduct: return left.bits * right.bits;
    case kMaximum: return left.bits > right.bits ? left.bits : right.bits;
    case kXor: return left.bits ^ right.bits;
    case kDoubleSum: return (union Value){.real = left.real + right.real}.bits;
    case kMaxLoc: return right.pair[0] > left.pair[0] ? right.bits : left.bits;
    case kOwnComposition:  // It does not commute.
      return (union Value){
          .line = {left.line[0] * right.line[0], left.line[0] * right.line[1] + left.line[1]}}
          .bits;
    default: return left.bits + right.bits;
  }
}

static void own_sum(void* left, void* right, int* count, MPI_Datatype* type) {
  for (int i = 0; i < *count; ++i) ((uint64_t*)right)[i] += ((const uint64_t*)left)[i];
}

// For a datatype that takes every other word.
static void own_composition(void* left, void* right, int* count, MPI_Datatype* type) {
  for (long i = 0; i < 2L * *count; i += 2) {
    ((uint64_t*)right)[i] = combine(kOwnComposition, ((uint64_t*)left)[i], ((uint64_t*)right)[i]);
  }
}

static struct Reduction draw_reduction(struct Collective* call) {
  const MPI_Op predefined[kOperations] = {MPI_SUM,  MPI_PROD, MPI_MAX,
                                          MPI_BXOR, MPI_SUM,  MPI_MAXLOC};
  enum Operation operation = draw(kOperations);
  if (operation == kOwnComposition && !host_can(kNoncommutativeReduce)) operation = kOwnSum;
  struct Element element = call->element;
  if (operation == kDoubleSum) element = (struct Element){MPI_DOUBLE, 8};
  if (operation == kMaxLoc) element = (struct Element){MPI_2INT, 8};
  const int avoids_bytes = operation == kSum && element.width == 1 && !host_can(kSumOfBytes);
  if (operation >= kOwnSum || avoids_bytes) element = (struct Element){MPI_UINT64_T, 8};
  struct Reduction reduction = {call, operation, plain_shape(element), predefined[operation]};
  if (operation == kOwnSum) MPI_Op_create(own_sum, 1, &reduction.op);
  if (operation == kOwnComposition) {
    reduction.shape.layout = kStrided;
    MPI_Op_create(own_composition, 0, &reduction.op);
  }
  return reduction;
}

static uint64_t operand(const struct Reduction* reduction, int member, int index) {
  const uint64_t bits = mix(mix(reduction->call->key, member), index);
  switch (reduction->operation) {
    case kMaximum:
      return bits >> (64 - 8 * reduction->shape.element.width + !host_can(kUnsignedMaximum));
    case kDoubleSum: return (union Value){.real = (double)(bits % 1000)}.bits;
    case kMaxLoc: return (union Value){.pair = {(int)(bits % 4), member}}.bits;
    default: return bits;
  }
}

// What the result of a call holds: `count` elements from `first` on, reduced over some members.
struct Result {
  int first, count;
  int first_member, end_member;
};

// Each member gives `elements`. Null for `result` if this one gets none.
static void prepare_reduction(const struct Reduction* reduction, int elements,
                              const struct Result* result) {
  struct Collective* call = reduction->call;
  const int in_place = call->in_place && result != NULL;
  struct Buffer* out = call->operation->buffers[0] = new_buffer(reduction->shape, elements);
  for (int i = 0; i < elements; ++i) put_value(out, i, operand(reduction, call->own, i));
  call->out.start = in_place ? MPI_IN_PLACE : out->start;
  call->out.type = out->type;
  if (result == NULL) return;
  struct Buffer* in = call->in.buffer =
      in_place ? out : new_buffer(reduction->shape, result->count);
  if (!in_place) call->operation->buffers[1] = in;
  call->in.start = in->start;
  for (int i = 0; i < result->count && result->first_member < result->end_member; ++i) {
    uint64_t value = operand(reduction, result->first_member, result->first + i);
    for (int member = result->first_member + 1; member < result->end_member; ++member) {
      value = combine(reduction->operation, value, operand(reduction, member, result->first + i));
    }
    expect_value(in, i, value);
  }
  call->defined_elements = result->first_member < result->end_member ? result->count : 0;
}

// MPI leaves the rest of the result's buffer undefined.
static void forgive_undefined(void* scratch) {
  const struct Collective* call = scratch;
  struct Buffer* in = call->in.buffer;
  for (int i = call->defined_elements; in != NULL && i < in->elements; ++i) put_value(in, i, 0);
}

static void reduce(const struct Reduction* reduction) {
  struct Collective* call = reduction->call;
  if (call->root != 0 && !host_can(kReduceInPlace)) call->in_place = 0;
  const struct Result all = {0, call->elements, 0, call->size};
  prepare_reduction(reduction, call->elements, call->own == call->root ? &all : NULL);
  COLLECTIVE(call, MPI_Reduce, MPI_Ireduce, call->out.start, call->in.start, call->elements,
             call->out.type, reduction->op, call->root);
}

// On an intercommunicator, each group gets the other's result.
static void allreduce(const struct Reduction* reduction) {
  struct Collective* call = reduction->call;
  struct Result result = {0, call->elements, 0, call->size};
  if (is_inter(call->comm)) {
    const int boundary = call->comm->first_group;
    *(call->own < boundary ? &result.first_member : &result.end_member) = boundary;
    call->in_place = 0;
  }
  prepare_reduction(reduction, call->elements, &result);
  COLLECTIVE(call, MPI_Allreduce, MPI_Iallreduce, call->out.start, call->in.start, call->elements,
             call->out.type, reduction->op);
}

static void scan(const struct Reduction* reduction) {
  struct Collective* call = reduction->call;
  const int is_inclusive = one_in(2);
  prepare_reduction(reduction, call->elements,
                    &(struct Result){0, call->elements, 0, call->own + is_inclusive});
  if (is_inclusive) {
    COLLECTIVE(call, MPI_Scan, MPI_Iscan, call->out.start, call->in.start, call->elements,
               call->out.type, reduction->op);
  } else {
    COLLECTIVE(call, MPI_Exscan, MPI_Iexscan, call->out.start, call->in.start, call->elements,
               call->out.type, reduction->op);
  }
}

static void reduce_scatter(const struct Reduction* reduction) {
  struct Collective* call = reduction->call;
  struct Result result = {0, 0, 0, call->size};
  int elements = 0;
  for (int member = 0; member < call->size; ++member) {
    call->in.counts[member] = elements_between(call, member, kEveryone);
    if (member == call->own) result.first = elements;
    elements += call->in.counts[member];
  }
  result.count = call->in.counts[call->own];
  prepare_reduction(reduction, elements, &result);
  if (call->varies) {
    COLLECTIVE(call, MPI_Reduce_scatter, MPI_Ireduce_scatter, call->out.start, call->in.start,
               call->in.counts, call->out.type, reduction->op);
  } else {
    COLLECTIVE(call, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, call->out.start,
               call->in.start, call->elements, call->out.type, reduction->op);
  }
}

// A step.
static void reduction(void) {
  static void (*const kinds[])(const struct Reduction*) = {allreduce, allreduce, reduce,
                                                           reduce,    scan,      reduce_scatter};
  struct Collective* call = draw_collective(draw_comm());
  if (call == NULL) return;
  struct Reduction drawn = draw_reduction(call);
  void (*kind)(const struct Reduction*) = kinds[draw(LENGTH(kinds))];
  const int has_gaps = drawn.shape.layout == kStrided;
  if (kind == reduce_scatter && has_gaps && !host_can(kGappedReduceScatter)) kind = allreduce;
  (is_inter(call->comm) ? allreduce : kind)(&drawn);
  if (drawn.operation >= kOwnSum) MPI_Op_free(&drawn.op);
  call->operation->finish = forgive_undefined;
  leave_pending(call->operation);
}

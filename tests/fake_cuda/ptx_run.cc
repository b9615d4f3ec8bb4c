#include <cuda.h>

#include <bit>

#include "tests/fake_cuda/memory.h"
#include "tests/fake_cuda/ptx.h"

namespace fake_cuda::ptx {
namespace {

static_assert(std::endian::native == std::endian::little, "narrow loads and stores assume it");

// The low bits of a value, extended as the type says.
uint64_t as(Type type, uint64_t value) {
  const int unused = 64 - type.bits;
  return type.is_signed ? static_cast<int64_t>(value << unused) >> unused
                        : value << unused >> unused;
}

bool less(Type type, uint64_t a, uint64_t b) {
  return type.is_signed ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
}

// PTX leaves a division by zero unspecified, but it does not trap.
uint64_t quotient(Type type, uint64_t a, uint64_t b) {
  if (b == 0) return UINT64_MAX;
  if (!type.is_signed) return a / b;
  return b == UINT64_MAX ? -a : static_cast<int64_t>(a) / static_cast<int64_t>(b);
}

uint64_t shift_right(Type type, uint64_t value, uint32_t count) {
  if (type.is_signed) return static_cast<int64_t>(value) >> std::min(count, 63U);
  return count < 64 ? value >> count : 0;
}

template <class Real, class Bits>
uint64_t compute_real(Op op, Bits a_bits, Bits b_bits) {
  const auto a = std::bit_cast<Real>(a_bits);
  const auto b = std::bit_cast<Real>(b_bits);
  return op == Op::kLess ? a < b : std::bit_cast<Bits>(op == Op::kAdd ? a + b : a * b);
}

class Machine {
 public:
  Machine(const Kernel& kernel, std::span<const char> arguments)
      : kernel_(kernel), arguments_(arguments), recent_(kernel.code.size()) {}

  CUresult run_thread(const std::array<Dimensions, kSpecialRegisters.size()>& specials) {
    slots_ = kernel_.slots;
    for (size_t i = 0; i < 3 * specials.size(); ++i) slots_[1 + i] = specials[i / 3][i % 3];
    for (size_t next = 0;;) {
      const size_t index = next++;
      const Instruction& it = kernel_.code[index];
      if ((slots_[it.guard] & 1) != it.guard_value) continue;
      switch (it.op) {
        case Op::kReturn: return CUDA_SUCCESS;
        case Op::kBranch: next = it.result; break;
        case Op::kLoadParameter: load(it, &arguments_[slots_[it.a]]); break;
        case Op::kLoad:
        case Op::kStore: FAKE_CUDA_TRY(access(it, recent_[index])); break;
        default: slots_[it.result] = as(it.out, compute(it));
      }
    }
  }

 private:
  uint64_t compute(const Instruction& it) const {
    const uint64_t a = as(it.in, slots_[it.a]);
    const uint64_t b = as(it.in, slots_[it.b]);
    if (it.in.is_real && it.op != Op::kMove && it.op != Op::kSelect) {
      return it.in.bits == 32 ? compute_real<float, uint32_t>(it.op, a, b)
                              : compute_real<double, uint64_t>(it.op, a, b);
    }
    const auto shift = static_cast<uint32_t>(slots_[it.b]);
    switch (it.op) {
      case Op::kAdd: return a + b;
      case Op::kSubtract: return a - b;
      case Op::kMultiply: return a * b;
      case Op::kMultiplyAdd: return a * b + slots_[it.c];
      case Op::kDivide: return quotient(it.in, a, b);
      case Op::kRemainder: return a - quotient(it.in, a, b) * b;
      case Op::kMinimum: return less(it.in, a, b) ? a : b;
      case Op::kMaximum: return less(it.in, a, b) ? b : a;
      case Op::kShiftLeft: return shift < 64 ? a << shift : 0;
      case Op::kShiftRight: return shift_right(it.in, a, shift);
      case Op::kAnd: return a & b;
      case Op::kOr: return a | b;
      case Op::kXor: return a ^ b;
      case Op::kEqual: return a == b;
      case Op::kNotEqual: return a != b;
      case Op::kLess: return less(it.in, a, b);
      case Op::kLessOrEqual: return !less(it.in, b, a);
      case Op::kSelect: return slots_[it.c] & 1 ? a : b;
      default: return a;
    }
  }

  void load(const Instruction& it, const char* bytes) {
    uint64_t value = 0;
    std::memcpy(&value, bytes, it.out.bits / 8);
    slots_[it.result] = as(it.out, value);
  }

  CUresult access(const Instruction& it, const Allocation*& memory) {
    const CUdeviceptr address = slots_[it.a] + slots_[it.b];
    const size_t size = it.out.bits / 8;
    const auto needed =
        it.op == Op::kLoad ? CU_MEM_ACCESS_FLAGS_PROT_READ : CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    if ((address & (size - 1)) != 0) return CUDA_ERROR_MISALIGNED_ADDRESS;
    if (memory == nullptr || !memory->holds(address)) memory = find_even_if_freed(address);
    if (memory == nullptr || !memory->holds(address, size) || (memory->access & needed) != needed) {
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    if (it.op == Op::kLoad) {
      load(it, memory->bytes_at(address));
    } else {
      std::memcpy(memory->bytes_at(address), &slots_[it.c], size);
    }
    return CUDA_SUCCESS;
  }

  const Kernel& kernel_;
  std::span<const char> arguments_;
  std::vector<const Allocation*> recent_;  // What each instruction last touched.
  std::vector<uint64_t> slots_;
};

uint64_t volume(Dimensions size) { return uint64_t{size[0]} * size[1] * size[2]; }

Dimensions coordinates(uint64_t index, Dimensions size) {
  return {static_cast<unsigned>(index % size[0]), static_cast<unsigned>(index / size[0] % size[1]),
          static_cast<unsigned>(index / size[0] / size[1])};
}

}  // namespace

CUresult run(const Kernel& kernel, Dimensions grid, Dimensions block,
             std::span<const char> arguments) {
  Machine machine(kernel, arguments);
  for (uint64_t group = 0; group < volume(grid); ++group) {
    const Dimensions place = coordinates(group, grid);
    for (uint64_t thread = 0; thread < volume(block); ++thread) {
      FAKE_CUDA_TRY(machine.run_thread({coordinates(thread, block), block, place, grid}));
    }
  }
  return CUDA_SUCCESS;
}

}  // namespace fake_cuda::ptx

// A reader and interpreter of a small part of PTX: integer arithmetic, sums and products of floats,
// comparisons, branches, and loads and stores of parameters and global memory. There are no
// barriers or calls.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fake_cuda::ptx {

enum class Op : uint8_t {
  kMove,
  kAdd,
  kSubtract,
  kMultiply,
  kMultiplyAdd,
  kDivide,
  kRemainder,
  kMinimum,
  kMaximum,
  kShiftLeft,
  kShiftRight,
  kAnd,
  kOr,
  kXor,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kSelect,
  kLoadParameter,
  kLoad,
  kStore,
  kBranch,
  kReturn,
};

struct Type {
  uint8_t bits = 64;
  bool is_signed = false;
  bool is_real = false;
};

// Every operand is the index of a slot: registers and constants alike live in slots.
struct Instruction {
  Op op = Op::kReturn;
  Type in, out;
  bool guard_value = false;  // It runs if its guard, as a truth value, equals this.
  uint32_t guard = 0, result = 0, a = 0, b = 0, c = 0;
};

// Slot 0 holds zero. These follow it, each as x, y and z.
constexpr std::array<std::string_view, 4> kSpecialRegisters = {"%tid", "%ntid", "%ctaid",
                                                               "%nctaid"};

struct Parameter {
  size_t offset;
  size_t size;
};

struct Kernel {
  std::vector<Parameter> parameters;
  size_t parameter_bytes = 0;
  std::vector<uint64_t> slots;                   // As each thread finds them.
  std::map<std::string, uint32_t> global_slots;  // The loader puts each global's address there.
  std::vector<Instruction> code;
};

struct Program {
  std::map<std::string, size_t> global_sizes;
  std::map<std::string, Kernel> kernels;
};

// Nothing if the text is wrong, or uses more of PTX than the interpreter has.
std::optional<Program> parse(std::string_view text);

using Dimensions = std::array<unsigned, 3>;

// Runs the threads one after another, and stops at the first bad access.
CUresult run(const Kernel& kernel, Dimensions grid, Dimensions block,
             std::span<const char> arguments);

}  // namespace fake_cuda::ptx

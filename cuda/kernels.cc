#include "cuda/kernels.h"

#include <algorithm>

namespace pinion::cuda {
namespace {

std::string text_of_copies(Arithmetic) {
  return
#include "cuda/copy_runs.inc"
      ;
}

// The statements for a = a op b. They round, and choose between two values, as reduction.cc does.
std::string operation_of(Operator operation, bool is_real, const std::string& type,
                         const std::string& bits) {
  const auto binary = [](const std::string& mnemonic) { return mnemonic + " %a, %a, %b;"; };
  const auto choice = [&](const char* test) {
    return test + type + " %yes, %a, %b; selp" + bits + " %a, %a, %b, %yes;";
  };
  const auto logical = [&](const char* mnemonic) {
    return "setp.ne" + type + " %yes, %a, 0; setp.ne" + type + " %also, %b, 0; " + mnemonic +
           ".pred %yes, %yes, %also; selp" + bits + " %a, 1, 0, %yes;";
  };
  switch (operation) {
    case Operator::kMax: return choice("setp.gt");
    case Operator::kMin: return choice("setp.lt");
    case Operator::kSum: return binary((is_real ? "add.rn" : "add") + type);
    case Operator::kProduct: return binary((is_real ? "mul.rn" : "mul.lo") + type);
    case Operator::kLogicalAnd: return logical("and");
    case Operator::kLogicalOr: return logical("or");
    case Operator::kLogicalXor: return logical("xor");
    case Operator::kBitwiseAnd: return binary("and" + bits);
    case Operator::kBitwiseOr: return binary("or" + bits);
    case Operator::kBitwiseXor: break;
  }
  return binary("xor" + bits);
}

std::string text_of_reduction(Arithmetic arithmetic) {
  const auto [operation, kind, width] = arithmetic;
  const bool is_real = kind == NumberKind::kReal;
  const char* letter = is_real ? ".f" : kind == NumberKind::kUnsigned ? ".u" : ".s";
  const char* register_bits = width == sizeof(uint64_t) ? "64" : "32";
  const std::string bits = std::string(".b") + register_bits;
  const std::pair<std::string_view, std::string> blanks[] = {
      {"<bits>", bits},
      {"<number>", letter + std::to_string(8 * width)},
      {"<width>", std::to_string(width)},
      {"<operation>", operation_of(operation, is_real, std::string(letter) + register_bits, bits)}};
  std::string text =
#include "cuda/combine.inc"
      ;
  for (const auto& [blank, value] : blanks) {
    for (size_t at = 0; (at = text.find(blank, at)) != std::string::npos;)
      text.replace(at, blank.size(), value);
  }
  return text;
}

}  // namespace

KernelSource KernelSource::for_copies() { return {"copy_runs", 0, text_of_copies, {}}; }

KernelSource KernelSource::for_reduction(Arithmetic arithmetic) {
  const auto [operation, kind, width] = arithmetic;
  const int key =
      static_cast<int>(width) << 16 | static_cast<int>(kind) << 8 | static_cast<int>(operation);
  return {"combine", key, text_of_reduction, arithmetic};
}

}  // namespace pinion::cuda

#include <cuda.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "tests/fake_cuda/ptx.h"

namespace fake_cuda::ptx {
namespace {

constexpr uint64_t kUnset = 0xdeadbeefdeadbeef;  // What a register holds before it is written.

bool in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '.' || c == '%' ||
         c == '$';
}

// Words and single signs, without comments.
std::vector<std::string> tokens_of(std::string_view text) {
  std::vector<std::string> tokens;
  while (!text.empty()) {
    size_t size = 1;
    if (text.starts_with("//")) {
      size = std::min(text.find('\n'), text.size());
    } else if (text.starts_with("/*") && text.find("*/", 2) != text.npos) {
      size = text.find("*/", 2) + 2;
    } else if (!std::isspace(static_cast<unsigned char>(text[0]))) {
      while (in_word(text[0]) && size < text.size() && in_word(text[size])) ++size;
      tokens.emplace_back(text.substr(0, size));
    }
    text.remove_prefix(size);
  }
  return tokens;
}

// Removes a leading part such as ".lo" from a mnemonic.
bool strip(std::string_view& mnemonic, std::string_view part) {
  const bool found = mnemonic.starts_with(part) &&
                     (mnemonic.size() == part.size() || mnemonic[part.size()] == '.');
  if (found) mnemonic.remove_prefix(part.size());
  return found;
}

constexpr std::pair<std::string_view, Op> kBinary[] = {
    {"add.rn", Op::kAdd},    {"mul.rn", Op::kMultiply}, {"add", Op::kAdd},
    {"sub", Op::kSubtract},  {"mul.lo", Op::kMultiply}, {"div", Op::kDivide},
    {"rem", Op::kRemainder}, {"min", Op::kMinimum},     {"max", Op::kMaximum},
    {"and", Op::kAnd},       {"or", Op::kOr},           {"xor", Op::kXor}};

struct Comparison {
  std::string_view name;
  Op op;
  bool swapped;
};

constexpr Comparison kComparisons[] = {
    {"setp.eq", Op::kEqual, false}, {"setp.ne", Op::kNotEqual, false},
    {"setp.lt", Op::kLess, false},  {"setp.le", Op::kLessOrEqual, false},
    {"setp.gt", Op::kLess, true},   {"setp.ge", Op::kLessOrEqual, true}};

constexpr Type kPredicate{1, false};

// After the first mistake every function returns something harmless, and every loop ends.
class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokens_of(text)) {}

  std::optional<Program> read_program() {
    expect(".version");
    take();
    expect(".target");
    take();
    expect(".address_size");
    expect("64");
    while (good_ && position_ < tokens_.size()) {
      accept(".visible");
      if (accept(".global")) {
        read_global();
      } else {
        expect(".entry");
        read_kernel();
      }
    }
    if (!good_) return std::nullopt;
    return std::move(program_);
  }

 private:
  struct Register {
    uint32_t slot;
    int bits;
  };

  void require(bool condition) { good_ = good_ && condition; }
  std::string peek() const { return position_ < tokens_.size() ? tokens_[position_] : ""; }
  void expect(std::string_view token) { require(accept(token)); }

  bool accept(std::string_view token) {
    const bool found = good_ && peek() == token;
    position_ += found;
    return found;
  }

  std::string take() {
    require(position_ < tokens_.size());
    return good_ ? tokens_[position_++] : "";
  }

  uint64_t number() {
    const bool negative = accept("-");
    const std::string token = take();
    const bool hexadecimal = token.starts_with("0x");
    const char* end = token.data() + token.size();
    uint64_t value = 0;
    const auto read =
        std::from_chars(token.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
    require(read.ec == std::errc() && read.ptr == end);
    return negative ? -value : value;
  }

  Type type_of(std::string_view name) {
    if (name == ".pred") return kPredicate;
    if (name == ".f32") return {32, false, true};
    if (name == ".f64") return {64, false, true};
    for (const uint8_t bits : {8, 16, 32, 64}) {
      for (const std::string kind : {".u", ".s", ".b"}) {
        if (name == kind + std::to_string(bits)) return {bits, kind == ".s"};
      }
    }
    require(false);
    return {};
  }

  void read_global() {
    if (accept(".align")) number();
    size_t size = type_of(take()).bits / 8;
    const std::string name = take();
    if (accept("[")) {
      size *= number();
      expect("]");
    }
    expect(";");
    require(size > 0 && program_.global_sizes.emplace(name, size).second);
  }

  void read_kernel() {
    const std::string name = take();
    kernel_ = {};
    kernel_.slots = {0};
    registers_.clear();
    parameters_.clear();
    labels_.clear();
    branches_.clear();
    for (const std::string_view special : kSpecialRegisters) {
      for (const char* axis : {".x", ".y", ".z"}) declare(std::string(special) + axis, 32);
    }
    if (accept("(") && !accept(")")) {
      do read_parameter();
      while (accept(","));
      expect(")");
    }
    expect("{");
    while (good_ && !accept("}")) read_statement();
    kernel_.code.emplace_back();
    for (const auto& [index, label] : branches_) {
      require(labels_.contains(label));
      kernel_.code[index].result = labels_[label];
    }
    require(program_.kernels.emplace(name, std::move(kernel_)).second);
  }

  void read_parameter() {
    expect(".param");
    const size_t size = (type_of(take()).bits + 7) / 8;
    const size_t offset = (kernel_.parameter_bytes + size - 1) / size * size;
    parameters_[take()] = kernel_.parameters.emplace_back(Parameter{offset, size});
    kernel_.parameter_bytes = offset + size;
  }

  uint32_t slot_with(uint64_t value) {
    kernel_.slots.push_back(value);
    return kernel_.slots.size() - 1;
  }

  void declare(const std::string& name, int bits) {
    require(registers_.emplace(name, Register{slot_with(kUnset), bits}).second);
  }

  void read_registers() {
    const int bits = type_of(take()).bits;
    do {
      const std::string name = take();
      if (!accept("<")) {
        declare(name, bits);
        continue;
      }
      const uint64_t count = number();
      require(count <= UINT16_MAX);
      for (uint64_t i = 0; good_ && i < count; ++i) declare(name + std::to_string(i), bits);
      expect(">");
    } while (accept(","));
  }

  void read_statement() {
    if (position_ + 1 < tokens_.size() && tokens_[position_ + 1] == ":") {
      require(labels_.emplace(take(), kernel_.code.size()).second);
      take();
      return;
    }
    if (accept(".reg")) {
      read_registers();
    } else {
      Instruction it;
      if (accept("@")) {
        it.guard_value = !accept("!");
        it.guard = named_register(kPredicate);
      }
      read_instruction(it, take());
      kernel_.code.push_back(it);
    }
    expect(";");
  }

  // Loads, stores and conversions may use a register that is wider than their type.
  uint32_t named_register(Type type, bool may_be_wider = false) {
    const Register found = registers_[take()];
    require(found.bits == type.bits || (may_be_wider && found.bits > type.bits));
    return found.slot;
  }

  uint32_t value(Type type, bool may_be_wider = false) {
    if (registers_.contains(peek())) return named_register(type, may_be_wider);
    if (!program_.global_sizes.contains(peek())) return slot_with(number());
    return kernel_.global_slots.emplace(take(), slot_with(0)).first->second;
  }

  uint32_t next_value(Type type, bool may_be_wider = false) {
    expect(",");
    return value(type, may_be_wider);
  }

  void read_address(Instruction& it) {
    expect("[");
    it.a = value({});
    if (accept("+")) it.b = slot_with(number());
    expect("]");
  }

  // A result and two sources.
  void read_binary(Instruction& it, Op op, Type out, Type in, Type second) {
    it.op = op;
    it.in = in;
    it.out = out;
    it.result = named_register(out);
    it.a = next_value(in);
    it.b = next_value(second);
  }

  void read_load(Instruction& it, std::string_view rest) {
    const bool parameter = strip(rest, ".param");
    if (!parameter && strip(rest, ".global")) strip(rest, ".nc");
    it.op = parameter ? Op::kLoadParameter : Op::kLoad;
    it.out = type_of(rest);
    it.result = named_register(it.out, true);
    require(it.out.bits >= 8);
    expect(",");
    if (!parameter) return read_address(it);
    expect("[");
    const Parameter found = parameters_[take()];
    require(found.size * 8 >= it.out.bits);
    it.a = slot_with(found.offset);
    expect("]");
  }

  void read_move(Instruction& it, Type out, Type in, bool converts) {
    it.op = Op::kMove;
    it.in = in;
    it.out = out;
    it.result = named_register(out, converts);
    it.a = next_value(in, converts);
  }

  bool read_arithmetic(Instruction& it, std::string_view rest) {
    for (const auto& [name, op] : kBinary) {
      if (!strip(rest, name)) continue;
      read_binary(it, op, type_of(rest), type_of(rest), type_of(rest));
      require(it.in.is_real == name.ends_with(".rn"));
      return true;
    }
    for (const auto& [name, op, swapped] : kComparisons) {
      if (!strip(rest, name)) continue;
      read_binary(it, op, kPredicate, type_of(rest), type_of(rest));
      require(!it.in.is_real || op == Op::kLess);
      if (swapped) std::swap(it.a, it.b);
      return true;
    }
    if (const bool left = strip(rest, "shl"); left || strip(rest, "shr")) {
      read_binary(it, left ? Op::kShiftLeft : Op::kShiftRight, type_of(rest), type_of(rest), {32});
    } else if (strip(rest, "mul.wide")) {
      const Type in = type_of(rest);
      read_binary(it, Op::kMultiply, {static_cast<uint8_t>(in.bits * 2), in.is_signed}, in, in);
    } else if (const bool select = strip(rest, "selp"); select || strip(rest, "mad.lo")) {
      const Type type = type_of(rest);
      read_binary(it, select ? Op::kSelect : Op::kMultiplyAdd, type, type, type);
      it.c = next_value(select ? kPredicate : type);
    } else {
      return false;
    }
    return true;
  }

  void read_instruction(Instruction& it, std::string_view rest) {
    if (rest == "ret" || rest == "exit") {
      it.op = Op::kReturn;
    } else if (rest == "bra" || rest == "bra.uni") {
      it.op = Op::kBranch;
      branches_[kernel_.code.size()] = take();
    } else if (strip(rest, "ld")) {
      read_load(it, rest);
    } else if (strip(rest, "st")) {
      strip(rest, ".global");
      it.op = Op::kStore;
      it.out = type_of(rest);
      require(it.out.bits >= 8);
      read_address(it);
      it.c = next_value(it.out, true);
    } else if (strip(rest, "mov") || strip(rest, "cvta.to.global") || strip(rest, "cvta.global")) {
      read_move(it, type_of(rest), type_of(rest), false);
    } else if (strip(rest, "cvt") && !rest.empty()) {
      const size_t second = rest.rfind('.');
      read_move(it, type_of(rest.substr(0, second)), type_of(rest.substr(second)), true);
    } else {
      require(read_arithmetic(it, rest));
    }
  }

  std::vector<std::string> tokens_;
  size_t position_ = 0;
  bool good_ = true;
  Program program_;
  Kernel kernel_;
  std::map<std::string, Register> registers_;
  std::map<std::string, Parameter> parameters_;
  std::map<std::string, size_t> labels_;
  std::map<size_t, std::string> branches_;
};

}  // namespace

std::optional<Program> parse(std::string_view text) { return Parser(text).read_program(); }

}  // namespace fake_cuda::ptx

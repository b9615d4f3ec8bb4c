// A type signature: the basic types in a message, in their order, whatever their places in memory.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pinion::check {

// Types of one kind and size count as the same, such as MPI_INT, MPI_INT32_T and MPI_INTEGER.
struct BasicType {
  enum Kind : uint8_t { kCharacter = 1, kSigned, kUnsigned, kReal, kLogical };

  bool operator==(const BasicType&) const = default;
  std::string describe() const;

  Kind kind;
  uint8_t size;
};

// Stands for the signature of one message.
struct Fingerprint {
  bool is_known() const { return first.size != 0; }
  bool agrees_with(const Fingerprint& other) const {
    return !is_known() || !other.is_known() || hash == other.hash;
  }
  std::string describe() const;

  uint64_t hash = 0;
  BasicType first{};
  bool is_mixed = false;
  std::array<uint8_t, 5> unused{};  // So that no undefined padding is sent.
};

// That of any number of elements of one datatype.
class Signature {
 public:
  // Of a predefined type. Nothing for MPI_BYTE and MPI_PACKED, which match anything, and for a name
  // that is not known.
  static std::optional<Signature> of(std::string_view name, size_t size);

  // Builds a struct's. False if that gets too long to keep.
  bool append(const Signature& member, uint64_t bytes);

  Fingerprint of_first(uint64_t bytes) const;

 private:
  struct Run {
    BasicType type;
    uint64_t count;
  };

  void append(Run run);

  std::vector<Run> runs_;  // They repeat.
  uint64_t period_ = 0;    // In bytes.
};

}  // namespace pinion::check

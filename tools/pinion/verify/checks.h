// What the ranks do. Each function is collective.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tools/pinion/verify/world.h"

namespace pinion::verify {

using Bytes = std::vector<unsigned char>;

// One step of the check. Every message has contents of its own, so a stale page shows.
class Step {
 public:
  Step(const World& job, const char* name);

  // Starts a new message, and gives what this rank sends in it.
  Bytes next_message(size_t size);
  // What `sender` sends in the current one.
  Bytes message_of(int sender, size_t size) const;

  // A rank reports only its first fault of a step.
  void expect(bool is_right, const std::string& what);
  void expect_from(int sender, const void* received, size_t size, const std::string& what);
  void skip(const std::string& why) const;
  void conclude() const;

  const World& world;

 private:
  const char* const name_;
  uint64_t message_ = 0;
  bool has_failed_ = false;
};

void check_payloads(Step& step);
void check_datatypes(Step& step);
void check_collectives(Step& step);
void check_releases(Step& step);
void check_device(Step& step);

void time_patterns(const World& world);

}  // namespace pinion::verify

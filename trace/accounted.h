// Keeps the hooks on libibverbs from recording a call that is Pinion's own, or is recorded already.
#pragma once

namespace pinion::trace {

// While an Accounted exists, the hooks record none of its thread's calls.
class Accounted {
 public:
  Accounted() { depth = depth + 1; }
  Accounted(const Accounted&) = delete;
  Accounted& operator=(const Accounted&) = delete;
  ~Accounted() { depth = depth - 1; }

  static bool now() { return depth > 0; }

 private:
  static inline constinit thread_local volatile int depth = 0;
};

}  // namespace pinion::trace

// Static storage for an object that is made on demand and never destroyed at exit, since programs
// call MPI from their own destructors. Unlike a local static, using it costs no test.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>

namespace pinion {

template <class T>
class Immortal {
 public:
  // Makes the object; call it before any use. A later call destroys the object and makes a new one.
  void renew() {
    if (made_) std::destroy_at(operator->());
    new (room_.data()) T;
    made_ = true;
  }

  T* operator->() { return std::launder(reinterpret_cast<T*>(room_.data())); }

 private:
  alignas(T) std::array<std::byte, sizeof(T)> room_{};
  bool made_ = false;
};

}  // namespace pinion

// Registers large buffers with the adapters of both rails, so that each can read a half.
#pragma once

#include "transport/verbs/adapter.h"

namespace pinion::transport::verbs {

// Below this, a second registration and a second request cost more than they gain.
constexpr size_t kLeastStriped = 256 * kKiB;

class StripingRegistrar final : public cache::Registrar {
 public:
  // `second` is null without a second rail, and `first` if both rails are on one port.
  StripingRegistrar(Adapter& first, Adapter* second) : first_(first), second_(second) {}

  // If only the second adapter refuses, the buffer goes by the first rail.
  std::optional<cache::Registration> register_pages(Range pages, cache::Access access) override {
    auto made = first_.register_pages(pages, access);
    if (!made || second_ == nullptr || pages.size() < kLeastStriped) return made;
    const auto other = second_ == &first_ ? made : second_->register_pages(pages, access);
    if (other) made->second = {other->handle, other->local_key, other->remote_key};
    return made;
  }

  void deregister(const cache::Registration& registration) override {
    first_.deregister(registration);
    if (registration.second.handle && second_ != &first_) {
      second_->deregister({registration.second.handle});
    }
  }

 private:
  Adapter& first_;
  Adapter* const second_;
};

}  // namespace pinion::transport::verbs

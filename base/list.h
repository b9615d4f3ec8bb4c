// An intrusive doubly linked list: no allocation, and an element can leave from anywhere.
#pragma once

namespace pinion {

template <class T>
struct Link {
  T* previous = nullptr;
  T* next = nullptr;
};

template <class T, Link<T> T::*link>
class List {
 public:
  bool empty() const { return first_ == nullptr; }
  T* front() const { return first_; }

  T* pop_front() {
    T* item = first_;
    first_ = (item->*link).next;
    (first_ ? (first_->*link).previous : last_) = nullptr;
    return item;
  }

  void push_back(T& item) {
    item.*link = {last_, nullptr};
    (last_ ? (last_->*link).next : first_) = &item;
    last_ = &item;
  }

  void remove(T& item) {
    const Link<T> around = item.*link;
    (around.previous ? (around.previous->*link).next : first_) = around.next;
    (around.next ? (around.next->*link).previous : last_) = around.previous;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (T* item = first_; item; item = (item->*link).next) visit(*item);
  }

  // The first element for which `wanted` holds, or null.
  template <class Predicate>
  T* find(Predicate wanted) const {
    T* item = first_;
    while (item && !wanted(*item)) item = (item->*link).next;
    return item;
  }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
};

}  // namespace pinion

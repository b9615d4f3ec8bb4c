#include "check/lent_buffer.h"

namespace pinion::check {
namespace {

SpanIndex<LentBuffer>* lent_buffers = nullptr;  // Never destroyed: hooks fire after exit.

// What a report needs of a buffer that another thread may end meanwhile.
struct Loan {
  Site site;
  size_t size = 0;
  uintptr_t address = 0;
};

}  // namespace

void LentBuffer::prepare() { lent_buffers = new SpanIndex<LentBuffer>; }

LentBuffer::LentBuffer(const Buffer& buffer, const Terms& terms)
    : footprint_(buffer),
      size_(buffer.size),
      terms_(terms),
      thread_(terms.blocking ? std::this_thread::get_id() : std::thread::id()) {
  const Range span = footprint_.span();
  entry_ = lent_buffers->add({terms.allocation ? terms.allocation : span.begin, span.end}, *this);
  Loan first;
  const auto collides = [&](const LentBuffer& other) {
    first = {other.terms_.site, other.size_, other.footprint_.span().begin};
    return &other != this && other.terms_.exclusive && !other.released_ &&
           !other.is_own_blocking_call() && !repeats(other) &&
           footprint_.overlaps(other.footprint_);
  };
  if (terms.exclusive && lent_buffers->any_of(span, collides)) {
    report(Fault::kOverlap, {{"seen in", terms.site}, {"the pending one was begun by", first.site}},
           "the %zu bytes at %p share memory with the %zu at %p, which are still being received",
           size_, pointer_to(span.begin), first.size, pointer_to(first.address));
  }
}

// Whether both are receives from this rank itself into the same bytes, on different communicators.
// CP2K posts such pairs when it exchanges along the row and the column of a grid. That is harmless
// unless the two messages differ, which the check of payloads reports.
bool LentBuffer::repeats(const LentBuffer& other) const {
  return terms_.self_context && other.terms_.self_context &&
         terms_.self_context != other.terms_.self_context && size_ == other.size_ &&
         footprint_.span() == other.footprint_.span();
}

LentBuffer::~LentBuffer() { lent_buffers->remove(entry_); }

void LentBuffer::before_release(Range range, const char* function) {
  Loan loan;
  const auto take = [&](LentBuffer& each) {
    if (each.released_ || each.is_own_blocking_call() ||
        (!each.footprint_.overlaps(range) && each.terms_.allocation != range.begin)) {
      return false;
    }
    loan = {each.terms_.site, each.size_, each.footprint_.span().begin};
    each.released_ = true;
    return true;
  };
  while (lent_buffers->any_of(range, take)) {
    report(Fault::kReleased, {{"begun by", loan.site}, {"released by", Site::here(function)}},
           "%s takes memory from the %zu bytes at %p, whose %s has not been completed", function,
           loan.size, pointer_to(loan.address), loan.site.function);
  }
}

}  // namespace pinion::check

#include "interpose/mpi/observe/checked_buffer.h"

#include <string_view>

#include "check/access.h"

namespace pinion::mpi::PINION_ABI {

CheckedBuffer::CheckedBuffer(const BufferCheck& plan, const check::Site& site, bool blocking,
                             bool nested)
    : buffer_(plan.use.buffer),
      reads_(plan.use.flow == Flow::kRead),
      steady_(plan.steady),
      link_(plan.link),
      signature_(plan.signature),
      site_(site),
      usable_(plan.use.described) {
  if (buffer_.size > 0) {
    memory_ = runtime->classify(buffer_.first_address());
    const auto allocation =
        memory_.device ? runtime->driver.gpu()->allocation_at(buffer_.span().begin) : std::nullopt;
    // Within another call, the native MPI may be at work on that one's buffer.
    check::LentBuffer::Terms terms{site, !reads_ && !nested, blocking,
                                   allocation ? allocation->range.begin : 0, std::nullopt};
    if (link_ && link_->peer == runtime->rank) terms.self_context = link_->channel.context;
    usable_ = plan.lent ? is_accessible(loan_.emplace(buffer_, terms).footprint(), nullptr)
                        : is_accessible(check::Footprint(buffer_), nullptr);
  }
  if (!plan.has_status) usable_ = false;
  if (reads_ && usable_ && (link_ || (steady_ && loan_))) sent_ = checksum_of(buffer_.size);
  if (link_ && reads_) checksum_channel->send_checksum(*link_, sent_);
  if (link_ && !reads_ && !plan.matched) checksum_channel->open(*link_);
}

void CheckedBuffer::conclude(const char* call, const Status* status) {
  const bool is_read_again = reads_ ? sent_ && steady_ && loan_ : link_.has_value();
  if (!is_read_again || !usable_ ||
      (loan_ && (loan_->released() || !is_accessible(loan_->footprint(), call)))) {
    return;
  }
  if (reads_) {
    const auto now = checksum_of(buffer_.size);
    if (!now || now == sent_) return;
    check::report(check::Fault::kSendChanged,
                  {{"begun by", site_}, {"seen in", check::Site::here(call)}},
                  "the %zu bytes at %p were written to before their %s was completed", buffer_.size,
                  pointer_to(buffer_.first_address()), site_.function);
  } else if (status->is_cancelled()) {
    checksum_channel->close(*link_);
  } else if (const auto checksum = checksum_of(std::min(status->size(), buffer_.size))) {
    const check::Site end = call == site_.function ? site_ : check::Site::here(call);
    checksum_channel->close(*link_, *status, {*checksum, site_, end});
  }
}

bool CheckedBuffer::is_accessible(const check::Footprint& footprint, const char* later_call) const {
  if (memory_.device) return true;
  const auto obstacle = check::find_obstacle(footprint, !reads_ && !later_call);
  if (!obstacle) return true;
  const auto say = [&](std::initializer_list<check::Frame> frames) {
    return check::report(
        check::Fault::kInaccessible, frames, "%s %s %zu bytes at %p, but the memory at %p is %s",
        site_.function, reads_ ? "reads" : "writes", buffer_.size,
        pointer_to(footprint.span().begin), pointer_to(obstacle->address), obstacle->state);
  };
  if (later_call ? say({{"begun by", site_}, {"seen in", check::Site::here(later_call)}})
                 : say({{"seen in", site_}})) {
    // A crash is likely now, and MPICH's launcher drops what it has not passed on by then.
    constexpr int kGraceMicroseconds = 200000;
    usleep(kGraceMicroseconds);
  }
  return false;
}

// The same for any layout and any memory. Nothing if the driver fails.
std::optional<check::Checksum> CheckedBuffer::checksum_of(size_t size) const {
  constexpr size_t kPiece = kMiB;
  const bool in_place = !memory_.device && buffer_.contiguous();
  std::vector<std::byte> packed(in_place ? 0 : std::min(size, kPiece));
  check::Checksum checksum{size, 0, signature_ ? signature_->of_first(size) : check::Fingerprint{}};
  for (size_t position = 0; position < size; position += kPiece) {
    const size_t length = std::min(size - position, kPiece);
    if (memory_.device) {
      const auto to = cuda::Packed::on_host(packed.data());
      if (runtime->driver.gpu()->copy_now(
              {cuda::Direction::kPack, memory_, buffer_, position, length, to}))
        return std::nullopt;
    } else if (!in_place) {
      buffer_.pack(position, length, packed.data());
    }
    const std::byte* piece = in_place ? pointer_to(buffer_.base + position) : packed.data();
    checksum.sum = scramble(checksum.sum) +
                   std::hash<std::string_view>()({reinterpret_cast<const char*>(piece), length});
  }
  return checksum;
}

}  // namespace pinion::mpi::PINION_ABI

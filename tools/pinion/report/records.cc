#include "tools/pinion/report/records.h"

#include <algorithm>

#include "tools/pinion/report/words.h"

namespace pinion::report {
namespace {

constexpr size_t kBufferBytes = 8 * trace::kMostRecordBytes;
constexpr const char* kCutHeader = "it is cut inside its header";

}  // namespace

Result<trace::FileHeader> parse_header(std::string_view start) {
  const std::string_view magic(trace::kMagic.data(), trace::kMagic.size());
  if (start.empty()) return Failure{"it is empty; the disk may have been full"};
  if (!magic.starts_with(start.substr(0, magic.size()))) return Failure{"not a Pinion trace"};

  // A newer format may have another header, so the version is judged first.
  std::string_view rest = start.substr(std::min(magic.size(), start.size()));
  const auto version = take<uint32_t>(rest);
  if (!version) return Failure{kCutHeader};
  if (*version == __builtin_bswap32(trace::kFormatVersion)) {
    return Failure{"it has another machine's byte order; run pinion report there"};
  }
  if (*version > trace::kFormatVersion) {
    return Failure{concat("its format ", std::to_string(*version), " is newer than format ",
                          std::to_string(trace::kFormatVersion),
                          ", which this pinion reads; use the pinion that wrote it")};
  }
  const auto header = take<trace::FileHeader>(start);
  if (!header) return Failure{kCutHeader};
  if (*version == 0 || header->size < sizeof(*header) || header->size > trace::kMostRecordBytes ||
      header->rank >= header->ranks) {
    return Failure{"its header is damaged"};
  }
  return *header;
}

Records::Records(Source source) : source_(std::move(source)), buffer_(kBufferBytes) {}

bool Records::fetch(size_t size) {
  if (unread_.size() >= size) return true;
  const size_t kept = unread_.size();
  if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
  const auto added = source_(std::span(buffer_).subspan(kept));
  if (!added) failure_ = added.failure();
  unread_ = {buffer_.data(), kept + (added ? *added : 0)};
  return unread_.size() >= size;
}

void Records::skip(size_t size) {
  unread_.remove_prefix(size);
  offset_ += size;
}

Result<trace::FileHeader> Records::header() {
  fetch(sizeof(trace::FileHeader));
  if (failure_) return *failure_;
  auto header = parse_header(unread_);
  if (!header) return header;
  if (!fetch(header->size)) return Failure{kCutHeader};
  skip(header->size);
  return header;
}

std::optional<Records::Record> Records::next() {
  if (!fetch(1)) return std::nullopt;
  if (fetch(sizeof(trace::RecordHeader))) {
    trace::RecordHeader header;
    std::memcpy(&header, unread_.data(), sizeof(header));
    if (header.kind == trace::Kind::kNothing) return std::nullopt;
    if (header.size == 0 || header.size % trace::kRecordAlignment != 0 ||
        header.size > trace::kMostRecordBytes) {
      failure_ = {concat("it is damaged at byte ", count_text(offset_), ": a record cannot have ",
                         counted(header.size, "byte"))};
      return std::nullopt;
    }
    if (fetch(header.size)) {
      const Record record{header.kind, unread_.substr(0, header.size), offset_};
      skip(header.size);
      return record;
    }
  }
  if (!failure_) failure_ = {concat("it is cut inside the record at byte ", count_text(offset_))};
  return std::nullopt;
}

}  // namespace pinion::report

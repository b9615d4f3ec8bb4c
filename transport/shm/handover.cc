#include "transport/shm/handover.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cinttypes>
#include <cstdio>

namespace pinion::transport::shm {
namespace {

// The name is all of the path, with its zeros.
sockaddr_un socket_address_of(const MailboxAddress& mailbox) {
  sockaddr_un address{AF_UNIX, {}};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "pinion-%016" PRIx64, mailbox.name);
  return address;
}

// An empty datagram, with room for one descriptor.
struct Letter {
  Letter() {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_LEN(sizeof(int));
  }
  Letter(const Letter&) = delete;
  Letter& operator=(const Letter&) = delete;

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
};

Descriptor datagram_socket() {
  return Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

}  // namespace

Result<Mailbox> Mailbox::open() {
  Mailbox mailbox;
  mailbox.address = {random_number() | 1, own_namespace("net")};
  mailbox.socket_ = datagram_socket();
  const sockaddr_un name = socket_address_of(mailbox.address);
  if (!mailbox.socket_ ||
      bind(mailbox.socket_.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) != 0) {
    return Failure::from_errno("a Unix socket");
  }
  return mailbox;
}

Result<Descriptor> Mailbox::take(const FileAddress& wanted) const {
  constexpr int kMostLetters = 1024;
  for (int count = 0; count < kMostLetters; ++count) {
    Letter letter;
    if (recvmsg(socket_.get(), &letter.message, MSG_CMSG_CLOEXEC) < 0) break;
    const cmsghdr* header = CMSG_FIRSTHDR(&letter.message);
    if (header == nullptr || header->cmsg_type != SCM_RIGHTS ||
        header->cmsg_len != CMSG_LEN(sizeof(int)))
      continue;
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof number);
    if (Descriptor file(number); wanted.is_of(file)) return file;
  }
  return Failure{
      "no socket reaches the node's first rank; the two need the same network namespace"};
}

void post(const Descriptor& file, const MailboxAddress& to) {
  if (to.name == 0 || to.network_namespace == 0 || to.network_namespace != own_namespace("net"))
    return;
  sockaddr_un name = socket_address_of(to);
  Letter letter;
  letter.message.msg_name = &name;
  letter.message.msg_namelen = sizeof name;
  auto* header = reinterpret_cast<cmsghdr*>(letter.control.data());
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int number = file.get();
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  sendmsg(datagram_socket().get(), &letter.message, MSG_NOSIGNAL);
}

}  // namespace pinion::transport::shm

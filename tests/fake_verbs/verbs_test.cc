#include <fcntl.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace {

enum Device { kInfiniBand, kOtherFabric, kRoce };
constexpr char kDevices[] =
    "inline=16,max_msg_sz=48,rd_atom=4,mtu=2048,pkeys=0xffff+0x7fff+0x8001;fabric=b;"
    "link=eth,gids=v1+v2ll+empty+v2ip4";
constexpr uint32_t kDepth = 4;
constexpr uint32_t kQkey = 7;
constexpr int kNothing = -1;
constexpr int kInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kRtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kRts =
    IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

// One end of a connection, with a device context of its own. It is left for exit to free.
struct End {
  explicit End(Device device = kInfiniBand, ibv_qp_type type = IBV_QPT_RC, int entries = 8) {
    setenv("FAKE_VERBS_DIR", testing::TempDir().c_str(), 1);
    setenv("FAKE_VERBS_DEVICES", kDevices, 1);
    ibv_device** devices = ibv_get_device_list(nullptr);
    ibv_pd* domain = ibv_alloc_pd(ibv_open_device(devices[device]));
    ibv_free_device_list(devices);
    region = (ibv_reg_mr)(domain, bytes, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
    ibv_srq_init_attr receives{nullptr, {kDepth, 1, 0}};
    ibv_qp_init_attr shape{};
    shape.qp_type = type;
    channel = ibv_create_comp_channel(domain->context);
    shape.send_cq = shape.recv_cq = ibv_create_cq(domain->context, entries, this, channel, 0);
    shape.srq = ibv_create_srq(domain, &receives);
    shape.cap = {kDepth, 0, 1, 0, 16};
    qp = ibv_create_qp(domain, &shape);
    settings.port_num = settings.ah_attr.port_num = 1;
    settings.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    settings.path_mtu = IBV_MTU_1024;
    settings.max_rd_atomic = settings.max_dest_rd_atomic = 2;
    settings.timeout = 14;
    settings.retry_cnt = settings.rnr_retry = 7;
    settings.qkey = kQkey;
  }

  int move(ibv_qp_state state, int mask) {
    settings.qp_state = state;
    return ibv_modify_qp(qp, &settings, IBV_QP_STATE | mask);
  }

  void aim_at(const End& peer) {
    ibv_port_attr port{};
    ibv_gid_entry entry{};
    (ibv_query_port)(peer.qp->context, 1, reinterpret_cast<_compat_ibv_port_attr*>(&port));
    ibv_query_gid_ex(peer.qp->context, 1, peer.settings.ah_attr.grh.sgid_index, &entry, 0);
    settings.ah_attr.dlid = port.lid;
    settings.ah_attr.grh.dgid = entry.gid;
    settings.dest_qp_num = peer.qp->qp_num;
  }

  void open(const End& peer) {
    const bool reliable = qp->qp_type == IBV_QPT_RC;
    aim_at(peer);
    ASSERT_EQ(move(IBV_QPS_INIT, kInit | (reliable ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY)), 0);
    ASSERT_EQ(move(IBV_QPS_RTR, reliable ? kRtr : 0), 0);
    ASSERT_EQ(move(IBV_QPS_RTS, reliable ? kRts : IBV_QP_SQ_PSN), 0);
  }

  int post(ibv_send_wr request, uint32_t size) {
    ibv_sge element{reinterpret_cast<uintptr_t>(bytes), size, region->lkey};
    request.sg_list = &element;
    request.num_sge = 1;
    ibv_send_wr* rejected = nullptr;
    return ibv_post_send(qp, &request, &rejected);
  }

  int send(uint32_t size = 8, unsigned flags = IBV_SEND_SIGNALED, uint32_t qkey = kQkey) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_SEND;
    request.send_flags = flags;
    if (qp->qp_type == IBV_QPT_UD) {
      request.wr.ud = {ibv_create_ah(qp->pd, &settings.ah_attr), settings.dest_qp_num, qkey};
    }
    return post(request, size);
  }

  int read(const char* source, uint32_t key) {
    ibv_send_wr request{};
    request.opcode = IBV_WR_RDMA_READ;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {reinterpret_cast<uintptr_t>(source), key};
    return post(request, 8) == 0 ? status() : kNothing;
  }

  int receive(uint32_t size = 64) {
    ibv_sge element{reinterpret_cast<uintptr_t>(bytes), size, region->lkey};
    ibv_recv_wr request{0, nullptr, &element, 1};
    ibv_recv_wr* rejected = nullptr;
    return ibv_post_srq_recv(qp->srq, &request, &rejected);
  }

  int status(int polls = 5000) {
    for (; polls > 0; --polls, usleep(1000)) {
      if (ibv_poll_cq(qp->send_cq, 1, &last) == 1) return last.status;
    }
    return kNothing;
  }

  int status_of_send(uint32_t size = 8) { return send(size) == 0 ? status() : kNothing; }

  int arm(bool solicited_only) const { return ibv_req_notify_cq(qp->send_cq, solicited_only); }

  // Makes no call of verbs.
  bool has_event(int milliseconds = 0) const {
    pollfd wanted{channel->fd, POLLIN, 0};
    return poll(&wanted, 1, milliseconds) == 1;
  }

  // The queue of the next event, or null.
  ibv_cq* event() const {
    ibv_cq* queue = nullptr;
    void* user = nullptr;
    if (ibv_get_cq_event(channel, &queue, &user) != 0) return nullptr;
    EXPECT_EQ(user, this);
    return queue;
  }

  char bytes[64] = {};
  ibv_comp_channel* channel;
  ibv_mr* region;
  ibv_qp* qp;
  ibv_qp_attr settings{};
  ibv_wc last{};
};

// Each end is left with one receive.
void connect(End& one, End& other) {
  one.open(other);
  other.open(one);
  ASSERT_EQ(one.receive() + other.receive(), 0);
}

struct Verbs : testing::Test {
  Verbs() { testing::FLAGS_gtest_death_test_style = "threadsafe"; }

  End a, b;
};

TEST_F(Verbs, TransitionsTakeExactMasksAndTheDevicesLimits) {
  EXPECT_EQ(a.move(IBV_QPS_RTR, kRtr), EINVAL);
  EXPECT_EQ(a.move(IBV_QPS_INIT, kInit), EINVAL);
  EXPECT_EQ(a.move(IBV_QPS_INIT, kInit | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY), EINVAL);
  ASSERT_EQ(a.move(IBV_QPS_INIT, kInit | IBV_QP_ACCESS_FLAGS), 0);
  a.settings.max_dest_rd_atomic = 5;
  EXPECT_EQ(a.move(IBV_QPS_RTR, kRtr), EINVAL);
  a.settings.max_dest_rd_atomic = 4;
  a.settings.path_mtu = IBV_MTU_4096;
  EXPECT_DEATH(a.move(IBV_QPS_RTR, kRtr), "above the port's active one");
}

TEST_F(Verbs, ASendWaitsForAReceiveAndOnlyAnInlineOneKeepsItsBytes) {
  a.open(b);
  b.open(a);
  a.bytes[0] = 'x';
  EXPECT_EQ(a.send(17, IBV_SEND_INLINE), ENOMEM);
  ASSERT_EQ(a.send(16, IBV_SEND_INLINE) + a.send(), 0);
  a.bytes[0] = 'y';
  EXPECT_EQ(a.status(20), kNothing);
  for (const char expected : {'x', 'y'}) {
    ASSERT_EQ(b.receive(), 0);
    EXPECT_EQ(b.status(), IBV_WC_SUCCESS);
    EXPECT_EQ(b.bytes[0], expected);
  }
}

TEST_F(Verbs, QueuesHaveRoomAgainOnlyAfterPolling) {
  connect(a, b);
  for (uint32_t i = 1; i < kDepth; ++i) ASSERT_EQ(b.receive() + a.send(8, 0), 0);
  EXPECT_EQ(b.receive(), ENOMEM);
  ASSERT_EQ(a.send(), 0);
  for (uint32_t i = 0; i < kDepth; ++i) ASSERT_EQ(b.status(), IBV_WC_SUCCESS);
  EXPECT_EQ(a.send(), ENOMEM);
  ASSERT_EQ(a.status(), IBV_WC_SUCCESS);
  EXPECT_EQ(b.receive(), 0);
  EXPECT_EQ(a.status_of_send(), IBV_WC_SUCCESS);
}

TEST_F(Verbs, ACompletionQueueOverflows) {
  End small(kInfiniBand, IBV_QPT_RC, 1);
  connect(a, small);
  ASSERT_EQ(small.receive() + a.status_of_send(), 0);
  EXPECT_DEATH(a.status_of_send(), "1 entries overflows");
}

TEST_F(Verbs, LengthsAndKeysAreChecked) {
  connect(a, b);
  std::strcpy(b.bytes + 56, "pinion");
  EXPECT_EQ(a.read(b.bytes + 56, b.region->rkey), IBV_WC_SUCCESS);
  EXPECT_STREQ(a.bytes, "pinion");
  EXPECT_EQ(b.status_of_send(49), IBV_WC_LOC_LEN_ERR);
  ++a.region->lkey;
  EXPECT_EQ(a.status_of_send(), IBV_WC_LOC_PROT_ERR);
  for (const bool beyond : {true, false}) {
    End c, d;
    connect(c, d);
    EXPECT_EQ(beyond ? c.read(d.bytes + 57, d.region->rkey) : c.read(d.bytes, d.region->lkey),
              IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_F(Verbs, TheEndsMustAgree) {
  a.settings.max_rd_atomic = 3;
  b.settings.sq_psn = 5;
  connect(a, b);
  EXPECT_DEATH(a.read(b.bytes, b.region->rkey), "max_rd_atomic 3 meets max_dest_rd_atomic 2");
  EXPECT_DEATH(b.status_of_send(), "PSN 5 is sent where 0 is expected");
}

TEST_F(Verbs, ALostPeerFailsOneRequestAndFlushesTheRest) {
  connect(a, b);
  EXPECT_EQ(ibv_destroy_cq(b.qp->send_cq), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(b.qp->srq), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(b.qp->pd), EBUSY);
  ASSERT_EQ(ibv_destroy_qp(b.qp) + a.send(8, 0) + a.send(8, 0), 0);
  EXPECT_EQ(a.status(), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(a.status(), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Verbs, InfiniBandNeedsOneFabricAndOnePartitionWithAFullMember) {
  const auto status_between = [](int own_pkey, Device device, int peer_pkey) {
    End one, other(device);
    one.settings.pkey_index = own_pkey;
    other.settings.pkey_index = peer_pkey;
    connect(one, other);
    return one.status_of_send();
  };
  EXPECT_EQ(status_between(0, kInfiniBand, 1), IBV_WC_SUCCESS);
  EXPECT_EQ(status_between(1, kInfiniBand, 1), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(status_between(0, kInfiniBand, 2), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(status_between(0, kOtherFabric, 0), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Verbs, RoceNeedsGidsOfOneType) {
  End end(kRoce);
  EXPECT_EQ(ibv_create_ah(end.qp->pd, &end.settings.ah_attr), nullptr);
  end.settings.ah_attr.is_global = 1;
  end.settings.ah_attr.grh.sgid_index = 2;
  EXPECT_EQ(ibv_create_ah(end.qp->pd, &end.settings.ah_attr), nullptr);
  for (const int index : {3, 0}) {
    End one(kRoce), other(kRoce);
    one.settings.ah_attr.is_global = other.settings.ah_attr.is_global = 1;
    one.settings.ah_attr.grh.sgid_index = 3;
    other.settings.ah_attr.grh.sgid_index = index;
    connect(one, other);
    EXPECT_EQ(one.status_of_send(), index == 3 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
  }
}

TEST_F(Verbs, ADatagramNeedsTheQkeyAndFollowsTheGrh) {
  End one(kInfiniBand, IBV_QPT_UD), other(kInfiniBand, IBV_QPT_UD);
  connect(one, other);
  one.bytes[0] = 'x';
  ASSERT_EQ(one.send(8, IBV_SEND_SIGNALED, kQkey + 1), 0);
  EXPECT_EQ(one.status(), IBV_WC_SUCCESS);
  EXPECT_EQ(other.status(1), kNothing);
  EXPECT_EQ(one.status_of_send(), IBV_WC_SUCCESS);
  EXPECT_EQ(other.status(1), IBV_WC_SUCCESS);
  EXPECT_EQ(other.last.byte_len, 48U);
  EXPECT_EQ(other.bytes[40], 'x');
}

TEST_F(Verbs, ArmingRaisesOneEventForTheNextCompletionOnly) {
  connect(a, b);
  ASSERT_EQ(b.receive() + b.receive(), 0);
  ASSERT_EQ(a.status_of_send(), IBV_WC_SUCCESS);
  ASSERT_EQ(b.arm(false) + b.arm(false), 0);
  EXPECT_FALSE(b.has_event());  // Although a completion is in the queue.
  ASSERT_EQ(a.send(), 0);
  ASSERT_TRUE(b.has_event(5000));
  EXPECT_EQ(b.event(), b.qp->recv_cq);
  ASSERT_EQ(a.status(), IBV_WC_SUCCESS);
  ASSERT_EQ(a.status_of_send(), IBV_WC_SUCCESS);
  EXPECT_FALSE(b.has_event());
}

TEST_F(Verbs, TakingAnEventBlocksUnlessTheDescriptorSaysOtherwise) {
  connect(a, b);
  ASSERT_EQ(a.arm(false), 0);
  ASSERT_EQ(a.send(), 0);
  EXPECT_EQ(a.event(), a.qp->send_cq);
  ASSERT_EQ(fcntl(a.channel->fd, F_SETFL, O_NONBLOCK), 0);
  EXPECT_EQ(a.event(), nullptr);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Verbs, OnlyTheReceiverOfASolicitedSendGetsASolicitedEvent) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
    End one(kInfiniBand, type), other(kInfiniBand, type);
    connect(one, other);
    ASSERT_EQ(other.receive() + one.arm(true) + other.arm(true), 0);
    ASSERT_EQ(one.status_of_send(), IBV_WC_SUCCESS);
    EXPECT_FALSE(other.has_event());
    ASSERT_EQ(one.send(8, IBV_SEND_SIGNALED | IBV_SEND_SOLICITED), 0);
    ASSERT_EQ(one.status(), IBV_WC_SUCCESS);
    EXPECT_TRUE(other.has_event());
    EXPECT_FALSE(one.has_event());
  }
}

TEST_F(Verbs, ArmingForAnyCompletionOverridesSolicitedOnesInEitherOrder) {
  connect(a, b);
  ASSERT_EQ(a.arm(true) + b.arm(false), 0);
  ASSERT_EQ(a.arm(false) + b.arm(true), 0);
  ASSERT_EQ(a.status_of_send(), IBV_WC_SUCCESS);
  EXPECT_TRUE(a.has_event());
  EXPECT_TRUE(b.has_event());
}

TEST_F(Verbs, AFailureCountsAsSolicited) {
  connect(a, b);
  ASSERT_EQ(a.arm(true) + ibv_destroy_qp(b.qp), 0);
  ASSERT_EQ(a.send(8, 0), 0);
  EXPECT_TRUE(a.has_event(5000));
  EXPECT_EQ(a.status(1), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Verbs, EventsAreAcknowledgedBeforeTheirQueueGoesAndItBeforeItsChannel) {
  connect(a, b);
  ibv_cq* queue = a.qp->send_cq;
  EXPECT_EQ(ibv_create_cq(queue->context, 1, nullptr, b.channel, 0), nullptr);
  ASSERT_EQ(b.receive() + a.arm(false), 0);
  ASSERT_EQ(a.status_of_send(), IBV_WC_SUCCESS);
  ASSERT_EQ(a.arm(false), 0);
  ASSERT_EQ(a.status_of_send(), IBV_WC_SUCCESS);
  ASSERT_EQ(a.event(), queue);
  ASSERT_EQ(ibv_destroy_qp(a.qp), 0);
  EXPECT_EQ(ibv_destroy_comp_channel(a.channel), EBUSY);
  EXPECT_DEATH(ibv_destroy_cq(queue), "1 unacknowledged events");
  EXPECT_DEATH(ibv_ack_cq_events(queue, 2), "2 events are acknowledged where 1 are due");
  ibv_ack_cq_events(queue, 1);
  EXPECT_TRUE(a.has_event());
  EXPECT_EQ(ibv_destroy_cq(queue), 0);
  EXPECT_FALSE(a.has_event());  // The unread event went with its queue.
  EXPECT_EQ(ibv_destroy_comp_channel(a.channel), 0);
}

// In a fresh process, since the settings are read once.
TEST(VerbsFaults, AChannelIsRefused) {
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  const auto arm_without_a_channel = [] {
    setenv("FAKE_VERBS_FAULTS", "no_channel=1", 1);
    End().arm(false);
  };
  EXPECT_DEATH(arm_without_a_channel(), "without a channel is armed");
}

}  // namespace

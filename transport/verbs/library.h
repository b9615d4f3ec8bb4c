// libibverbs, loaded at run time, and owners for its objects. Posting and polling are inline
// functions of verbs.h that go through the device's context, so they need no entry here.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "base/loader/symbols.h"
#include "base/result.h"

namespace pinion::transport::verbs {

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

struct Library : Symbols {
  // libibverbs is never unloaded: its providers leave handlers behind.
  static Result<const Library*> load();

  // Whether the kernel copies pinned pages at fork. False if libibverbs is too old to say.
  bool fork_is_safe() const;
  // Whether ibv_reg_mr knows the optional rights, such as relaxed ordering: from rdma-core 28 on.
  bool takes_optional_access() const { return find<void()>("ibv_reg_mr_iova2") != nullptr; }

  PINION_REQUIRED(list_devices, ibv_get_device_list);
  PINION_REQUIRED(free_device_list, ibv_free_device_list);
  PINION_REQUIRED(open_device, ibv_open_device);
  PINION_REQUIRED(close_device, ibv_close_device);
  PINION_REQUIRED(query_device, ibv_query_device);
  PINION_REQUIRED(query_port, ibv_query_port);
  PINION_REQUIRED(query_gid, ibv_query_gid);
  PINION_OPTIONAL(query_typed_gid, _ibv_query_gid_ex);
  PINION_REQUIRED(query_pkey, ibv_query_pkey);
  PINION_REQUIRED(alloc_pd, ibv_alloc_pd);
  PINION_REQUIRED(dealloc_pd, ibv_dealloc_pd);
  PINION_REQUIRED(reg_mr, ibv_reg_mr);
  PINION_REQUIRED(dereg_mr, ibv_dereg_mr);
  PINION_REQUIRED(create_comp_channel, ibv_create_comp_channel);
  PINION_REQUIRED(destroy_comp_channel, ibv_destroy_comp_channel);
  PINION_REQUIRED(get_cq_event, ibv_get_cq_event);
  PINION_REQUIRED(ack_cq_events, ibv_ack_cq_events);
  PINION_REQUIRED(get_async_event, ibv_get_async_event);
  PINION_REQUIRED(ack_async_event, ibv_ack_async_event);
  PINION_REQUIRED(event_text, ibv_event_type_str);
  PINION_REQUIRED(fork_init, ibv_fork_init);
  PINION_REQUIRED(create_cq, ibv_create_cq);
  PINION_REQUIRED(destroy_cq, ibv_destroy_cq);
  PINION_REQUIRED(create_srq, ibv_create_srq);
  PINION_REQUIRED(destroy_srq, ibv_destroy_srq);
  PINION_REQUIRED(create_qp, ibv_create_qp);
  PINION_REQUIRED(modify_qp, ibv_modify_qp);
  PINION_REQUIRED(destroy_qp, ibv_destroy_qp);
  PINION_REQUIRED(create_ah, ibv_create_ah);
  PINION_REQUIRED(destroy_ah, ibv_destroy_ah);
  PINION_REQUIRED(status_text, ibv_wc_status_str);
  PINION_OPTIONAL(reg_dmabuf_mr, ibv_reg_dmabuf_mr);
};

}  // namespace pinion::transport::verbs

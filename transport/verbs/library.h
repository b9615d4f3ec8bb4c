// libibverbs, loaded at run time, and owners for its objects. Posting and polling are inline
// functions of verbs.h that go through the device's context, so they need no entry here.
#pragma once

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <memory>

#include "base/result.h"

namespace pinion::transport::verbs {

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

struct Library {
  // Once loaded it stays: its providers leave handlers behind.
  static Result<const Library*> load();

  template <class Function>
  Function* find(const char* name) {
    void* symbol = dlsym(handle, name);
    if (symbol == nullptr) missing = name;
    return reinterpret_cast<Function*>(symbol);
  }

  // Whether the kernel copies pinned pages at fork. False if libibverbs is too old to say.
  bool fork_is_safe() const;

  void* handle;
  const char* missing = nullptr;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PINION_VERB(member, name) decltype(&(name)) member = find<decltype(name)>(#name)
  PINION_VERB(list_devices, ibv_get_device_list);
  PINION_VERB(free_device_list, ibv_free_device_list);
  PINION_VERB(open_device, ibv_open_device);
  PINION_VERB(close_device, ibv_close_device);
  PINION_VERB(query_device, ibv_query_device);
  PINION_VERB(query_port, ibv_query_port);
  PINION_VERB(query_gid, _ibv_query_gid_ex);
  PINION_VERB(alloc_pd, ibv_alloc_pd);
  PINION_VERB(dealloc_pd, ibv_dealloc_pd);
  PINION_VERB(reg_mr, ibv_reg_mr);
  PINION_VERB(dereg_mr, ibv_dereg_mr);
  PINION_VERB(create_cq, ibv_create_cq);
  PINION_VERB(destroy_cq, ibv_destroy_cq);
  PINION_VERB(create_srq, ibv_create_srq);
  PINION_VERB(destroy_srq, ibv_destroy_srq);
  PINION_VERB(create_qp, ibv_create_qp);
  PINION_VERB(modify_qp, ibv_modify_qp);
  PINION_VERB(destroy_qp, ibv_destroy_qp);
  PINION_VERB(create_ah, ibv_create_ah);
  PINION_VERB(destroy_ah, ibv_destroy_ah);
  PINION_VERB(status_text, ibv_wc_status_str);
#undef PINION_VERB
};

}  // namespace pinion::transport::verbs

{
  global: ibv_*; _ibv_query_gid_ex;
  local: *;
};

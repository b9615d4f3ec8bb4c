{
  global: cu[A-Z]*; fake_cuda_*;
  local: *;
};

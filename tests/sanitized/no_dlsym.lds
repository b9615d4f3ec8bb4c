PINION_SANITIZED {
  local: dlsym; dlvsym;
};

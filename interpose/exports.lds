/* Sources compile with hidden visibility, so the exports are the functions marked PINION_EXPORT.
   They stay unversioned, to satisfy a reference to any version; libc/pages.cc and
   verbs/registrations.cc explain the nodes. The local patterns hide the standard library's
   templates and the hooks' own names.

   The first node must have no symbols: before glibc 2.36, dlsym(RTLD_NEXT) takes a symbol of an
   object's first version even if that is not its default, and would find the page hooks. */
PINION {
  local: _Z*; pinion_hook_*;
};
GLIBC_2.2.5 {
};
GLIBC_2.17 {
};
IBVERBS_1.1 {
};
IBVERBS_1.7 {
};
IBVERBS_1.8 {
};
IBVERBS_1.12 {
};

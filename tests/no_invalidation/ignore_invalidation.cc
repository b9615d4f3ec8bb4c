// Takes the place of RegistrationCache::invalidate for every caller outside the cache.

extern "C" [[gnu::visibility("hidden")]] void ignore_invalidation() asm(
    "__wrap__ZN6pinion5cache17RegistrationCache10invalidateENS_5RangeENS_5trace6ReasonE");

void ignore_invalidation() {}

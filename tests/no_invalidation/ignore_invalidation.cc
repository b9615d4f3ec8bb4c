// Takes the place of RegistrationCache::invalidate(Range) for every caller outside the cache.

extern "C" [[gnu::visibility("hidden")]] void ignore_invalidation() asm(
    "__wrap__ZN6pinion5cache17RegistrationCache10invalidateENS_5RangeE");

void ignore_invalidation() {}

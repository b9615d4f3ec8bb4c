#include "base/loader/next_definition.h"

#include <utility>

#include "base/loader/scopes.h"
#include "base/range.h"

namespace pinion {

void* next_definition(Symbol symbol, const void* caller) {
  void* function = nullptr;
  std::string path;
  Scopes::inspect({symbol.name}, [&](const Scopes& scopes) {
    const LoadedObject* object = scopes.holder_of(caller);
    if (object != nullptr && symbol.version == nullptr) {
      object->for_each_import([&](const Import& import) {
        if (is_same_text(import.name, symbol.name)) symbol.version = object->version_of(import);
      });
    }
    Scope scope = scopes.global(symbol.name) + scopes.local(object) + scopes.all();
    // An object that was loaded before Pinion has seen the call already, and may be the caller.
    std::erase_if(scope, [&](const LoadedObject* each) { return each <= scopes.pinion(); });
    const Definition found = first_definition(scope, symbol);
    function = found.address;
    if (found.object != nullptr && !scopes.is_initial(found.object)) path = found.object->path();
  });
  keep_loaded(path);
  return function;
}

void* NextDefinition::for_caller(const void* caller) {
  std::unique_lock guard(mutex_);
  Site* pair = &sites_[2 * hash_bits(address_of(caller), kSiteBits)];
  if (pair[0].caller == caller) return pair[0].function;
  if (pair[1].caller == caller) return pair[1].function;
  guard.unlock();  // A constructor may come here with the loader's lock held.
  void* function = next_definition(symbol_, caller);
  guard.lock();
  if (function != nullptr) pair[1] = std::exchange(pair[0], {caller, function});
  return function;
}

}  // namespace pinion

#include "interpose/mpi/routes.h"

#include <algorithm>
#include <cstdlib>

#include "base/folder_variable.h"
#include "interpose/mpi/binding.h"

namespace pinion::mpi {
namespace {

bool has(const Scope& scope, const LoadedObject* object) {
  return std::ranges::find(scope, object) != scope.end();
}

}  // namespace

bool is_exported_mpi_name(const char* name) {
  return has_prefix(name + (*name == 'P' ? 1 : 0), "MPI") && own_image().find({name}) != nullptr;
}

void* own_entry_named(const char* name) {
  const char* plain = name + (*name == 'P' ? 1 : 0);
  for (size_t call = 0; call < kCalls.size(); ++call) {
    if (is_same_text(kCalls[call].name + 1, plain)) return own_entry(static_cast<Call>(call));
  }
  return own_image().find({name});  // One of queries.cc.
}

Routes::Routes(const Scopes& scopes)
    : scopes_(scopes),
      native_(native_among(scopes)),
      native_objects_(native_ ? scopes.with_dependencies(native_) : Scope()),
      initial_after_pinion_(after(scopes.pinion(), scopes.initial())) {}

void Routes::decide(std::vector<std::string> names,
                    const std::function<void(const Scopes&, Routes&)>& work) {
  // The marks show whether an MPI is in the global scope even where a profiling tool defines
  // all of its other names first.
  names.insert(names.end(), {"PMPI_Init", kMarkOfOpenMpi, kMarkOfMpich, kMarkOfStandardMpich});
  std::set<std::string> to_keep;
  std::string unknown_mpi;
  Scopes::inspect(names, [&](const Scopes& scopes) {
    Routes routes(scopes);
    work(scopes, routes);
    to_keep = std::move(routes.to_keep_);
    unknown_mpi = std::move(routes.unknown_mpi_);
  });
  for (const std::string& path : to_keep) keep_loaded(path);
  // `stand_aside_for` reads the options, so it is called only if it has something to log or trace.
  // The program may yet set the variables.
  if (!unknown_mpi.empty() && (std::getenv("PINION_LOG") || names_a_folder("PINION_TRACE"))) {
    stand_aside_for(unknown_mpi);
  }
}

void Routes::keep(const LoadedObject* object) {
  if (!scopes_.is_initial(object)) to_keep_.insert(object->path());
}

bool Routes::is_native(const Definition& definition) const {
  return has(native_objects_, definition.object);
}

void* Routes::behind_export(const char* name) const {
  const Definition next = first_definition(initial_after_pinion_, {name});
  return is_native(next) ? nullptr : next.address;
}

void* Routes::in_place_of_native(const char* name) const {
  return behind_export(name) ? own_entry_named(name) : scopes_.pinion()->find({name});
}

void* Routes::in_place_of_export(const Symbol& symbol, const Scope& global, const Scope& local) {
  void* stub = scopes_.pinion()->find({symbol.name});
  const Scope scope = after(scopes_.pinion(), global) + local;
  const Definition wanted = first_definition(scope, symbol);
  if (wanted.object == nullptr) {
    return is_native(first_definition(scope, {"PMPI_Init"})) ? stub : nullptr;
  }
  if (is_native(wanted)) return in_place_of_native(symbol.name);
  if (wanted.address == behind_export(symbol.name)) return stub;

  // Like the loader, keep an object loaded if the caller uses it without depending on it.
  if (!has(local, wanted.object)) keep(wanted.object);
  if (wanted.object->find({"PMPI_Init"}) == nullptr) return wanted.address;
  if (native_ == nullptr) {
    unknown_mpi_ = wanted.object->path();
  } else {
    // Keep the native MPI loaded. Otherwise this second MPI could become the native one, while some
    // callers are bound to it directly and bypass Pinion.
    keep(native_);
  }
  return wanted.address;
}

}  // namespace pinion::mpi

// Whether a thread of the program could still make an MPI call.
#pragma once

#include <sys/types.h>

#include <set>

namespace pinion::check {

std::set<pid_t> list_threads();

// Whether it sleeps on a futex with no time limit, as in pthread_join or an idle pool of threads.
// Only another thread of the process wakes it then. True also if it has ended.
bool waits_for_other_threads(pid_t thread);

}  // namespace pinion::check

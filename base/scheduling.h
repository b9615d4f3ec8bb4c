// Asks the kernel's scheduler to let a helper thread in ahead of the program's.
#pragma once

namespace pinion {

// For the calling thread, which sleeps mostly, runs briefly, and may share its only core with a
// thread that spins. It does what the kernel and the user's limits allow.
void run_promptly_when_woken();

}  // namespace pinion

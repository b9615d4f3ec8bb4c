// Asks the kernel's scheduler to let a helper thread in ahead of the program's.
#pragma once

namespace pinion {

// Applies to the calling thread, which should mostly sleep and run only briefly, and may share its
// only core with a thread that spins. Does as much as the kernel and the user's limits allow.
void run_promptly_when_woken();

}  // namespace pinion

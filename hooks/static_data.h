// Lets userfaultfd watch all of the program's zero-initialised static data.
//
// That data is anonymous memory, but for its first page, which it shares with the end of the
// initialised data and so with the program's file. A large array there could never be cached.
#pragma once

namespace pinion::hooks {

// Replaces that page with an anonymous copy. The process must have only one thread.
void detach_static_data_from_file();

}  // namespace pinion::hooks

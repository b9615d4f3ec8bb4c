#include "check/checking.h"

#include <pthread.h>

#include "base/log.h"
#include "check/lent_buffer.h"
#include "check/page_audit.h"
#include "hooks/large_blocks.h"

namespace pinion::check {

void start() {
  if (!prepare_findings()) return log(LogLevel::kError, "there is no memory for the checks");
  LentBuffer::prepare();
  PageAudit::prepare();
  // A forked child is not checked: another thread may have held a lock at the fork, and the child
  // has no MPI operations.
  pthread_atfork(nullptr, nullptr, [] { running = false; });
  running = true;
  hooks::large_blocks.suspect_every_block();
}

void before_block_goes(Range block, const char* function) {
  LentBuffer::before_release(block, function);
}

void before_pages_go(Range pages, const char* function) {
  // Range::everything() means that the hook does not know which pages go.
  if (pages.empty() || pages == Range::everything()) return;
  LentBuffer::before_release(pages, function);
  PageAudit::before_release(pages, function);
}

}  // namespace pinion::check

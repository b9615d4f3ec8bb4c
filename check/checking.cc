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
  // Another thread may have held a lock, and the child has no operations.
  pthread_atfork(nullptr, nullptr, [] { running = false; });
  running = true;
  hooks::large_blocks.suspect_every_block();
}

void before_block_goes(Range block, const char* function) {
  LentBuffer::before_release(block, function);
}

void before_pages_go(Range pages, const char* function) {
  if (pages.empty() || pages == Range::everything()) return;  // Which stands for "not known".
  LentBuffer::before_release(pages, function);
  PageAudit::before_release(pages, function);
}

}  // namespace pinion::check

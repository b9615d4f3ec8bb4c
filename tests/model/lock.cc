// The engine's lock excludes, and orders what its holders do, in each of its forms.

#include "tests/model/checker.h"

#include "base/engine_lock.cc"  // NOLINT(bugprone-suspicious-include)

void pinion::fatal(const char*, ...) { std::abort(); }

namespace pinion::model {
namespace {

class Locking : public Scenario {
 protected:
  void work() {
    lock_.lock();
    ++guarded_;
    lock_.unlock();
  }

  void visit() {
    if (!lock_.try_visit()) return;
    ++guarded_;
    lock_.end_visit();
  }

  EngineLock lock_;
  int guarded_ = 0;  // Any fault is a race on this.
};

// Thread 0 is the program's, and the others are progress threads.
class Biased : public Locking {
 public:
  Biased() {
    lock_.add_bias();
    lock_.prepare_visits();
    expect(lock_.is_biased(), "the lock is biased");
  }

  void run(int thread) override {
    for (int round = 0; round < 2; ++round) thread == 0 ? work() : visit();
  }
};

class Unbiased : public Locking {
  void run(int thread) override { thread < 2 ? work() : visit(); }
};

// A second thread of the program opens a session.
class LosingBias : public Biased {
  void run(int thread) override {
    if (thread == 2) return visit();
    thread == 0 ? work() : lock_.remove_bias();
    work();
  }
};

}  // namespace
}  // namespace pinion::model

int main(int argc, char** argv) {
  using namespace pinion::model;
  return check(argc, argv,
               {describe<Biased>("one_visitor", 2, Search::kAlsoEvery, 50000),
                describe<Biased>("two_visitors", 3, Search::kAlsoEvery, 100000),
                describe<Unbiased>("unbiased", 3, Search::kAlsoEvery, 50000),
                describe<LosingBias>("losing_bias", 3, Search::kAlsoEvery, 100000)});
}

#include "parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "helpers.h"

#if defined(__linux__)
#include <sched.h>
#endif

namespace adawidth {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kNanosecondsPerThread = 25e3;
constexpr double kNanosecondsPerPiece = 2e6;  // of estimated work, between looks at the clock
constexpr auto kInterruptPeriod = std::chrono::milliseconds(50);
constexpr size_t kMaxThreads = 1024;

std::atomic<size_t> cpu_quota{kMaxThreads};
std::atomic<void (*)()> interrupt_check{nullptr};

struct Stopped {};

// One thread's part in a loop.
struct Watch {
  std::atomic<bool>& interrupted;
  bool began_the_loop;

  void check() const;
};

thread_local const Watch* current_watch = nullptr;
// These outlast a loop, since a long call may be made of many short ones.
thread_local double unreported = 0;
thread_local Clock::time_point next_check;

struct Watching {
  explicit Watching(const Watch* watch) : outer(std::exchange(current_watch, watch)) {}
  ~Watching() { current_watch = outer; }
  const Watch* outer;
};

void Watch::check() const {
  if (interrupted) throw Stopped{};
  if (!began_the_loop || !interrupt_check || Clock::now() < next_check) return;
  next_check = Clock::now() + kInterruptPeriod;
  try {
    const Watching apart(nullptr);  // a signal handler may run loops of its own
    interrupt_check.load()();
  } catch (...) {
    interrupted = true;
    throw;
  }
}

}  // namespace

size_t usable_cpus() {
#if defined(__linux__)
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
    return std::min<size_t>(CPU_COUNT(&cpus), cpu_quota);
#endif
  return std::clamp<size_t>(std::thread::hardware_concurrency(), 1, cpu_quota);
}

void set_cpu_quota(size_t cpus) { cpu_quota = std::clamp<size_t>(cpus, 1, kMaxThreads); }
void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void report_work(double nanoseconds) {
  if ((unreported += nanoseconds) < kNanosecondsPerPiece || !current_watch) return;
  unreported = 0;
  current_watch->check();
}

void parallel_for(size_t count, size_t threads, double nanoseconds_each,
                  const std::function<void(size_t, size_t)>& body, size_t longest) {
  const size_t worthwhile =
      std::min({count, size_t(count * nanoseconds_each / kNanosecondsPerThread), kMaxThreads});
  threads = worthwhile < 2 ? 1 : std::min(worthwhile, threads ? threads : usable_cpus());
  longest = std::min(longest, size_t(kNanosecondsPerPiece / nanoseconds_each) + 1);

  std::atomic<size_t> next{0};
  // A loop inside another stops with it.
  std::atomic<bool> own_flag{false};
  const Watch own = current_watch ? *current_watch : Watch{own_flag, true};
  std::atomic<bool>& interrupted = own.interrupted;
  std::mutex failure_lock;
  std::exception_ptr failure;
  size_t failed_rank = SIZE_MAX;
  // An interrupt comes first, and then the earliest item.
  const auto fail = [&](size_t begin) {
    next = count;
    const size_t rank = current_watch->began_the_loop && interrupted ? 0 : begin + 1;
    const std::lock_guard guard(failure_lock);
    if (rank >= failed_rank) return;
    failed_rank = rank;
    failure = std::current_exception();
  };
  const auto work = [&] {
    for (size_t begin = next; begin < count; begin = next) {
      // Pieces shrink towards the end, so that the threads finish together.
      const size_t share = threads == 1 ? count - begin : (count - begin) / (4 * threads) + 1;
      const size_t end = begin + std::min(share, longest);
      if (!next.compare_exchange_strong(begin, end)) continue;
      try {
        body(begin, end);
        report_work((end - begin) * nanoseconds_each);
      } catch (...) {
        fail(begin);
      }
    }
  };

  const Watching watching(&own);
  if (threads == 1) {
    work();
  } else {
    Helpers helpers(threads - 1, [&] {
      const Watch watch{interrupted, false};
      const Watching helping(&watch);
      work();
    });
    work();
    while (!helpers.finish_within(kInterruptPeriod)) {
      try {
        if (!interrupted) own.check();
      } catch (...) {
        fail(0);
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace adawidth

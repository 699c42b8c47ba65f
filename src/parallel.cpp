#include "parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#if defined(__linux__)
#include <sched.h>
#endif

namespace adawidth {

constexpr double kNanosecondsPerThread = 120e3;
constexpr size_t kMaxThreads = 1024;

size_t usable_cpus() {
#if defined(__linux__)
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return std::max(1u, std::thread::hardware_concurrency());
}

void parallel_for(size_t count, size_t threads, double nanoseconds_each,
                  const std::function<void(size_t, size_t)>& body) {
  const size_t worthwhile =
      std::min({count, size_t(count * nanoseconds_each / kNanosecondsPerThread), kMaxThreads});
  if (worthwhile < 2 || threads == 1) return body(0, count);
  threads = std::min(worthwhile, threads ? threads : usable_cpus());

  std::atomic<size_t> next{0};
  std::mutex failure_lock;
  std::exception_ptr failure;
  size_t failed_at = count;
  const auto work = [&] {
    // Chunks shrink towards the end, so that the threads finish together.
    for (size_t begin = next; begin < count; begin = next) {
      const size_t end = begin + (count - begin) / (4 * threads) + 1;
      if (!next.compare_exchange_strong(begin, end)) continue;
      try {
        body(begin, end);
      } catch (...) {
        next = count;
        const std::lock_guard guard(failure_lock);
        if (begin < failed_at) failed_at = begin, failure = std::current_exception();
      }
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // At the process's thread limit, those that did start share the work.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace adawidth

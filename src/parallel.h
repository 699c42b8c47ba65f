// Runs a loop on several threads, and lets the user interrupt it.
#pragma once

#include <cstddef>
#include <functional>

namespace adawidth {

// The CPUs that this process may run on, or its quota if that is less.
size_t usable_cpus();
void set_cpu_quota(size_t cpus);

// `check` throws if the user wants the call to stop. Only a thread that began a loop calls it.
void set_interrupt_check(void (*check)());

// Tells the running loop of some work done. Throws once the loop was interrupted or has failed.
void report_work(double nanoseconds);

// Calls body(begin, end) over [0, count), at most `longest` items at a time and about in order, on
// up to `threads` threads (0: all usable), fewer when `nanoseconds_each` is too little to repay
// them. Rethrows the earliest item's exception.
void parallel_for(size_t count, size_t threads, double nanoseconds_each,
                  const std::function<void(size_t, size_t)>& body, size_t longest = ~size_t{0});

}  // namespace adawidth

// Runs a loop on threads that live for one call, so nothing is left to break across fork.
#pragma once

#include <cstddef>
#include <functional>

namespace adawidth {

// The CPUs that this process may run on.
size_t usable_cpus();

// Calls body(begin, end) over [0, count) on up to `threads` threads (0: all usable), fewer when
// `nanoseconds_each` is too little to repay starting them. Rethrows the earliest item's exception.
void parallel_for(size_t count, size_t threads, double nanoseconds_each,
                  const std::function<void(size_t, size_t)>& body);

}  // namespace adawidth

// Threads that help one call, then wait a moment for the next before they end.
//
// Starting a thread takes as long as searching 100,000 rows, so calls in quick succession share
// them. None is left in an idle process, and a forked child starts without any.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>

namespace adawidth {

class Helpers {
 public:
  // Offers `work`, which must not throw, to so many threads. Fewer may come, or none.
  Helpers(size_t count, std::function<void()> work);
  Helpers(const Helpers&) = delete;

  // Withdraws the offer. True once all who took it have finished, which must come before the end.
  bool finish_within(std::chrono::milliseconds time);

 private:
  friend struct Pool;
  std::function<void()> work_;
  size_t wanted_;
  std::atomic<size_t> working_{0};
};

}  // namespace adawidth

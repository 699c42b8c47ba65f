#include "helpers.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace adawidth {
namespace {

// Waking a sleeping thread takes about as long as the first of these.
constexpr auto kSpinning = std::chrono::microseconds(50);
constexpr auto kLingering = std::chrono::milliseconds(20);

template <class Condition>
bool spin_until(Condition holds) {
  const auto end = std::chrono::steady_clock::now() + kSpinning;
  while (!holds() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
  return holds();
}

}  // namespace

struct Pool {
  std::mutex lock;
  std::condition_variable offered, finished;
  std::vector<Helpers*> offers;
  std::atomic<size_t> wanted{0};  // over all offers
  size_t idle = 0;

  // Never destroyed, since its threads may outlive the program's static objects.
  static Pool*& current() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { current() = new Pool; });
      return new Pool;
    }();
    return pool;
  }

  void serve() {
    const auto is_wanted = [&] { return wanted > 0; };
    for (;;) {
      spin_until(is_wanted);
      std::unique_lock guard(lock);
      const bool found = offered.wait_for(guard, kLingering, is_wanted);
      --idle;
      if (!found) return;
      Helpers& helpers = *offers.back();
      --wanted;
      if (--helpers.wanted_ == 0) offers.pop_back();
      ++helpers.working_;
      guard.unlock();
      helpers.work_();
      guard.lock();
      ++idle;
      if (--helpers.working_ == 0) finished.notify_all();
    }
  }
};

Helpers::Helpers(size_t count, std::function<void()> work)
    : work_(std::move(work)), wanted_(count) {
  Pool* pool = Pool::current();
  std::unique_lock guard(pool->lock);
  pool->offers.push_back(this);
  pool->wanted += count;
  try {
    for (; pool->idle < pool->wanted; ++pool->idle) std::thread([pool] { pool->serve(); }).detach();
  } catch (const std::exception&) {
    // At the process's limit of threads or memory, those that did start share the work.
  }
  guard.unlock();
  pool->offered.notify_all();
}

bool Helpers::finish_within(std::chrono::milliseconds time) {
  Pool& pool = *Pool::current();
  std::unique_lock guard(pool.lock);
  pool.offers.erase(std::remove(pool.offers.begin(), pool.offers.end(), this), pool.offers.end());
  pool.wanted -= wanted_;
  wanted_ = 0;
  guard.unlock();
  const auto done = [&] { return working_ == 0; };
  if (spin_until(done)) return true;
  guard.lock();
  return pool.finished.wait_for(guard, time, done);
}

}  // namespace adawidth

#include "scheduler.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace cuda_shim {

Position position;

namespace {

namespace context = boost::context;

constexpr unsigned kLanes = 32;
constexpr std::size_t kGuardBytes = 4096;
constexpr unsigned char kPoison = 0xFF;  // NaN in every floating type, and -1 as an index

std::string setting(const char* name, const char* fallback) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

class Order {
 public:
  std::vector<unsigned> of(unsigned count) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), 0U);
    if (reverse_) std::reverse(order.begin(), order.end());
    if (shuffled_) std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

 private:
  std::string name_ = setting("STERNWAY_SHIM_ORDER", "forward");
  bool reverse_ = name_ == "reverse";
  bool shuffled_ = !reverse_ && name_ != "forward";
  std::minstd_rand random_{shuffled_ ? static_cast<unsigned>(std::stoul(name_)) : 1U};
};

struct Thread {
  enum State { kReady, kAtShuffle, kAtBarrier, kReturned };

  context::fiber fiber;
  context::fiber scheduler;
  State state = kReturned;
  unsigned awaited = 0;
  bool vote = false;
  /// A lane may offer its next value before a slower one has read the last.
  std::array<std::uint64_t, 2> offered{};
  unsigned shuffles = 0;
  std::vector<std::pair<void*, const void*>> copies;

  void yield(State reason) {
    state = reason;
    scheduler = std::move(scheduler).resume();
  }
};

class Machine {
 public:
  bool run(unsigned blocks, unsigned threads, std::size_t shared_bytes, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    position.threads = threads;
    for (const unsigned block : order_.of(blocks)) {
      position.block = block;
      memory_.assign(shared_bytes + 2 * kGuardBytes, kPoison);
      const bool finished = run_block();
      const auto intact = [](auto first) {
        return std::count(first, first + kGuardBytes, kPoison) == kGuardBytes;
      };
      if (finished && intact(memory_.begin()) && intact(memory_.rbegin())) continue;
      for (Thread& thread : threads_) thread.fiber = {};
      return false;
    }
    return true;
  }

  Thread& thread(unsigned index) { return threads_[index]; }
  void* shared_memory() { return memory_.data() + kGuardBytes; }
  bool drops(std::string_view file) const { return !dropped_.empty() && file.ends_with(dropped_); }

 private:
  bool run_block() {
    const auto begin = threads_.begin();
    const auto end = begin + position.threads;
    for (auto each = begin; each != end; ++each) prepare(*each);
    for (;;) {
      for (const unsigned warp : order_.of((position.threads + kLanes - 1) / kLanes)) {
        if (!run_warp(warp * kLanes)) return false;
      }
      const auto at_barrier = [](const Thread& each) { return each.state == Thread::kAtBarrier; };
      const auto waiting = static_cast<unsigned>(std::count_if(begin, end, at_barrier));
      if (waiting == 0) return true;
      const bool voted =
          std::any_of(begin, end, [&](const Thread& each) { return at_barrier(each) && each.vote; });
      for (auto each = begin; each != end; ++each) {
        if (!at_barrier(*each)) continue;
        if (each->awaited != 0 && each->awaited != waiting) return false;
        each->state = Thread::kReady;
        each->vote = voted;
      }
    }
  }

  /// False if only some lanes reach a shuffle.
  bool run_warp(unsigned first) {
    const std::vector<unsigned> lanes = order_.of(std::min(kLanes, position.threads - first));
    for (;;) {
      unsigned shuffling = 0;
      for (const unsigned lane : lanes) {
        Thread& each = threads_[first + lane];
        if (each.state != Thread::kReady && each.state != Thread::kAtShuffle) continue;
        position.thread = first + lane;
        each.fiber = std::move(each.fiber).resume();
        shuffling += each.state == Thread::kAtShuffle ? 1 : 0;
      }
      if (shuffling != kLanes) return shuffling == 0;
    }
  }

  void prepare(Thread& each) {
    each.state = Thread::kReady;
    each.shuffles = 0;
    each.copies.clear();
    if (each.fiber) return;
    each.fiber = context::fiber([this, &each](context::fiber&& scheduler) -> context::fiber {
      each.scheduler = std::move(scheduler);
      for (;;) {
        (*kernel_)();
        each.yield(Thread::kReturned);
      }
    });
  }

  Order order_;
  std::string dropped_ = setting("STERNWAY_SHIM_DROP_BARRIERS", "");
  const std::function<void()>* kernel_ = nullptr;
  std::vector<unsigned char> memory_;
  std::vector<Thread> threads_{1024};
};

Machine& machine() {
  static auto* const instance = new Machine;  // its fibers never finish
  return *instance;
}

Thread& current() { return machine().thread(position.thread); }

}  // namespace

bool run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel) {
  return machine().run(blocks, threads, shared_bytes, kernel);
}

void* shared_memory() { return machine().shared_memory(); }

int block_barrier(const char* file, unsigned threads, bool vote) {
  Thread& me = current();
  me.vote = vote;
  me.awaited = threads;
  if (!machine().drops(file)) me.yield(Thread::kAtBarrier);
  return me.vote ? 1 : 0;
}

std::uint64_t shuffle(std::uint64_t value, unsigned source) {
  Thread& me = current();
  const unsigned turn = me.shuffles++ % 2;
  me.offered[turn] = value;
  me.yield(Thread::kAtShuffle);
  return machine().thread(position.thread / kLanes * kLanes + source).offered[turn];
}

void start_copy(void* shared, const void* global) { current().copies.emplace_back(shared, global); }

void finish_copies() {
  struct alignas(16) Bytes {
    std::array<std::byte, 16> all;
  };
  for (const auto& [shared, global] : current().copies)
    *static_cast<Bytes*>(shared) = *static_cast<const Bytes*>(global);
  current().copies.clear();
}

}  // namespace cuda_shim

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

bool is_intact(const unsigned char* guard) {
  static const std::vector<unsigned char> untouched(kGuardBytes, kPoison);
  return std::memcmp(guard, untouched.data(), kGuardBytes) == 0;
}

class Order {
 public:
  std::vector<unsigned> of(unsigned count, unsigned first = 0) {
    std::vector<unsigned> order(count);
    std::iota(order.begin(), order.end(), first);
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

  /// Empty while it runs.
  context::fiber fiber;
  State state = kReturned;
  unsigned awaited = 0;
  bool vote = false;
  /// A lane may offer its next value before a slower one has read the last.
  std::array<std::uint64_t, 2> offered{};
  unsigned shuffles = 0;
  std::vector<std::pair<void*, const void*>> copies;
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
      if (finished && is_intact(memory_.data()) && is_intact(&memory_[kGuardBytes + shared_bytes])) continue;
      for (Thread& thread : threads_) thread.fiber = {};
      return false;
    }
    return true;
  }

  void yield(Thread::State reason) {
    running_->state = reason;
    shuffling_ += reason == Thread::kAtShuffle ? 1 : 0;
    run_next_lane();
  }

  Thread& running() { return *running_; }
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
    const unsigned count = std::min(kLanes, position.threads - first);
    lanes_ = order_.of(count, first);
    std::erase_if(lanes_, [&](unsigned lane) { return threads_[lane].state != Thread::kReady; });
    next_lane_ = shuffling_ = 0;
    if (!lanes_.empty()) run_next_lane();
    return shuffling_ == 0;
  }

  /// Switches take most of the time, so a lane hands over to the next, and only the warp's last to the host.
  void run_next_lane() {
    if (shuffling_ == kLanes) next_lane_ = shuffling_ = 0;
    previous_ = running_;
    running_ = &host_;
    if (next_lane_ < lanes_.size()) {
      position.thread = lanes_[next_lane_++];
      running_ = &threads_[position.thread];
    }
    context::fiber suspended = std::move(running_->fiber).resume();
    previous_->fiber = std::move(suspended);
  }

  void prepare(Thread& each) {
    each.state = Thread::kReady;
    each.shuffles = 0;
    each.copies.clear();
    if (each.fiber) return;
    each.fiber = context::fiber([this](context::fiber&& suspended) -> context::fiber {
      previous_->fiber = std::move(suspended);
      for (;;) {
        (*kernel_)();
        yield(Thread::kReturned);
      }
    });
  }

  Order order_;
  std::string dropped_ = setting("STERNWAY_SHIM_DROP_BARRIERS", "");
  const std::function<void()>* kernel_ = nullptr;
  std::vector<unsigned char> memory_;
  std::vector<Thread> threads_{1024};
  Thread host_;
  Thread* running_ = &host_;
  Thread* previous_ = nullptr;
  /// The threads of the running warp, in their order, and how many of them wait at the present shuffle.
  std::vector<unsigned> lanes_;
  unsigned next_lane_ = 0;
  unsigned shuffling_ = 0;
};

// It is never destroyed, since its fibers never finish.
Machine& machine = *new Machine;

}  // namespace

bool run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel) {
  return machine.run(blocks, threads, shared_bytes, kernel);
}

void* shared_memory() { return machine.shared_memory(); }

int block_barrier(const char* file, unsigned threads, bool vote) {
  Thread& me = machine.running();
  me.vote = vote;
  me.awaited = threads;
  if (!machine.drops(file)) machine.yield(Thread::kAtBarrier);
  return me.vote ? 1 : 0;
}

std::uint64_t shuffle(std::uint64_t value, unsigned source) {
  Thread& me = machine.running();
  const unsigned turn = me.shuffles++ % 2;
  me.offered[turn] = value;
  machine.yield(Thread::kAtShuffle);
  return machine.thread(position.thread / kLanes * kLanes + source).offered[turn];
}

void start_copy(void* shared, const void* global) { machine.running().copies.emplace_back(shared, global); }

void finish_copies() {
  struct alignas(16) Bytes {
    std::array<std::byte, 16> all;
  };
  for (const auto& [shared, global] : machine.running().copies)
    *static_cast<Bytes*>(shared) = *static_cast<const Bytes*>(global);
  machine.running().copies.clear();
}

}  // namespace cuda_shim

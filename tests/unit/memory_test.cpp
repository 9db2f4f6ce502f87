// Allocators, scratch, and how much memory calls take.
#include <cmath>
#include <cstring>
#include <thread>

#include "runtime/host_allocator.h"
#include "runtime/quotas.h"
#include "support.h"

namespace sternway::unit {
namespace {

bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % 64 == 0; }

Tensor cycling_labels(int64_t count, int64_t classes) {
  Indices labels(count);
  for (int64_t i = 0; i < count; ++i) labels[i] = 1 + i % (classes - 1);
  return indices(labels);
}

TEST(HostAllocator, ReusesABlockForARequestOfAboutItsSize) {
  HostAllocator allocator(1 << 20);
  void* const first = allocator.allocate(1000, nullptr);
  allocator.deallocate(first, 1000, nullptr);
  EXPECT_EQ(allocator.cached_bytes(), 1024U);
  EXPECT_EQ(allocator.allocate(1024, nullptr), first);
  EXPECT_EQ(allocator.cached_bytes(), 0U);
  allocator.deallocate(first, 1024, nullptr);
  allocator.empty_cache();
  EXPECT_EQ(allocator.cached_bytes(), 0U);
}

TEST(HostAllocator, DropsTheLongestIdleBlocksToStayInBounds) {
  HostAllocator allocator(4096);
  for (const std::size_t bytes : {2048, 1024, 1536, 5000})
    allocator.deallocate(allocator.allocate(bytes, nullptr), bytes, nullptr);
  EXPECT_EQ(allocator.cached_bytes(), 1024U + 1536U);
}

TEST(HostAllocator, ResultsOfVariedLengthsShareOneBlock) {
  constexpr std::size_t kMegabyte = 1 << 20;
  HostAllocator allocator(1024 * kMegabyte);
  for (std::size_t step = 0; step < 100; ++step) {
    const std::size_t bytes = (8 + step * 7 % 25) * kMegabyte;
    allocator.deallocate(allocator.allocate(bytes, nullptr), bytes, nullptr);
  }
  EXPECT_EQ(allocator.cached_bytes(), 32 * kMegabyte);
}

TEST(HostAllocator, GivesBackABlockThatIsNotReused) {
  HostAllocator allocator(1 << 20);
  allocator.deallocate(allocator.allocate(1 << 16, nullptr), 1 << 16, nullptr);
  // The first sweep marks the block as idle, and the second finds it still so.
  for (int sweep = 0; sweep < 2; ++sweep) {
    EXPECT_GE(allocator.cached_bytes(), 1U << 16);
    std::this_thread::sleep_for(BlockCache::kSweepPeriod);
    for (std::uint64_t i = 0; i < BlockCache::kRequestsPerSweep; ++i)
      allocator.deallocate(allocator.allocate(1024, nullptr), 1024, nullptr);
  }
  EXPECT_EQ(allocator.cached_bytes(), 1024U);
}

TEST(HostAllocator, BlocksAreAlignedAndNeverShared) {
  constexpr std::size_t kLimit = 50'000;
  HostAllocator allocator(kLimit);
  std::array<std::span<char>, 37> held{};
  for (std::size_t step = 0; step < 3000; ++step) {
    const std::size_t slot = step * step % held.size();
    if (const auto block = held[slot]; !block.empty()) {
      ASSERT_EQ(std::string(block.data(), block.size()), std::string(block.size(), static_cast<char>(slot)));
      allocator.deallocate(block.data(), block.size(), nullptr);
    }
    const std::size_t bytes = 1 + step * 7919 % (std::size_t{4} << step % 15);
    held[slot] = {static_cast<char*>(allocator.allocate(bytes, nullptr)), bytes};
    std::memset(held[slot].data(), static_cast<int>(slot), bytes);
    ASSERT_TRUE(is_aligned(held[slot].data()));
    ASSERT_LE(allocator.cached_bytes(), kLimit);
  }
  for (const auto block : held) {
    if (!block.empty()) allocator.deallocate(block.data(), block.size(), nullptr);
  }
}

TEST(HostAllocator, TheDefaultOneCanBeEmptiedAndOutlivesAFailure) {
  ramp({1000});
  if (std::getenv("STERNWAY_CACHE_MB") == nullptr) {
    EXPECT_GT(host_allocator().cached_bytes(), 0U);
  }
  empty_cache();
  EXPECT_EQ(host_allocator().cached_bytes(), 0U);
  EXPECT_TRUE(refuses<MemoryError>([] { Tensor::empty({INT64_MAX}, DType::int8); },
                                   {"empty:", "int8", "does not fit"}));
  EXPECT_EQ(floats(ramp({2})), (Floats{0, 1}));
}

#ifdef __linux__
TEST(HostAllocator, RefusesABlockThatCouldNeverBeFilled) {
  EXPECT_TRUE(refuses<MemoryError>([] { Tensor::empty({usable_memory() + 1}, DType::int8); }, {"empty:"}));
  EXPECT_EQ(Tensor::empty({int64_t{1} << 28}, DType::int8).numel(), int64_t{1} << 28);
}
#endif

TEST(Scratch, ReturnsItsBlocksEvenAfterAnError) {
  WatchedAllocator allocator;
  {
    Scratch scratch(current_context());
    for (int i = 0; i < 16; ++i) EXPECT_TRUE(is_aligned(scratch.take<double>(3)));
    EXPECT_EQ(allocator.live_bytes, 16U * 24);
    EXPECT_TRUE(refuses([&] { scratch.take<char>(1); }, {"scratch:", "at most 16"}));
  }
  EXPECT_EQ(allocator.live_bytes, 0U);
  Scratch scratch(current_context());
  scratch.take<double>(0);
  EXPECT_TRUE(refuses([&] { scratch.take<double>(-1); }, {"scratch:", "count is -1"}));
  EXPECT_TRUE(refuses<MemoryError>([&] { scratch.take<double>(INT64_MAX); }, {"scratch:", "64 bits"}));
  EXPECT_EQ(allocator.requests, 16);
}

TEST(FailingAllocator, TheErrorNamesTheOperatorAndTheNextCallWorks) {
  const Tensor logits = ramp({30, 1, 5});
  const Tensor nodes = ramp({1, 3, 8, 5});
  const Tensor targets = cycling_labels(7, 5);
  const Tensor signal = Tensor::borrow({logits.view().buffer, 0, DType::float32, kCpu, {5, 30}, {1, 5}});
  const std::vector<std::pair<const char*, std::function<Tensor()>>> calls{
      {"softmax:", [&] { return softmax(signal); }},
      {"logsumexp:",
       [&] {
         return logsumexp(logits, {{0, 2}});
       }},
      {"frame:", [&] { return frame(signal, 4, 2); }},
      {"overlap_add:", [&] { return overlap_add(signal, 2); }},
      {"concat:",
       [&] {
         return concat({signal, signal}, 1);
       }},
      {"ctc_loss_and_grad:", [&] { return ctc_loss_and_grad(logits, targets).grad; }},
      {"rnnt_loss_and_grad:", [&] { return rnnt_loss_and_grad(nodes, targets).grad; }}};
  for (const auto& [name, call] : calls) {
    const Floats expected = floats(call());
    WatchedAllocator allocator;
    call();
    for (int64_t request = 0, count = allocator.requests; request < count; ++request) {
      allocator.failing_request = allocator.requests + request;
      EXPECT_TRUE(refuses<MemoryError>(call, {name, "the test's allocator is empty"}));
      EXPECT_EQ(allocator.live_bytes, 0U);
    }
    EXPECT_EQ(floats(call()), expected);
  }
}

TEST(MemoryUse, ATinyCallWithOutAllocatesNothing) {
  const Tensor x = ramp({2, 4});
  const Tensor y = ramp({2, 4});
  const Tensor sums = ramp({2});
  const Tensor frames = ramp({2, 2, 3});
  const Tensor halves = ramp({2, 4}, DType::float16);
  const TensorArray rows{ramp({1, 4}), ramp({1, 4})};
  const std::vector<std::pair<const char*, std::function<void()>>> calls{
      {"softmax", [&] { softmax(x, {}, y); }},
      {"softmax in place", [&] { softmax(y, {}, y); }},
      {"softmax_grad", [&] { softmax_grad(x, x, -1, y); }},
      {"log_softmax", [&] { log_softmax(x, 0, y); }},
      {"log_softmax_grad", [&] { log_softmax_grad(x, x, -1, y); }},
      {"logsumexp", [&] { logsumexp(x, {{1}}, sums); }},
      {"logsumexp_grad", [&] { logsumexp_grad(x, sums, sums, {{1}}, y); }},
      {"frame", [&] { frame(x, 2, 1, {}, frames); }},
      {"frame_grad", [&] { frame_grad(x, frames, 2, 1, {}, y); }},
      {"overlap_add", [&] { overlap_add(frames, 1, {}, y); }},
      {"concat", [&] { concat(rows, 0, y); }},
      {"cast", [&] { cast(x, DType::float16, halves); }},
      {"assign", [&] { assign(x, y); }}};
  for (const auto& [name, call] : calls) {
    call();
    const WatchedAllocator allocator;
    const int64_t before = heap_allocations();
    call();
    const int64_t made = heap_allocations() - before;
    EXPECT_EQ(made, 0) << name;
    EXPECT_EQ(allocator.requests, 0) << name;
  }
  const int64_t before = heap_allocations();
  softmax(x);
  EXPECT_GT(heap_allocations(), before) << "allocations are not being counted";
}

TEST(MemoryUse, GradientsAndFramesNeedNoFullSizeTemporary) {
  const Tensor x = Tensor::zeros({64, 128, 128});
  const Tensor grad = assign(x);
  const Tensor frames = frame(x, 32, 16);
  const std::array<Dims, 4> axis_sets{{{2}, {1}, {0, 2}, {}}};
  TensorArray sums;
  for (const Dims& axes : axis_sets) sums.push_back(logsumexp(x, {axes}));
  const WatchedAllocator allocator;
  for (std::size_t i = 0; i < sums.size(); ++i) logsumexp_grad(x, sums[i], sums[i], {axis_sets[i]}, grad);
  frame(x, 32, 16, {}, frames);
  frame_grad(x, frames, 32, 16, {}, grad);
  overlap_add(frames, 16, {}, grad);
  EXPECT_LT(allocator.peak_bytes, x.numel() * sizeof(float) / 4);
}

TEST(MemoryUse, AnUnneededGradientCostsNothing) {
  const TensorArray xs{ramp({1000}), ramp({2})};
  const Tensor upstream = concat(xs);
  const WatchedAllocator allocator;
  EXPECT_EQ(floats(concat_grad(xs, upstream, 0, {false, true})[1]), (Floats{0, 1}));
  EXPECT_LT(allocator.peak_bytes, 1000U);
}

TEST(MemoryUse, ATransducerGradientInPlaceNeedsNoSecondTensor) {
  const Tensor targets = cycling_labels(20, 500);
  for (const bool is_tdt : {false, true}) {
    const Tensor logits = Tensor::zeros({1, 100, 21, 512});
    const LossAndGrad out{.loss = {}, .grad = logits};
    const WatchedAllocator allocator;
    const LossAndGrad result = is_tdt
                                   ? tdt_loss_and_grad(logits, targets, {}, {}, {.durations = {0, 1, 2}}, out)
                                   : rnnt_loss_and_grad(logits, targets, {}, {}, {}, out);
    EXPECT_EQ(result.grad.data<float>(), logits.data<float>());
    EXPECT_LT(logits.data<float>()[0], 0);
    EXPECT_LT(allocator.peak_bytes, logits.numel() * sizeof(float) / 8);
  }
}

TEST(MemoryUse, LongCtcTakesUnder100Megabytes) {
  const Tensor logits = Tensor::zeros({20'000, 1, 32});
  const Tensor targets = cycling_labels(4000, 32);
  const WatchedAllocator allocator;
  const double loss = ctc_loss_and_grad(logits, targets).loss.item();
  EXPECT_LT(allocator.peak_bytes, 100'000'000U);
  // Each path has probability 32^-T, and T + L choose 2 L of them spell a target without repeats.
  const double exact =
      20'000 * std::log(32.0) - (std::lgamma(24'001.0) - std::lgamma(8001.0) - std::lgamma(16'001.0));
  EXPECT_NEAR(loss, exact, exact * 4 * std::numeric_limits<float>::epsilon());
}

}  // namespace
}  // namespace sternway::unit

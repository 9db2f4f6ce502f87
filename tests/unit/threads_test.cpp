// The pool, a host's executor, the count of usable cores, and each thread's floating-point mode.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <fstream>
#include <latch>
#include <thread>

#include "array.h"
#include "buffer.h"
#include "runtime/quotas.h"
#include "support.h"

namespace sternway::unit {
namespace {

class Threads : public testing::Test {
 protected:
  void SetUp() override { set_num_threads(3); }
  void TearDown() override { set_num_threads(before_); }

 private:
  int before_ = get_num_threads();
};

template <class Body>
void run_tasks(int64_t count, Body body) {
  current_context().executor->run(
      count, [](void* closure, int64_t index) { (*static_cast<Body*>(closure))(index); }, &body);
}

bool runs_each_task_once(int64_t count) {
  std::vector<std::atomic<int>> calls(count);
  run_tasks(count, [&](int64_t index) { ++calls[index]; });
  return std::count(calls.begin(), calls.end(), 1) == count;
}

/// Returns only if the pool runs three tasks at once, and otherwise lets the alarm end the process.
void meet_on_three_threads() {
  alarm(120);
  std::latch meeting(3);
  run_tasks(3, [&](int64_t) { meeting.arrive_and_wait(); });
  alarm(0);
}

/// Calls on inputs that are large enough for threads, with subnormals, and that raise every exception.
class Workload {
 public:
  Workload() {
    table::Random random("workload");
    table::Array scores = random.normal({200, 8, 128}, DType::float32, 30);
    scores_ = table::upload(scores, kCpu);
    for (int64_t i = 0; i < scores.size(); i += 1001)
      scores.set(i, i % 3 == 0 ? table::kInf : i % 3 == 1 ? 1e-40 : -3e38);
    edges_ = table::upload(scores, kCpu);
    tiny_ = table::upload(random.normal({200, 8, 128}, DType::float32, 1e-39), kCpu);
    doubles_ = table::upload(random.any_bits({100'000}, DType::float64), kCpu);
    integers_ = table::upload(random.any_bits({100'000}, DType::int64), kCpu);
  }

  std::vector<std::vector<table::Bits>> results() const {
    const LossAndGrad ctc = ctc_loss_and_grad(scores_, targets_, {}, {}, {.reduction = Reduction::mean});
    std::vector<std::vector<table::Bits>> bits;
    for (const Tensor& result :
         {ctc.loss, ctc.grad, ctc_loss_grad(scores_, ctc.loss), softmax(edges_), log_softmax(edges_, 0),
          logsumexp(scores_), softmax_grad(scores_, tiny_), overlap_add(edges_, 3), overlap_add(tiny_, 3),
          cast(edges_, DType::float16), cast(tiny_, DType::float64), cast(tiny_, DType::boolean),
          cast(edges_, DType::int32), cast(doubles_, DType::float32), cast(doubles_, DType::bfloat16),
          cast(integers_, DType::float32)}) {
      bits.push_back(table::download(result).bits);
    }
    return bits;
  }

 private:
  Tensor scores_, edges_, tiny_, doubles_, integers_;
  Tensor targets_ = indices({1, 2, 3, 4, 5, 6, 7, 8, 8, 8, 6, 5, 4, 3, 2, 1}, {8, 2});
};

/// Runs tasks last to first on the calling thread.
class ReversingExecutor final : public Executor {
 public:
  int concurrency() const override { return 7; }
  void run(int64_t count, Task task, void* closure) override {
    tasks += count;
    while (count > 0) task(closure, --count);
  }

  int64_t tasks = 0;
};

TEST_F(Threads, ThePoolRunsEachTaskOnceAtAnySize) {
  for (const int threads : {1, 5, 2, 9}) {
    set_num_threads(threads);
    EXPECT_EQ(get_num_threads(), threads);
    for (int64_t count = 0; count < 200; ++count) ASSERT_TRUE(runs_each_task_once(count));
  }
  EXPECT_TRUE(refuses([] { set_num_threads(0); }, {"set_num_threads:", "count is 0", "from 1"}));
  EXPECT_EQ(get_num_threads(), 9);
}

TEST_F(Threads, ThePoolServesManyCallersAndNestedOnes) {
  std::atomic<int> right{0};
  std::vector<std::thread> callers(6);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int i = 0; i < 100; ++i) run_tasks(4, [&](int64_t) { right += runs_each_task_once(9) ? 1 : 0; });
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(right, 6 * 100 * 4);
}

TEST_F(Threads, ThePoolStartsAfreshInAForkedChild) {
  meet_on_three_threads();
  std::atomic<bool> done{false};
  std::thread busy([&] {
    while (!done) run_tasks(8, [](int64_t) { Tensor::empty({100}); });
  });
  for (int attempt = 0; attempt < 10; ++attempt) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      const bool works = logsumexp(Tensor::zeros({1})).item() == 0;
      meet_on_three_threads();
      _exit(works ? 0 : 1);
    }
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
  done = true;
  busy.join();
}

/// Holds its thread inside the one request that it serves, until it is let go.
class StallingAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, void* stream) override {
    entered.count_down();
    let_go.wait();
    return source_->allocate(bytes, stream);
  }
  void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override {
    source_->deallocate(buffer, bytes, stream);
  }

  std::latch entered{1};
  std::latch let_go{1};

 private:
  Allocator* source_ = current_context().allocator;
};

TEST_F(Threads, AChildForkedDuringABackwardCanRunItsOwn) {
  StallingAllocator allocator;
  const Tensor x = leaf({2});
  const Tensor upstream = ramp({2});
  x.backward(upstream);
  std::thread adding([&] {
    const ContextScope scope({.allocator = &allocator});
    x.backward(upstream);
  });
  allocator.entered.wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    x.backward();
    _exit(floats(x.grad()) == Floats{1, 2} ? 0 : 1);
  }
  allocator.let_go.count_down();
  adding.join();
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(floats(x.grad()), (Floats{0, 2}));
}

TEST_F(Threads, AHostsExecutorGivesTheSameBits) {
  const Workload workload;
  const auto expected = workload.results();
  ReversingExecutor executor;
  const ContextScope scope({.executor = &executor});
  EXPECT_TRUE(workload.results() == expected);
  EXPECT_GT(executor.tasks, 16);
}

TEST(ContextScope, NestsInheritsAndBelongsToOneThread) {
  const Context defaults = current_context();
  ReversingExecutor executor;
  {
    const WatchedAllocator allocator;
    {
      const ContextScope inner({.stream = &executor, .executor = &executor});
      const Context context = current_context();
      EXPECT_TRUE(context.allocator == &allocator && context.executor == &executor &&
                  context.stream == &executor);
      EXPECT_EQ(current_context(kMeta).executor, defaults.executor);
      std::thread([&] { EXPECT_EQ(current_context().allocator, defaults.allocator); }).join();
    }
    EXPECT_EQ(current_context().executor, defaults.executor);
    const Tensor tensor = Tensor::empty({5});
    EXPECT_EQ(allocator.live_bytes, 20U);
  }
  EXPECT_EQ(current_context().allocator, defaults.allocator);
}

/// The control bits that vector arithmetic obeys; a hostile mode flushes subnormals and, on x86, traps.
#if defined(__x86_64__)
std::uint64_t control_bits() { return __builtin_ia32_stmxcsr() & ~0x3fU; }
void make_hostile() { __builtin_ia32_ldmxcsr((control_bits() | 0x8040) & ~0x0e80U); }
#elif defined(__aarch64__)
std::uint64_t control_bits() {
  std::uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void make_hostile() { asm volatile("msr fpcr, %0" : : "r"(control_bits() | 1U << 24)); }
#else
std::uint64_t control_bits() { return std::fegetround(); }
void make_hostile() {}
#endif

TEST_F(Threads, TheCallersFloatingPointModeIsKeptAndChangesNoResult) {
  const Workload workload;
  const std::uint64_t standard = control_bits();
  const auto expected = workload.results();
  EXPECT_EQ(control_bits(), standard);
  for (const int rounding : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    set_num_threads(rounding == FE_UPWARD ? 1 : 3);
    std::fenv_t saved;
    std::fegetenv(&saved);
    std::fesetround(rounding);
    make_hostile();
    const std::uint64_t before = control_bits();
    const auto got = workload.results();
    const std::uint64_t after = control_bits();
    std::fesetenv(&saved);
    EXPECT_EQ(after, before);
    for (std::size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(got[i] == expected[i]) << "result " << i;
  }
}

/// A machine of 64 cores, 1000 bytes of memory and 500 of swap, in files.
class Cgroups : public testing::Test {
 protected:
  void write(const std::filesystem::path& file, const char* contents) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << contents;
  }
  int cores() const { return cores_allowed({root_ / "membership", root_}, 64); }
  int64_t bytes() const { return bytes_allowed({root_ / "membership", root_}, 1000, 500); }
  void TearDown() override { std::filesystem::remove_all(root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "sternway_cgroup_" + std::to_string(getpid());
};

TEST_F(Cgroups, Version2TakesTheTightestAncestorRoundedUp) {
  write("membership", "0::/a/b\n");
  write("a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(cores(), 64);
  write("cpu.max", "800000 100000\n");
  EXPECT_EQ(cores(), 8);
  write("a/cpu.max", "250000 100000\n");
  EXPECT_EQ(cores(), 3);
  for (const char* elsewhere : {"0::/\n", "0::/not/mounted\n"}) {
    write("membership", elsewhere);
    EXPECT_EQ(cores(), 8) << elsewhere;
  }
}

TEST_F(Cgroups, Version1HasTwoFiles) {
  write("membership", "3:cpuset:/\n2:cpu,cpuacct:/a\n0::/\n");
  write("cpu,cpuacct/a/cpu.cfs_period_us", "100000\n");
  write("cpu,cpuacct/a/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cores(), 64);
  write("cpu,cpuacct/a/cpu.cfs_quota_us", "5000\n");
  EXPECT_EQ(cores(), 1);
}

TEST_F(Cgroups, Version2LimitsMemoryAndSwapApart) {
  write("membership", "0::/a/b\n");
  write("a/b/memory.max", "max\n");
  write("a/b/memory.swap.max", "max\n");
  EXPECT_EQ(bytes(), 1000 + 500);
  write("a/memory.max", "300\n");
  write("a/memory.swap.max", "9000\n");
  EXPECT_EQ(bytes(), 300 + 500);
  write("memory.swap.max", "20\n");
  EXPECT_EQ(bytes(), 300 + 20);
  write("a/b/memory.swap.max", "0\n");
  EXPECT_EQ(bytes(), 300);
}

TEST_F(Cgroups, Version1LimitsMemoryAndItsSumWithSwap) {
  write("membership", "4:memory:/a/b\n1:cpu:/\n0::/\n");
  write("memory/a/b/memory.limit_in_bytes", "9223372036854771712\n");
  write("memory/a/b/memory.memsw.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(bytes(), 1000 + 500);
  write("memory/a/b/memory.limit_in_bytes", "300\n");
  EXPECT_EQ(bytes(), 300 + 500);
  write("memory/a/memory.memsw.limit_in_bytes", "320\n");
  EXPECT_EQ(bytes(), 320);
}

TEST_F(Cgroups, NonsenseMeansNoLimit) {
  EXPECT_EQ(cores(), 64);
  EXPECT_EQ(bytes(), 1000 + 500);
  write("membership", "0::/\n");
  for (const char* contents : {"", "many", "100000", "100000 0", "0 100000"}) {
    write("cpu.max", contents);
    EXPECT_EQ(cores(), 64) << contents;
  }
  for (const char* contents : {"", "many", "-1", "99999999999999999999"}) {
    write("memory.max", contents);
    write("memory.swap.max", contents);
    EXPECT_EQ(bytes(), 1000 + 500) << contents;
  }
}

#ifdef __linux__
TEST(UsableCores, FollowTheAffinityMask) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(usable_cores(), 1);
  }).join();
}
#endif

}  // namespace
}  // namespace sternway::unit

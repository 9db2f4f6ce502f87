// libFuzzer's entry. Besides what the sanitizers see, it is a finding when a call throws anything but
// `Error`, writes where it was not asked to, or gives bits that depend on stale memory or on the order of its
// tasks.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <optional>
#include <random>
#include <set>

#include "buffer.h"
#include "calls.h"
#include "skipping.h"
#include "sternway/sternway.h"

namespace sternway::fuzz {
namespace {

// Memory is this short during a call, so that running out is common and no call takes long.
constexpr std::size_t kLargestBlock = std::size_t{4} << 20;
bool memory_is_short = false;

void require(bool condition, const char* otherwise) {
  if (condition) return;
  std::fprintf(stderr, "sternway_fuzz: %s\n", otherwise);
  std::abort();
}

/// Gives out blocks full of `poison`, and either runs tasks in order or claims five threads and reverses
/// them.
class Host final : Allocator, Executor {
 public:
  Host(std::uint8_t poison, bool reverses) : poison_(poison), reverses_(reverses) { memory_is_short = true; }
  ~Host() override { memory_is_short = false; }

 private:
  void* allocate(std::size_t bytes, void* /*stream*/) override {
    void* block = nullptr;
    if (bytes > kLargestBlock || posix_memalign(&block, 64, bytes) != 0) throw MemoryError("memory is short");
    return std::memset(block, poison_, bytes);
  }
  void deallocate(void* block, std::size_t /*bytes*/, void* /*stream*/) noexcept override {
    std::free(block);
  }

  int concurrency() const override { return reverses_ ? 5 : 1; }
  void run(int64_t count, Task task, void* closure) override {
    for (int64_t i = 0; i < count; ++i) task(closure, reverses_ ? count - 1 - i : i);
  }

  std::uint8_t poison_;
  bool reverses_;
  ContextScope scope_{{.executor = this, .allocator = this}};
};

/// The bits of every result and gradient.
using Outcome = std::vector<std::vector<table::Bits>>;

void record(const Tensor& tensor, Outcome& outcome) {
  if (!tensor.defined() || tensor.device() != kCpu || tensor.numel() == 0) return;
  memory_is_short = false;
  outcome.push_back(table::download(tensor).bits);
  memory_is_short = true;
}

TensorArray call_watched(const Call& call, const TensorArray& out, const Operands& make) {
  const auto before = make.memory();
  try {
    TensorArray results = call(out);
    require(!out.empty() || make.memory() == before, "a call without `out` changed an input");
    return results;
  } catch (const MemoryError&) {
    throw;  // scratch may run out once a kernel has begun
  } catch (const Error&) {
    require(make.memory() == before, "a refused call wrote to its arguments");
    throw;
  }
}

void differentiate_twice(const Tensor& result, Operands& make, Outcome& outcome) {
  const TensorArray leaves = make.leaves();
  for (const Tensor& leaf : leaves) leaf.clear_grad();
  result.backward(make.like(result), true);
  for (const Tensor& leaf : leaves) {
    if (const Tensor grad = leaf.grad(); grad.defined()) grad.backward();
    record(leaf.grad(), outcome);
  }
}

void play(Operands& make, Outcome& outcome) {
  const Call call = choose_call(make);
  const TensorArray results = call_watched(call, {}, make);
  for (const Tensor& result : results) record(result, outcome);

  // Twice at times, so that gradients of either layout are added up.
  for (const Tensor& result : results) {
    if (!result.defined() || !result.requires_grad() || make.one_in(8)) continue;
    for (int64_t passes = 1 + make.below(2); passes > 0; --passes) {
      const bool any_layout = result.layout() == Layout::dense;
      result.backward(!make.flag() ? Tensor()
                      : any_layout ? make.in_any_layout(result.shape(), result.dtype())
                                   : make.like(result));
    }
  }
  for (const Tensor& leaf : make.leaves()) record(leaf.grad(), outcome);
  if (!results.empty() && results[0].defined() && results[0].requires_grad() && make.flag())
    differentiate_twice(results[0], make, outcome);

  if (!make.flag()) return;
  std::optional<NoGradScope> no_grad;
  if (!make.stray()) no_grad.emplace();
  TensorArray out;
  for (const Tensor& result : results)
    out.push_back(result.defined() && !make.one_in(8) ? make.destination(result) : Tensor());
  for (const Tensor& result : call_watched(call, out, make)) record(result, outcome);
}

/// Names at exit the operators whose kernels never ran, so that a new one cannot be left without a recipe.
struct Unreached {
  Unreached() {
    for (const KernelKey& key : kernels()) {
      if (key.backend == Backend::cpu) names.insert(key.op);
    }
  }
  ~Unreached() {
    for (const std::string& name : names) std::fprintf(stderr, "sternway_fuzz: %s never ran\n", name.c_str());
  }

  std::set<std::string> names;
};

std::set<std::string>& unreached_names() {
  static Unreached unreached;
  return unreached.names;
}

/// Nothing if memory ran out, since more threads may need more scratch.
std::optional<Outcome> outcome_of(std::span<const std::uint8_t> bytes, std::uint8_t poison, bool reverses) {
  std::set<std::string>& unreached = unreached_names();
  const Host host(poison, reverses);
  const Profile profile;
  Operands make(bytes, poison);
  Outcome outcome;
  try {
    play(make, outcome);
  } catch (const MemoryError&) {
    return std::nullopt;
  } catch (const Error&) {
    outcome.emplace_back();
  }
  for (const OperatorTime& entry : profile.times()) unreached.erase(entry.op);
  return outcome;
}

/// Plays a fixed sequence of inputs until every operator has run. libFuzzer's own differ from run to run,
/// whatever its seed, and a short run can miss an operator that only a second derivative calls.
void reach_every_operator() {
  std::mt19937 random(1);
  std::vector<std::uint8_t> bytes(512);
  for (int tries = 0; tries < 5000 && !unreached_names().empty(); ++tries) {
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random());
    outcome_of(bytes, 0, false);
  }
}

}  // namespace
}  // namespace sternway::fuzz

// AddressSanitizer's own would end the process, instead of throwing, when a request is too large.
void* operator new(std::size_t bytes) {
  using namespace sternway::fuzz;
  void* const block = memory_is_short && bytes > 4 * kLargestBlock ? nullptr : std::malloc(bytes);
  return block != nullptr ? block : throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(bytes); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (sternway::skips_instruction_set()) std::_Exit(sternway::kSkipped);
  sternway::fuzz::reach_every_operator();
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace sternway::fuzz;
  const auto first = outcome_of({data, size}, 0xff, false);
  const auto second = outcome_of({data, size}, 0x3c, true);
  require(!first || !second || first == second, "the same call gave different bits");
  return 0;
}

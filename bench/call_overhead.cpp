// What a call on a tiny tensor costs from C++, in time and in heap allocations.
#include <benchmark/benchmark.h>
#include <sternway/sternway.h>

#include <cstdlib>
#include <new>
#include <string>

namespace {

using namespace sternway;

thread_local std::int64_t heap_allocations = 0;

using Call = Tensor (*)(const TensorArray& xs, const Tensor& out);

void time_call(benchmark::State& state, Call call, bool give_out) {
  const Tensor x = Tensor::from_values<float>({-3, -2, -1, 0, 1, 2, 3, 4});
  const TensorArray xs{x, assign(x)};
  const Tensor expected = call(xs, {});
  const Tensor out = give_out ? Tensor::zeros(expected.shape(), expected.dtype()) : Tensor();
  if (call(xs, out).to_vector<float>() != expected.to_vector<float>()) {
    state.SkipWithError("the result depends on where it is written");
    return;
  }
  const std::int64_t before = heap_allocations;
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(call(xs, out));
  const double allocations = heap_allocations - before;
  state.counters["allocations"] = {allocations, benchmark::Counter::kAvgIterations};
}

void add_case(const std::string& name, Call call) {
  benchmark::RegisterBenchmark((name + "/out").c_str(), time_call, call, true);
  benchmark::RegisterBenchmark((name + "/new").c_str(), time_call, call, false);
}

}  // namespace

// Not inlined, or GCC would see `new` paired with `free` and warn.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++heap_allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

int main(int argc, char** argv) {
  using Inputs = const TensorArray&;
  add_case("softmax", [](Inputs xs, const Tensor& out) { return softmax(xs[0], {}, out); });
  add_case("softmax_grad", [](Inputs xs, const Tensor& out) { return softmax_grad(xs[0], xs[1], -1, out); });
  add_case("logsumexp", [](Inputs xs, const Tensor& out) { return logsumexp(xs[0], {}, out); });
  add_case("frame", [](Inputs xs, const Tensor& out) { return frame(xs[0], 4, 2, {}, out); });
  add_case("concat", [](Inputs xs, const Tensor& out) { return concat(xs, 0, out); });
  add_case("cast", [](Inputs xs, const Tensor& out) { return cast(xs[0], DType::bfloat16, out); });
  add_case("assign", [](Inputs xs, const Tensor& out) { return assign(xs[0], out); });

  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
#ifdef __clang__
  benchmark::AddCustomContext("compiler", "Clang " __clang_version__);
#else
  benchmark::AddCustomContext("compiler", "GCC " __VERSION__);
#endif
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}

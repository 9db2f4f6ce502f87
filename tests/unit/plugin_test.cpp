// The host's side of plugin.h, against the probe of tests/plugin.
#include <dlfcn.h>

#include <cstdlib>
#include <set>
#include <thread>
#include <utility>

#include "../plugin/probe.h"
#include "sternway/plugin_host.h"
#include "support.h"

namespace sternway::unit {
namespace {

Probe& probe() {
  static Probe* const controls = reinterpret_cast<decltype(&probe_controls)>(
      dlsym(dlopen(STERNWAY_PROBE_PLUGIN, RTLD_NOW), "probe_controls"))();
  return *controls;
}

Device load_probe(const char* variant = "probe") {
  setenv("PROBE_VARIANT", variant, 1);
  return load_plugin(STERNWAY_PROBE_PLUGIN).front();
}

/// 1 MiB, whatever limit the tests run with.
Device load_probe_with_small_cache() {
  const char* const setting = std::getenv("STERNWAY_CACHE_MB");
  const std::string before = setting != nullptr ? setting : "";
  setenv("STERNWAY_CACHE_MB", "1", 1);
  const Device device = load_probe("small_cache");
  setenv("STERNWAY_CACHE_MB", before.c_str(), 1);
  return device;
}

class Plugins : public testing::Test {
  void SetUp() override { probe().failed = nullptr; }
  void TearDown() override {
    probe().failing_call = -1;
    probe().capacity = INT64_MAX;
    set_cpu_fallback(false);
    empty_cache();
    EXPECT_EQ(probe().live_bytes, 0);
    EXPECT_EQ(probe().live_streams, 0);
    EXPECT_STREQ(std::exchange(probe().breach, nullptr), nullptr);
  }
};

std::pair<std::size_t, std::size_t> registry_size() { return {devices().size(), kernels().size()}; }

// Both sides are within a few roundings of values no larger than about 10.
void expect_close(const Floats& got, const Floats& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], expected[i], 1e-5) << "at " << i;
}

/// The gradient of a chain through all the composed operators, which uses one value twice.
Floats chain_gradient(Device device) {
  const Tensor x = leaf({2, 3, 2});
  const Tensor y = assign(x.to(device));
  logsumexp(log_softmax(softmax(y, {.axis = 1, .safe = true}), 0), {{0, 2}}).backward(ramp({3}).to(device));
  logsumexp(y).backward();
  return floats(x.grad());
}

TEST_F(Plugins, EachBadOneHasItsOwnErrorAndLeavesTheRegistryAlone) {
  const auto before = registry_size();
  const int64_t running = probe().running;
  const auto loading = [](const char* variant) { return [variant] { load_probe(variant); }; };
  EXPECT_TRUE(refuses<PluginNotFoundError>([] { load_plugin("absent.so"); },
                                           {"load_plugin", "'absent.so' was not found"}));
  EXPECT_TRUE(refuses<PluginNotFoundError>([] { load_plugin("libm.so.6"); }, {"load_plugin"}));
  EXPECT_TRUE(refuses<InvalidPluginError>([] { load_plugin("."); }, {"load_plugin", "not a file"}));
  EXPECT_TRUE(refuses<InvalidPluginError>([] { load_plugin(STERNWAY_NOT_A_PLUGIN); },
                                          {"load_plugin", "sternway_plugin_entry"}));
  for (const auto& [variant, words] : {std::pair{"no_table", "gives no table"},
                                       {"too_short", "lacks memory->allocate"},
                                       {"no_release", "lacks memory->release"},
                                       {"odd_size", "size of its copies table"},
                                       {"Bad:name", "its name is 'Bad:name'"}}) {
    EXPECT_TRUE(refuses<InvalidPluginError>(loading(variant), {"load_plugin", words}));
  }
  EXPECT_TRUE(refuses<PluginVersionError>(loading("version_2"), {"load_plugin", "version 2", "version 1"}));
  EXPECT_TRUE(refuses<PluginVersionError>(loading("refuses_host"), {"load_plugin", "too old"}));
  EXPECT_TRUE(refuses<PluginStartError>(loading("no_driver"), {"load_plugin", "the driver is missing"}));
  EXPECT_TRUE(refuses<PluginStartError>(loading("no_devices"), {"load_plugin", "0 devices"}));
  EXPECT_TRUE(refuses<PluginStartError>(loading("two_kernels"), {"load_plugin", "'exp' has two kernels"}));
  EXPECT_TRUE(refuses<PluginError>(loading("cuda"), {"load_plugin", "built-in"}));
  EXPECT_EQ(registry_size(), before);
  EXPECT_EQ(probe().running, running);
  EXPECT_TRUE(refuses([] { parse_device("no_driver:0"); }, {"device", "load_plugin"}));
}

TEST_F(Plugins, ALoadThatFailedAtAnyCallCanBeRepeated) {
  const auto before = registry_size();
  const int64_t running = probe().running;
  for (const int call : {1, 2, 3}) {
    probe().failing_call = probe().calls + call;
    EXPECT_TRUE(
        refuses<PluginStartError>([] { load_probe("second_try"); }, {"load_plugin", "injected fault"}));
    EXPECT_EQ(registry_size(), before);
  }
  EXPECT_STREQ(probe().failed, "count");
  probe().failing_call = probe().calls + 4;
  EXPECT_TRUE(refuses<PluginStartError>([] { load_probe("no_devices"); },
                                        {"load_plugin", "0 devices", "stop failed"}));
  EXPECT_EQ(probe().running, running);
  expect_close(chain_gradient(load_probe("second_try")), chain_gradient(kCpu));
}

TEST_F(Plugins, LoadOnceAndKeepTheirNames) {
  const Device device = load_plugin(STERNWAY_EXAMPLE_PLUGIN).at(0);
  const auto after = registry_size();
  EXPECT_EQ(load_plugin(STERNWAY_EXAMPLE_PLUGIN), std::vector{device});
  EXPECT_TRUE(refuses<PluginError>([] { load_probe("example"); }, {"load_plugin", "has taken that name"}));
  EXPECT_EQ(registry_size(), after);
  EXPECT_EQ(to_string(device), "example:0");
  EXPECT_EQ(parse_device("example"), device);
  EXPECT_TRUE(refuses<DeviceError>([] { parse_device("example:1"); }, {"example:1", "has 1 device"}));
}

TEST_F(Plugins, WorkWithOlderAndNewerTables) {
  for (const char* variant : {"older", "newer", "no_wait"})
    expect_close(chain_gradient(load_probe(variant)), chain_gradient(kCpu));

  // What lies past a table's size is not the plug-in's to offer.
  const Device older = load_probe("older");
  EXPECT_TRUE(refuses<DeviceError>([&] { PluginStream{older}; }, {"older:0", "only its default stream"}));
  const Tensor x = ramp({4}).to(older);
  const Tensor out = Tensor::empty({4}, DType::float32, older);
  probe().failing_call = probe().calls + 1;
  EXPECT_TRUE(refuses<DeviceError>([&] { assign(x, out); }, {"assign: copy failed"}));
  const PluginStream stream(load_probe("no_wait"));
  wait_stream(load_probe("no_wait"), nullptr, stream.handle());
  EXPECT_EQ(probe().stream, stream.handle()) << "without `wait`, the awaited stream is synchronized";
}

TEST_F(Plugins, AFaultInAnyCallIsReportedAndLeaksNothing) {
  const Device device = load_probe("fused");
  const Floats expected = chain_gradient(kCpu);
  const auto use = [&] {
    {
      const PluginStream stream(device);
      const ContextScope scope({device, stream.handle()});
      wait_stream(device, stream.handle(), nullptr);
      expect_close(chain_gradient(device), expected);
      softmax(ramp({2}).to(device));
      synchronize(device);
    }
    empty_cache();
  };
  const int64_t start = probe().calls;
  use();
  const int64_t calls = probe().calls - start;
  std::set<std::string> failed;
  for (const sternway_status status : {+STERNWAY_FAILED, +STERNWAY_OUT_OF_MEMORY}) {
    for (int64_t call = 1; call <= calls; ++call) {
      probe().failing_call = probe().calls + call;
      probe().failure = status;
      try {
        use();
        EXPECT_TRUE(status == STERNWAY_OUT_OF_MEMORY && probe().failed == std::string("allocate"))
            << "only an allocation is tried again, not " << probe().failed;
      } catch (const Error& error) {
        EXPECT_TRUE(says(error.what(), {"", probe().failed, "failed on fused:0: injected fault"}));
        EXPECT_EQ(dynamic_cast<const MemoryError*>(&error) != nullptr, status == STERNWAY_OUT_OF_MEMORY);
      }
      failed.insert(probe().failed);
      empty_cache();
      ASSERT_EQ(probe().live_bytes + probe().live_streams, 0) << probe().failed << ", call " << call;
    }
  }
  probe().failure = STERNWAY_FAILED;
  EXPECT_EQ(failed,
            (std::set<std::string>{"add", "allocate", "copy", "create", "destroy", "exp", "log", "multiply",
                                   "on_device", "reduce_max", "reduce_sum", "release", "softmax", "subtract",
                                   "synchronize", "to_device", "to_host", "wait"}));
}

TEST_F(Plugins, AFusedKernelWinsUnlessItDeclines) {
  const Device device = load_probe("fused");
  EXPECT_EQ(support_of("softmax", device, DType::float32), Support::native);
  EXPECT_EQ(support_of("softmax", device, DType::float64), Support::composed);
  EXPECT_EQ(support_of("softmax", device, DType::float16), Support::missing);
  EXPECT_EQ(support_of("softmax", load_probe("no_log"), DType::float32), Support::missing);
  const Tensor x = Tensor::zeros({2}, DType::float32, device);
  EXPECT_EQ(floats(softmax(x)), (Floats{42, 42}));
  EXPECT_EQ(floats(softmax(x, {.safe = true})), (Floats{0.5, 0.5}));
}

TEST_F(Plugins, WhatIsMissingIsAnErrorOrOnRequestARoundTrip) {
  const Device device = load_probe("halves");
  const Tensor x = ramp({6}).to(device).set_requires_grad();
  EXPECT_TRUE(refuses<TypeError>(
      [&] { frame(x, 3, 1); }, {"frame", "no kernel", "on halves", "softmax", "assign", "set_cpu_fallback"}));
  EXPECT_TRUE(refuses<TypeError>([&] { cast(x, DType::int8); }, {"cast", "only between float32"}));

  set_cpu_fallback(true);
  const Tensor frames = frame(x, 3, 1);
  EXPECT_EQ(frames.device(), device);
  frames.backward();
  EXPECT_EQ(floats(x.grad()), (Floats{1, 2, 3, 3, 2, 1}));
  EXPECT_EQ(floats(cast(x, DType::int8)), floats(x));
  const Tensor scores = ramp({4, 1, 3});
  EXPECT_EQ(floats(ctc_loss(scores.to(device), indices({1, 2}))), floats(ctc_loss(scores, indices({1, 2}))));
  EXPECT_TRUE(refuses(
      [&] {
        ctc_loss(scores.to(device), indices({1, 3}).to(device));
      },
      {"ctc_loss", "is 3"}));
  EXPECT_TRUE(refuses<TypeError>([&] { softmax(indices({1}).to(device)); }, {"softmax", "no kernel"}));
}

TEST_F(Plugins, OverlapIsJudgedWithinABuffer) {
  const Device device = load_probe();
  const Tensor whole = ramp({6}).to(device);
  const auto part = [&](int64_t first) {
    return Tensor::borrow({whole.view().buffer, first * 4, DType::float32, device, {3}, {1}});
  };
  assign(part(0), part(1));
  EXPECT_EQ(floats(whole), (Floats{0, 0, 1, 2, 4, 5}));
  EXPECT_EQ(floats(part(3)), (Floats{2, 4, 5}));

  // As addresses, the probe's neighbouring handles would overlap.
  set_cpu_fallback(true);
  const TensorArray pieces{ramp({3}).to(device), ramp({3}).to(device)};
  EXPECT_EQ(floats(split(whole, 2, 0, pieces)[1]), (Floats{2, 4, 5}));
  EXPECT_TRUE(refuses(
      [&] {
        split(whole, 2, 0, {part(2), part(0)});
      },
      {"split", "out[1] shares memory with out[0]"}));
}

TEST_F(Plugins, MemoryIsReusedOnItsStreamAndGivenBackWhenItRunsOut) {
  const Device device{load_probe_with_small_cache().backend, 1};
  const auto allocations_for = [&](int64_t bytes) {
    const int64_t before = probe().allocations;
    Tensor::empty({bytes}, DType::uint8, device);
    return probe().allocations - before;
  };
  EXPECT_EQ(allocations_for(1000), 1);
  EXPECT_EQ(probe().device, 1);
  EXPECT_EQ(allocations_for(1001), 0);
  {
    const PluginStream stream(device);
    const ContextScope scope({device, stream.handle()});
    EXPECT_EQ(allocations_for(1000), 1);
  }
  probe().capacity = 5000;
  EXPECT_EQ(allocations_for(4096), 1);
  EXPECT_EQ(probe().live_bytes, 4096);
  EXPECT_TRUE(refuses<MemoryError>([&] { allocations_for(6000); }, {"empty", "small_cache:1: full"}));
}

TEST_F(Plugins, TheCacheIsBounded) {
  const Device device = load_probe_with_small_cache();
  for (int64_t bytes = 1000; bytes < 4'000'000; bytes += bytes / 3) {
    Tensor::empty({bytes}, DType::uint8, device);
    EXPECT_GT(probe().live_bytes, 0);
    EXPECT_LE(probe().live_bytes, 1 << 20);
  }
}

TEST_F(Plugins, ThreadsLoadAndCallAtOnce) {
  const Floats expected = chain_gradient(kCpu);
  const Device serialised = load_probe();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      const Device example = load_plugin(STERNWAY_EXAMPLE_PLUGIN).at(0);
      for (int round = 0; round < 20; ++round)
        expect_close(chain_gradient(round % 2 == 0 ? example : serialised), expected);
      EXPECT_EQ(parse_device("example:0"), example);
    });
  }
}

}  // namespace
}  // namespace sternway::unit

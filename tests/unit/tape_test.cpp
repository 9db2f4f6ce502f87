#include <thread>

#include "outside_operators.h"

namespace sternway::unit {
namespace {

TEST(Tape, SumsOverFanOutAndRunsEachRuleOnce) {
  const Tensor x = leaf({2});
  int calls = 0;
  const Tensor shared = with_gradient(x, [&](const Tensor& upstream) {
    ++calls;
    return upstream;
  });
  concat({scale(shared, 2), scale(scale(shared, 3), 5), shared, x}).backward();
  EXPECT_EQ(floats(x.grad()), (Floats{19, 19}));
  EXPECT_EQ(calls, 1);
  EXPECT_FALSE(shared.grad().defined());
}

TEST(Tape, ASubscriptSendsItsGradientToThePartThatItChose) {
  const Tensor x = leaf({2, 3});
  const std::array axes{Subscript{.start = 1}, Subscript{.start = 2, .count = 2, .step = -2}};
  EXPECT_EQ(floats(subscript(ramp({2, 3}), axes)), (Floats{5, 3}));
  subscript(x, axes).backward(scale(ramp({2}), 7));
  EXPECT_EQ(floats(x.grad()), (Floats{0, 0, 0, 7, 0, 0}));
  for (const Subscript outside :
       {Subscript{2}, Subscript{0, 3}, Subscript{0, 2, INT64_MIN}, Subscript{0, -1}})
    EXPECT_TRUE(refuses([&] { subscript(x, std::array{outside}); }, {"subscript", "do not fit axis 0"}));
}

TEST(Tape, AccumulatesUntilCleared) {
  const Tensor x = leaf({2});
  const Tensor y = scale(x, 2);
  y.backward();
  const Tensor first = x.grad();
  y.backward(ramp({2}));
  EXPECT_EQ(floats(x.grad()), (Floats{2, 4}));
  EXPECT_EQ(floats(first), (Floats{2, 2}));
  x.clear_grad();
  EXPECT_FALSE(x.grad().defined());
}

TEST(Tape, GradientsShareMemoryWithNothing) {
  const Tensor a = leaf({2});
  const Tensor b = leaf({2});
  const Tensor upstream = ramp({2});
  assign(a).backward(upstream);
  assign(b).backward(upstream);
  upstream.data<float>()[0] = 9;
  a.grad().data<float>()[1] = 7;
  EXPECT_EQ(floats(a.grad()), (Floats{0, 7}));
  EXPECT_EQ(floats(b.grad()), (Floats{0, 1}));
}

TEST(Tape, RecordsNothingWhenDetachedOrToldNotTo) {
  const Tensor x = leaf({2});
  EXPECT_FALSE(softmax(x.detach()).requires_grad());
  EXPECT_FALSE(cast(x, DType::int32).requires_grad());
  {
    const NoGradScope outer;
    { const NoGradScope inner; }
    EXPECT_FALSE(softmax(x).requires_grad());
    std::thread([&] { EXPECT_TRUE(softmax(x).requires_grad()); }).join();
    scale(x, 2, x);
  }
  EXPECT_TRUE(softmax(x).requires_grad());
  EXPECT_EQ(floats(x), (Floats{0, 2}));
}

TEST(Tape, RefusesBadRequests) {
  EXPECT_TRUE(refuses([] { ramp({2}).backward(); }, {"backward:", "requires a gradient"}));
  EXPECT_TRUE(refuses([] { leaf({2}).backward(ramp({3})); }, {"backward:", "grad has shape [3]", "[2]"}));
  EXPECT_TRUE(refuses<TypeError>([] { leaf({2}).backward(ramp({2}, DType::float64)); },
                                 {"backward:", "float64", "float32"}));
  EXPECT_TRUE(refuses<TypeError>([] { indices({1}).set_requires_grad(); }, {"requires_grad:", "int64"}));
  EXPECT_TRUE(refuses([] { softmax(leaf({2})).set_requires_grad(); }, {"requires_grad:", "detach"}));
  EXPECT_TRUE(refuses([] { with_gradient(leaf({2}), [](const Tensor&) { return ramp({5}); }).backward(); },
                      {"backward:", "test_with_gradient", "shape [5]", "[2]"}));
}

TEST(Tape, DetectsChangesToSavedTensors) {
  const Tensor y = softmax(leaf({3}));
  assign(ramp({3}), y.detach());
  EXPECT_TRUE(refuses([&] { y.backward(); }, {"backward:", "softmax saved its out", "modified"}));

  const Tensor x = leaf({3});
  const Tensor total = logsumexp(x);
  x.mark_modified();
  EXPECT_TRUE(refuses([&] { total.backward(); }, {"backward:", "logsumexp saved its x", "modified"}));

  const Tensor twice = softmax(leaf({3}));
  log_softmax(twice, -1, twice);
  EXPECT_TRUE(refuses([&] { twice.backward(); }, {"backward:", "softmax saved its out"}));
}

TEST(Tape, DetectsChangesThroughAnotherTensorOnTheSameMemory) {
  const Tensor memory = ramp({8});
  const auto part = [&](int64_t first) {
    return Tensor::borrow({memory.view().buffer, first * 4, DType::float32, kCpu, {2}, {1}});
  };
  const Tensor of_whole = logsumexp(memory.detach().set_requires_grad());
  const Tensor of_part = logsumexp(part(2).set_requires_grad());
  assign(ramp({2}), part(0));
  assign(ramp({2}), part(4));
  EXPECT_TRUE(refuses([&] { of_whole.backward(); }, {"backward:", "logsumexp saved its x"}));
  of_part.backward();
  assign(ramp({8}), memory);
  EXPECT_TRUE(refuses([&] { of_part.backward(); }, {"backward:", "logsumexp saved its x"}));
}

TEST(Tape, DetectsChangedLabels) {
  const Tensor targets = indices({1});
  const Tensor loss = ctc_loss(leaf({2, 1, 3}), targets);
  assign(indices({2}), targets);
  EXPECT_TRUE(refuses([&] { loss.backward(); }, {"backward:", "ctc_loss saved its targets"}));
}

TEST(Tape, FollowsWorkInPlaceOnTensorsThatItDidNotSave) {
  const Tensor direct = leaf({3});
  softmax(scale(direct, 2)).backward(ramp({3}));
  const Tensor x = leaf({3});
  const Tensor y = scale(x, 2);
  softmax(y, {}, y);
  assign(y, y);
  y.backward(ramp({3}));
  EXPECT_EQ(floats(x.grad()), floats(direct.grad()));

  assign(ramp({3}), y);
  EXPECT_FALSE(y.requires_grad());
}

TEST(Tape, GradientsAreOnTheTapeOnlyWithCreateGraph) {
  const Tensor x = leaf({3});
  softmax(x).backward();
  EXPECT_TRUE(refuses([&] { x.grad().backward(); }, {"backward:", "create_graph"}));
  const NoGradScope outer;
  x.backward({}, true);
  EXPECT_TRUE(x.grad().requires_grad());
  EXPECT_FALSE(softmax(x).requires_grad());
}

TEST(Tape, AGradientOnTheTapeDoesNotKeepItsLeafAlive) {
  std::array<float, 3> memory{1, 2, 3};
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watcher = owner;
  {
    const Tensor x =
        Tensor::borrow({.buffer = memory.data(), .shape = {3}, .strides = {1}}, std::move(owner));
    logsumexp(x.set_requires_grad()).backward({}, true);
  }
  EXPECT_TRUE(watcher.expired());
}

TEST(Tape, RefusesTheDerivativesThatItLacks) {
  const auto twice = [](const Tensor& x, const Tensor& y) {
    y.backward({}, true);
    x.grad().backward({}, true);
  };
  const Tensor joined = leaf({1, 3, 2, 3});
  EXPECT_TRUE(refuses([&] { twice(joined, rnnt_loss(joined, indices({1}))); },
                      {"backward:", "no second derivatives"}));
  const Tensor x = leaf({3, 1, 3});
  twice(x, ctc_loss(x, indices({1})));
  EXPECT_TRUE(refuses([&] { x.grad().backward(); }, {"backward:", "ctc_loss_hvp has no gradient"}));

  static const Operator by_hand = [] {
    const Operator op = register_operator(
        {.name = "differentiated_by_hand",
         .inputs = {{.name = "x"}},
         .outputs = {{.name = "y"}},
         .infer = [](const Inference& call) { call.outputs[0] = like(call.inputs[0]); },
         .gradient =
             [](const Backward& call) { call.input_grads[0] = Tensor::zeros(call.inputs[0].shape()); }});
    register_kernel("differentiated_by_hand", Backend::cpu, Layout::dense, kFloatingDTypes,
                    [](const KernelCall&) {});
    return op;
  }();
  const Tensor z = leaf({3});
  EXPECT_TRUE(refuses([&] { twice(z, by_hand({z})); }, {"backward:", "by hand"}));
}

TEST(Tape, DifferentiatesTheFusedCtcLoss) {
  const Tensor x = leaf({3, 1, 3});
  const LossAndGrad result = ctc_loss_and_grad(x, indices({1}));
  result.loss.backward();
  EXPECT_EQ(floats(x.grad()), floats(result.grad));
  x.clear_grad();
  result.grad.backward(ramp({3, 1, 3}));
  EXPECT_EQ(floats(x.grad()), floats(ctc_loss_hvp(x, ramp({3, 1, 3}), indices({1})).product));
}

TEST(Tape, AFailingRuleChangesNoGradient) {
  const Tensor a = leaf({2});
  const Tensor b = leaf({2});
  a.backward();
  const Tensor failing = with_gradient(b, [](const Tensor&) -> Tensor { throw std::logic_error("no"); });
  EXPECT_THROW(concat({failing, scale(a, 2), b}).backward(), std::logic_error);
  EXPECT_EQ(floats(a.grad()), (Floats{1, 1}));
  EXPECT_FALSE(b.grad().defined());
  EXPECT_TRUE(softmax(a).requires_grad()) << "recording did not resume";
}

TEST(Tape, RunningOutOfMemoryAtAnyPointChangesNoGradient) {
  WatchedAllocator allocator;
  const Tensor a = leaf({2});
  const Tensor b = leaf({2});
  concat({a, b}).backward();
  const Tensor y = concat({scale(a, 2), b, a});
  int failures = 0;
  for (;; ++failures) {
    const std::size_t held = allocator.live_bytes;
    allocator.failing_request = allocator.requests + failures;
    try {
      y.backward();
      break;
    } catch (const MemoryError&) {
      ASSERT_EQ(allocator.live_bytes, held);
      ASSERT_EQ(floats(concat({a.grad(), b.grad()})), Floats(4, 1));
    }
  }
  allocator.failing_request = -1;
  EXPECT_GT(failures, 4);
  EXPECT_EQ(floats(concat({a.grad(), b.grad()})), (Floats{4, 4, 2, 2}));
}

TEST(Tape, AddsRowSparseGradientsWithoutMakingThemDense) {
  WatchedAllocator allocator;
  const Tensor table = leaf({100'000, 2});
  const std::size_t table_bytes = allocator.peak_bytes = allocator.live_bytes;
  concat({lookup(table, {7, 99'999}), scale(lookup(table, {7}), 10)}).backward(ramp({3, 2}));
  lookup(table, {3}).backward();
  const SelectedRows grad = SelectedRows(table.grad()).merge();
  EXPECT_EQ(grad.rows(), (Indices{3, 7, 99'999}));
  EXPECT_EQ(grad.height(), 100'000);
  EXPECT_EQ(floats(grad), (Floats{1, 1, 40, 51, 2, 3}));
  EXPECT_LT(allocator.peak_bytes - table_bytes, 10'000U);
}

TEST(Tape, JoinsManyRowSparseGradientsOnce) {
  const Tensor table = Tensor::zeros({3, 2}).set_requires_grad();
  std::vector<Tensor> steps{table};
  for (int step = 0; step < 50; ++step) steps.push_back(lookup(table, {step % 2}));
  const Tensor all = concat(steps);
  const Profile profile;
  all.backward();
  EXPECT_EQ(table.grad().to_vector<float>(), (std::vector<float>{26, 26, 26, 26, 1, 1}));
  int64_t sums = 0;
  for (const OperatorTime& time : profile.times())
    sums += time.op == "concat" || time.op == "add" ? time.calls : 0;
  EXPECT_EQ(sums, 2);
}

TEST(Tape, SparseGradientsPassThroughCopiesAndJoinDenseOnes) {
  const Tensor table = ramp({3, 1}, DType::float64).set_requires_grad();
  lookup(assign(cast(table, DType::float32)), {2, 2}).backward();
  EXPECT_EQ(table.grad().layout(), Layout::selected_rows);
  EXPECT_EQ(table.grad().dtype(), DType::float64);
  table.backward();
  EXPECT_EQ(table.grad().layout(), Layout::dense);
  EXPECT_EQ(floats(table.grad()), (Floats{1, 1, 3}));

  const Tensor x = leaf({3, 1});
  lookup(scale(x, 5), {1}).backward();
  EXPECT_EQ(floats(x.grad()), (Floats{0, 5, 0}));
}

TEST(Tape, EachRaggedInputGetsAGradientWithItsOwnSplits) {
  const Ragged a(leaf({3}), {{0, 2}, {0, 1, 3}});
  const Ragged b(leaf({2}), {{0, 0, 1}, {0, 2}});
  concat({a, b}).backward(ramp({5}));
  EXPECT_EQ(Ragged(a.grad()).row_splits(), a.row_splits());
  EXPECT_EQ(Ragged(b.grad()).row_splits(), b.row_splits());
  EXPECT_EQ(floats(b.grad()), (Floats{3, 4}));
  EXPECT_EQ(b.values().grad().layout(), Layout::dense);
  EXPECT_TRUE(refuses(
      [&] {
        b.backward(Ragged(ramp({2}), {{0, 2}}));
      },
      {"backward:", "grad is ragged", "splits"}));
}

#if defined(__has_feature)
constexpr bool kSanitized =
    __has_feature(address_sanitizer);  // stack frames are far larger, and calls slower
#else
constexpr bool kSanitized = false;
#endif

TEST(Tape, SurvivesAChainTooLongForTheStack) {
  const Tensor x = leaf({1});
  Tensor y = x;
  for (int i = 0; i < (kSanitized ? 10'001 : 200'001); ++i) y = scale(y, -1);
  y.backward();
  y = Tensor();
  EXPECT_EQ(x.grad().item(), -1);
}

TEST(Tape, KeepsWhatItSavedAndThenFreesIt) {
  const WatchedAllocator allocator;
  {
    auto owner = std::make_shared<Floats>(4);
    const std::weak_ptr<Floats> watch = owner;
    Tensor y = logsumexp(
        Tensor::borrow({owner->data(), 0, DType::float32, kCpu, {4}, {1}}, owner).set_requires_grad());
    owner.reset();
    EXPECT_FALSE(watch.expired());
    softmax(y).backward();
    y = Tensor();
    EXPECT_TRUE(watch.expired());
  }
  EXPECT_EQ(allocator.live_bytes, 0U);
}

TEST(Tape, ThreadsMayShareLeavesAndNodes) {
  const Tensor x = leaf({8});
  const Tensor shared = scale(x, 2);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 500; ++i) concat({shared, x}).backward();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(floats(x.grad()), Floats(8, 4 * 500 * 3));
}

}  // namespace
}  // namespace sternway::unit

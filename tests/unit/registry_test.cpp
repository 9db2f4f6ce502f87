// The registry, operators from outside the library, and inference without kernels.
#include <algorithm>
#include <set>

#include "outside_operators.h"

namespace sternway::unit {
namespace {

constexpr std::array kFloat32{DType::float32};

OperatorDefinition scalar_definition(const char* name) {
  return {.name = name,
          .inputs = {{.name = "x"}},
          .outputs = {{.name = "out"}},
          .infer = [](const Inference& call) { call.outputs[0] = {}; }};
}

template <int Value>
void write_value(const KernelCall& call) {
  *call.outputs[0].data<float>() = Value;
}

TEST(Registry, DescribesEachBuiltInOperatorAndListsItsKernels) {
  std::set<std::pair<std::string, DType>> served;
  for (const KernelKey& key : kernels()) {
    if (key.backend == Backend::cpu) served.emplace(key.op, key.dtype);
  }
  for (const char* name : {"softmax",
                           "softmax_grad",
                           "log_softmax",
                           "log_softmax_grad",
                           "logsumexp",
                           "logsumexp_grad",
                           "frame",
                           "frame_grad",
                           "overlap_add",
                           "concat",
                           "concat_grad",
                           "split",
                           "cast",
                           "assign",
                           "ctc_loss",
                           "ctc_loss_and_grad",
                           "ctc_loss_grad",
                           "rnnt_loss",
                           "rnnt_loss_and_grad",
                           "tdt_loss",
                           "tdt_loss_and_grad"}) {
    const OperatorDefinition& definition = find_operator(name).definition();
    EXPECT_EQ(definition.name, name);
    EXPECT_FALSE(definition.summary.empty()) << name;
    EXPECT_TRUE(definition.gradient != nullptr || definition.name.ends_with("_grad")) << name;
    for (const DType dtype : kFloatingDTypes)
      EXPECT_TRUE(served.contains({name, dtype})) << name << ' ' << name_of(dtype);
  }
  const OperatorDefinition& softmax = find_operator("softmax").definition();
  EXPECT_EQ(softmax.attributes, (std::vector<std::string>{"axis", "safe"}));
  EXPECT_TRUE(softmax.inputs[0].in_place && softmax.outputs[0].saved);
}

TEST(Registry, AMissingKernelListsThoseThatExist) {
  EXPECT_TRUE(refuses<TypeError>([] { softmax(ramp({2}, DType::int32)); },
                                 {"softmax:", "dense int32", "on cpu", "bfloat16, float32"}));
  EXPECT_TRUE(refuses<TypeError>(
      [] {
        softmax(SelectedRows({0}, ramp({1, 2}), 1));
      },
      {"softmax:", "selected_rows", "cpu dense"}));
  EXPECT_TRUE(refuses([] { find_operator("softmin"); }, {"registry:", "softmin"}));
}

TEST(Registry, RefusesDuplicatesAndIncompleteDefinitions) {
  EXPECT_TRUE(refuses([] { register_operator(scalar_definition("softmax")); },
                      {"register_operator:", "'softmax' is taken"}));
  EXPECT_TRUE(refuses([] { register_operator({.name = "test_bare"}); },
                      {"register_operator:", "test_bare", "shape rule"}));
  EXPECT_TRUE(
      refuses([] { register_kernel("softmin", Backend::cpu, Layout::dense, kFloat32, write_value<1>); },
              {"", "softmin"}));
  const auto before = kernels().size();
  EXPECT_TRUE(
      refuses([] { register_kernel("softmax", Backend::cpu, Layout::dense, kAllDTypes, write_value<1>); },
              {"register_kernel:", "'softmax' already has", "float16"}));
  EXPECT_EQ(kernels().size(), before);
}

TEST(Registry, PrefersTheKernelForTheExactLayout) {
  static const Operator op = [] {
    const Operator fresh = register_operator(scalar_definition("test_layout"));
    register_kernel("test_layout", Backend::cpu, Layout::any, kFloat32, write_value<1>);
    register_kernel("test_layout", Backend::cpu, Layout::ragged, kFloat32, write_value<2>);
    return fresh;
  }();
  EXPECT_EQ(op({ramp({2})}).item(), 1);
  EXPECT_EQ(op({Ragged(ramp({2}), {{0, 2}})}).item(), 2);
  EXPECT_EQ(op({SelectedRows({0, 1}, ramp({2}), 2)}).item(), 1);
  EXPECT_TRUE(refuses([] { op({leaf({2})}).backward(); }, {"backward:", "test_layout has no gradient"}));
}

TEST(OutsideOperator, RunsAndIsDifferentiatedAmongTheBuiltIns) {
  const Tensor x = leaf({3});
  const Tensor y = concat({scale(x, 3), x});
  EXPECT_EQ(floats(y), (Floats{0, 3, 6, 0, 1, 2}));
  y.backward(ramp({6}));
  EXPECT_EQ(floats(x.grad()), (Floats{3, 7, 11}));
  const auto all = operators();
  EXPECT_TRUE(
      std::any_of(all.begin(), all.end(), [](Operator op) { return op.definition().name == "test_scale"; }));
}

TEST(OutsideOperator, GetsTheChecksOfABuiltIn) {
  const Tensor x = ramp({3});
  EXPECT_TRUE(refuses([&] { scale_operator()({x, x}); }, {"test_scale:", "2 inputs", "needs 1"}));
  EXPECT_TRUE(refuses([&] { scale(x, 2, ramp({4})); }, {"test_scale:", "out has shape [4]"}));
  EXPECT_THROW(scale_operator()({x}, Attributes(2.0)), TypeError);
  EXPECT_EQ(scale(x.to(kMeta), 2).shape(), Dims{3});
}

TEST(OutsideOperator, NeverSeesAnOutThatOverlapsItsInput) {
  const Tensor memory = ramp({5});
  void* const buffer = memory.view().buffer;
  scale(Tensor::borrow({buffer, 0, DType::float32, kCpu, {4}, {1}}), 10,
        Tensor::borrow({buffer, 4, DType::float32, kCpu, {4}, {1}}));
  EXPECT_EQ(floats(memory), (Floats{0, 0, 10, 20, 30}));
}

TEST(OutsideOperator, AnOutIsModifiedEvenIfItsKernelStopsPartWay) {
  struct Interrupt {};
  static const Operator op = [] {
    const Operator fresh = register_operator(scalar_definition("test_interrupted"));
    register_kernel("test_interrupted", Backend::cpu, Layout::any, kFloat32, [](const KernelCall& call) {
      write_value<7>(call);
      throw Interrupt();
    });
    return fresh;
  }();
  const Tensor saved = logsumexp(leaf({3}));
  EXPECT_THROW(op({ramp({2})}, {}, saved.detach()), Interrupt);
  EXPECT_EQ(saved.item(), 7);
  EXPECT_TRUE(refuses([&] { saved.backward(); }, {"backward:", "logsumexp"}));
}

TEST(NamedAttributes, ReplaceTheDefaultsOfTheOptions) {
  const Attributes attributes =
      find_operator("ctc_loss").attributes({{"reduction", "mean"}, {"blank", -1}, {"batch_first", true}});
  const auto& options = attributes.as<CtcOptions>();
  EXPECT_EQ(options.reduction, Reduction::mean);
  EXPECT_EQ(options.blank, -1);
  EXPECT_TRUE(options.batch_first && options.from_logits && !options.zero_infinity);

  const Operator framing = find_operator("frame");
  const Attributes padded =
      framing.attributes({{"frame_length", 2}, {"hop_length", 2}, {"pad", Indices{1, 0}}});
  EXPECT_EQ(floats(framing({ramp({3})}, padded)), (Floats{0, 1, 0, 2}));
  EXPECT_EQ(find_operator("cast").attributes({{"dtype", "int8"}}).as<DType>(), DType::int8);
}

TEST(NamedAttributes, AreChecked) {
  const auto refused = []<class Exception = TypeError>(
      const char* op, const std::vector<NamedAttribute>& values, const char* text) {
    return refuses<Exception>([&] { find_operator(op).attributes(values); }, {op, text});
  };
  EXPECT_TRUE(refused("softmax", {{"dim", 0}}, "no attribute named 'dim'"));
  EXPECT_TRUE(refused("softmax", {{"axis", 0}, {"axis", 1}}, "axis is given twice"));
  EXPECT_TRUE(refused("softmax", {{"axis", 0.5}}, "axis must be an integer"));
  EXPECT_TRUE(refused("cast", {}, "dtype is missing"));
  EXPECT_TRUE(refused.operator()<ValueError>("softmax", {{"axis", int64_t{1} << 32}}, "axis is 4294967296"));
  EXPECT_TRUE(refused.operator()<ValueError>("ctc_loss", {{"reduction", "max"}}, "'none', 'sum' or 'mean'"));
}

TEST(NamedAttributes, EditingACopyLeavesTheOriginal) {
  const Attributes original = find_operator("softmax").attributes();
  Attributes copy = original;
  copy.edit<SoftmaxOptions>().axis = 0;
  EXPECT_EQ(original.as<SoftmaxOptions>().axis, -1);
  EXPECT_EQ(copy.as<SoftmaxOptions>().axis, 0);
}

TEST(Definition, HoldsAllThatTheEagerFunctionDoes) {
  const Operator cut = find_operator("split");
  const std::array inputs{ramp({1, 4}, DType::int32)};
  const Attributes halves = cut.attributes({{"num_or_sections", 2}, {"axis", -1}});
  EXPECT_EQ(cut.infer(inputs, halves).at(1).shape, (Dims{1, 2}));
  EXPECT_EQ(floats(cut.results(inputs, halves).at(1)), (Floats{2, 3}));
  const Operator join = find_operator("concat");
  EXPECT_TRUE(refuses([&] { join({inputs[0]}, join.attributes({{"axis", 2}})); }, {"concat:", "axis is 2"}));
  const Operator reduce = find_operator("logsumexp");
  EXPECT_EQ(reduce.infer(inputs, reduce.attributes())[0].dtype, DType::float32);
}

TEST(Profile, CountsKernelsForwardAndBackward) {
  const Tensor x = leaf({3});
  const Profile profile;
  scale(scale(x, 2), 2).backward();
  const auto times = profile.times();
  const auto entry = std::find_if(times.begin(), times.end(),
                                  [](const OperatorTime& time) { return time.op == "test_scale"; });
  ASSERT_NE(entry, times.end());
  EXPECT_EQ(entry->calls, 4);
}

TEST(Meta, InfersShapesAndDtypesWithoutMemory) {
  const WatchedAllocator allocator;
  const int64_t many = int64_t{1} << 40;
  const Tensor x = Tensor::empty({many, 4, 10}, DType::float16, kMeta);
  EXPECT_EQ(softmax(x).shape(), x.shape());
  EXPECT_EQ(logsumexp(x, {{0, -1}, true}).shape(), (Dims{1, 4, 1}));
  EXPECT_EQ(frame(x, 4, 3, {.pad = {1, 2}, .frames_first = true}).shape(), (Dims{many, 4, 4, 4}));
  EXPECT_EQ(overlap_add(x, 5).shape(), (Dims{many, 49}));
  EXPECT_EQ(concat({x, x}, 1).shape(), (Dims{many, 8, 10}));
  EXPECT_EQ(split(x, {3, -1}, 2)[1].shape(), (Dims{many, 4, 7}));
  EXPECT_EQ(cast(x, DType::int8).dtype(), DType::int8);
  const auto [loss, grad] = ctc_loss_and_grad(x, Tensor::empty({4, 9}, DType::int32, kMeta));
  EXPECT_TRUE(loss.shape() == Dims{4} && loss.dtype() == DType::float32 && loss.device() == kMeta);
  EXPECT_TRUE(grad.shape() == x.shape() && grad.dtype() == DType::float16);
  EXPECT_EQ(allocator.requests, 0);
}

TEST(Meta, InfersLayoutsAndGradients) {
  const Tensor values = Tensor::empty({3, 2}, DType::float32, kMeta).set_requires_grad();
  const Ragged ragged(values, {{0, 1, 3}});
  const Ragged joined(concat({log_softmax(ragged), ragged}));
  EXPECT_EQ(joined.row_splits(), (RowSplits{{0, 1, 3, 4, 6}}));
  joined.backward();
  EXPECT_EQ(Ragged(ragged.grad()).row_splits(), ragged.row_splits());
  EXPECT_EQ(ragged.grad().device(), kMeta);
  EXPECT_EQ(SelectedRows(cast(SelectedRows({5, 1, 5}, values, 9), DType::float64)).height(), 9);
}

TEST(Meta, ChecksArgumentsAndHasNoElements) {
  const Tensor x = ramp({2, 3}).to(kMeta);
  EXPECT_TRUE(refuses([&] { softmax(x, {2}); }, {"softmax:", "axis is 2"}));
  EXPECT_TRUE(refuses<TypeError>([&] { softmax(cast(x, DType::int8)); }, {"softmax:", "int8"}));
  EXPECT_TRUE(refuses([&] { x.to(kCpu); }, {"to:", "no elements"}));
}

TEST(Registry, AnOutsideKernelSeesRowsAndHeight) {
  static const Operator op = [] {
    const Operator defined = register_operator({.name = "last_row_and_height",
                                                .inputs = {{.name = "x"}},
                                                .outputs = {{.name = "out"}},
                                                .infer = [](const Inference& call) {
                                                  call.outputs[0] = {{2}, DType::int64};
                                                }});
    register_kernel("last_row_and_height", Backend::cpu, Layout::selected_rows, kAllDTypes,
                    [](const KernelCall& call) {
                      call.outputs[0].data<std::int64_t>()[0] = call.inputs[0].selected_rows.back();
                      call.outputs[0].data<std::int64_t>()[1] = call.inputs[0].height;
                    });
    return defined;
  }();
  EXPECT_EQ(op({SelectedRows({7, 3}, ramp({2}), 9)}).to_vector<std::int64_t>(),
            (std::vector<std::int64_t>{3, 9}));
}

TEST(Overloads, BracesMeanWhatTheySay) {
  EXPECT_EQ(ramp({3}).to_vector<bool>(), (std::vector<bool>{false, true, true}));
  EXPECT_EQ(split(ramp({4}), {4}).size(), 1U);
  EXPECT_EQ(split(ramp({4}), 4).size(), 4U);
}

}  // namespace
}  // namespace sternway::unit

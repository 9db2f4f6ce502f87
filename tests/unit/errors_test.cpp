// An error names the operator, the argument, its value and the rule, and leaves outputs as they were.
#include "sternway/decode.h"
#include "support.h"

namespace sternway::unit {
namespace {

class Errors : public testing::Test {
 protected:
  Tensor out(const Dims& shape, DType dtype = DType::float32) {
    return outs_.emplace_back(ramp(shape, dtype));
  }

  void TearDown() override {
    for (const Tensor& tensor : outs_)
      EXPECT_EQ(floats(tensor), floats(ramp(tensor.shape(), tensor.dtype())));
  }

  const Tensor x = ramp({2, 3});
  const Tensor logits = ramp({4, 2, 5});
  const Tensor targets = indices({1, 2, 3, 4}, {2, 2});

 private:
  TensorArray outs_;
};

TEST_F(Errors, Axes) {
  EXPECT_TRUE(refuses([&] { softmax(x, {2}, out({2, 3})); }, {"softmax:", "axis is 2", "[2, 3]", "[-2, 2)"}));
  EXPECT_TRUE(refuses([&] { log_softmax(x, -3, out({2, 3})); }, {"log_softmax:", "axis is -3", "[-2, 2)"}));
  EXPECT_TRUE(refuses([&] { softmax(ramp({}), {1}); }, {"softmax:", "axis is 1", "[-1, 1)"}));
  EXPECT_TRUE(refuses([&] { softmax(ramp({2, 0}), {5}); }, {"softmax:", "axis is 5"}));
  EXPECT_TRUE(refuses(
      [&] {
        logsumexp(x, {{1, -1}}, out({2}));
      },
      {"logsumexp:", "axis is [1, -1]", "twice"}));
  EXPECT_TRUE(refuses([&] { logsumexp(x, {{int64_t{1} << 32}}); }, {"logsumexp:", "axis is 4294967296"}));
  EXPECT_TRUE(refuses([&] { concat({ramp({0}), ramp({0})}, 4); }, {"concat:", "axis is 4", "[-1, 1)"}));
  EXPECT_TRUE(refuses([&] { concat({x}, indices({int64_t{1} << 32})); }, {"concat:", "axis is 4294967296"}));
  EXPECT_TRUE(refuses(
      [&] {
        concat({x}, indices({0, 1}));
      },
      {"concat:", "axis has shape [2]", "one element"}));
  EXPECT_TRUE(
      refuses<TypeError>([&] { concat({x}, ramp({1})); }, {"concat:", "axis has dtype float32", "int64"}));
  const Ragged ragged(x, {{0, 1, 2}});
  EXPECT_TRUE(refuses([&] { softmax(ragged, {0}); }, {"softmax:", "axis is 0", "ragged"}));
  EXPECT_TRUE(refuses([&] { logsumexp(ragged, {{0}}); }, {"logsumexp:", "axis is [0]", "ragged"}));
  EXPECT_TRUE(refuses([&] { split(ragged, 2, 0); }, {"split:", "axis is 0", "ragged"}));
}

TEST_F(Errors, Out) {
  EXPECT_TRUE(refuses([&] { assign(x, out({3, 2})); }, {"assign:", "out has shape [3, 2]", "[2, 3]"}));
  EXPECT_TRUE(refuses<TypeError>(
      [&] {
        assign(x, out({2, 3}, DType::int32));
      },
      {"assign:", "out has dtype int32", "float32"}));
  EXPECT_TRUE(refuses([&] { softmax(x, {}, x.to(kMeta)); }, {"softmax:", "out is on meta", "cpu"}));
  EXPECT_TRUE(refuses(
      [&] {
        softmax(x, {}, Tensor::borrow(out({2, 3}).view(), nullptr, false));
      },
      {"softmax:", "out is read-only"}));
  View overlapping = out({2, 3}).view();
  overlapping.strides = {1, 1};
  EXPECT_TRUE(refuses([&] { softmax(x, {}, Tensor::borrow(overlapping)); },
                      {"softmax:", "out has strides [1, 1]", "must not overlap"}));
  EXPECT_TRUE(refuses(
      [&] {
        softmax(x, {}, out({2, 3}).set_requires_grad());
      },
      {"softmax:", "out requires a gradient"}));
  EXPECT_TRUE(refuses(
      [&] {
        assign(Ragged(x, {{0, 2}}), Ragged(out({2, 3}), {{0, 1, 2}}));
      },
      {"assign:", "out is ragged", "splits"}));
}

TEST_F(Errors, ABadLaterOutSparesTheEarlierOnes) {
  EXPECT_TRUE(refuses(
      [&] {
        split(softmax(x), 2, 0, {out({1, 3}), out({3})});
      },
      {"split:", "out has shape [3]"}));
  EXPECT_TRUE(refuses(
      [&] {
        assign({softmax(x), x}, {out({2, 3}), out({3})});
      },
      {"assign:", "out has shape [3]"}));
  EXPECT_TRUE(refuses(
      [&] {
        assign({x, x}, TensorArray{out({2, 3})});
      },
      {"assign:", "out holds 1", "x holds 2"}));
  EXPECT_TRUE(refuses(
      [&] {
        ctc_loss_and_grad(logits, targets, {}, {}, {}, {out({2}), out({3})});
      },
      {"ctc_loss_and_grad:", "out has shape [3]"}));
}

TEST_F(Errors, AnAbsentInputIsNoErrorForAssignAlone) {
  EXPECT_FALSE(assign(Tensor(), out({2})).defined());
  EXPECT_TRUE(refuses([&] { softmax(Tensor()); }, {"softmax:", "x is missing"}));
  EXPECT_TRUE(refuses([&] { concat({x, Tensor()}); }, {"concat:", "xs", "missing"}));
  EXPECT_TRUE(refuses([&] { ctc_loss(logits, Tensor()); }, {"ctc_loss:", "targets is missing"}));
  EXPECT_TRUE(refuses([&] { Tensor().shape(); }, {"tensor:", "undefined"}));
}

TEST_F(Errors, UpstreamGradients) {
  EXPECT_TRUE(refuses(
      [&] {
        softmax_grad(x, ramp({3}), -1, out({2, 3}));
      },
      {"softmax_grad:", "out_grad has shape [3]", "[2, 3]"}));
  EXPECT_TRUE(refuses<TypeError>(
      [&] {
        log_softmax_grad(x, ramp({2, 3}, DType::float64));
      },
      {"log_softmax_grad:", "out_grad has dtype float64", "float32"}));
  EXPECT_TRUE(
      refuses([&] { softmax_grad(x, x.to(kMeta)); }, {"softmax_grad:", "out_grad is on meta", "one device"}));
  EXPECT_TRUE(refuses([&] { logsumexp_grad(x, ramp({2}), ramp({3}), {{1}}); },
                      {"logsumexp_grad:", "out_grad has shape [3]", "[2]"}));
  EXPECT_TRUE(refuses(
      [&] {
        frame_grad(x, x, 2, 1, {}, out({2, 3}));
      },
      {"frame_grad:", "out_grad has shape [2, 3]", "[2, 2, 2]"}));
  EXPECT_TRUE(refuses(
      [&] {
        concat_grad({x, x}, x);
      },
      {"concat_grad:", "out_grad has shape [2, 3]", "[4, 3]"}));
  EXPECT_TRUE(refuses(
      [&] {
        concat_grad({x}, x, 0, {true, false});
      },
      {"concat_grad:", "needed has 2", "1 inputs"}));
  EXPECT_TRUE(refuses(
      [&] {
        ctc_loss_grad(logits, ramp({3}), {}, {}, out({4, 2, 5}));
      },
      {"ctc_loss_grad:", "loss_grad", "[3]", "[2]"}));
}

TEST_F(Errors, Framing) {
  EXPECT_TRUE(refuses([&] { frame(x, 4, 1); }, {"frame:", "frame_length is 4", "[2, 3]", "only 3 samples"}));
  EXPECT_TRUE(refuses([&] { frame(x, 0, 1); }, {"frame:", "frame_length is 0", "positive"}));
  EXPECT_TRUE(refuses(
      [&] {
        frame(x, 2, 0, {}, out({2, 2, 2}));
      },
      {"frame:", "hop_length is 0", "positive"}));
  EXPECT_TRUE(refuses([&] { frame(x, 2, 1, {.axis = 2}); }, {"frame:", "axis is 2", "[-2, 2)"}));
  EXPECT_TRUE(refuses([&] { frame(x, 2, 1, {.pad = {-1, 2}}); }, {"frame:", "pad is (-1, 2)", "negative"}));
  EXPECT_TRUE(refuses([&] { frame(ramp({}), 1, 1); }, {"frame:", "x has shape []", "from 1 to 7"}));
  EXPECT_TRUE(refuses([&] { frame(ramp({1, 1, 1, 1, 1, 1, 1, 2}), 1, 1); }, {"frame:", "from 1 to 7"}));
  EXPECT_TRUE(refuses([&] { overlap_add(ramp({3}), 1); }, {"overlap_add:", "x has shape [3]"}));
  EXPECT_TRUE(refuses([&] { overlap_add(x, -2); }, {"overlap_add:", "hop_length is -2", "positive"}));
}

TEST(StridesThatLeadNowhere, MayBeAnyNumber) {
  std::array<float, 2> values{1, 2};
  const Tensor row = Tensor::borrow({values.data(), 0, DType::float32, kCpu, {1, 2}, {INT64_MIN, 1}});
  EXPECT_EQ(row.strides(), (Dims{0, 1}));
  EXPECT_EQ(floats(concat({row, row})), (Floats{1, 2, 1, 2}));
  const Tensor no_labels = Tensor::borrow({nullptr, 0, DType::int64, kCpu, {3, 0}, {INT64_MAX, 1}});
  EXPECT_EQ(floats(ctc_loss(Tensor::zeros({1, 3, 1}), no_labels)), (Floats{0, 0, 0}));
  EXPECT_EQ(floats(ctc_loss_and_grad(Tensor::zeros({0, 3, 1}), no_labels).loss), (Floats{0, 0, 0}));
}

TEST(HugeAxesOfEmptyTensors, AreRefusedAtOnce) {
  constexpr int64_t kMany = int64_t{1} << 60;
  const Tensor scores = Tensor::empty({0, kMany, 1}, DType::float16);
  const Tensor no_labels = Tensor::empty({kMany, 0}, DType::int32);
  EXPECT_TRUE(refuses<MemoryError>([&] { ctc_loss(scores, no_labels); }, {"ctc_loss:"}));
  EXPECT_TRUE(refuses<MemoryError>([&] { ctc_greedy_decode(scores); }, {"ctc_greedy_decode:"}));
  EXPECT_TRUE(refuses<MemoryError>([&] { ctc_beam_decode(scores); }, {"ctc_beam_decode:"}));
  EXPECT_TRUE(refuses<MemoryError>(
      [&] {
        Ragged(no_labels, {{0, kMany}}).to_padded();
      },
      {"Ragged.to_padded:"}));
  EXPECT_TRUE(
      refuses<MemoryError>([] { split(Tensor::empty({kMany}, DType::int8, kMeta), kMany); }, {"split:"}));
}

TEST_F(Errors, SizesThatOverflow) {
  EXPECT_TRUE(refuses<MemoryError>([&] { frame(x, 2, 1, {.pad = {INT64_MAX, 1}}); }, {"frame:", "64 bits"}));
  EXPECT_TRUE(refuses<MemoryError>([&] { overlap_add(x, INT64_MAX); }, {"overlap_add:", "64 bits"}));
  EXPECT_TRUE(refuses<MemoryError>([&] { Tensor::empty({INT64_MAX, 2}); }, {"empty:", "64 bits"}));
  EXPECT_TRUE(refuses([&] { split(x, {INT64_MAX, INT64_MAX, 5}, 1); }, {"split:", "sections[1]"}));
}

TEST_F(Errors, JoiningAndCutting) {
  EXPECT_TRUE(refuses([&] { concat({}); }, {"concat:", "xs is empty"}));
  EXPECT_TRUE(refuses([&] { concat({ramp({}), ramp({})}); }, {"concat:", "xs[0] is 0-D"}));
  EXPECT_TRUE(refuses(
      [&] {
        concat({x, ramp({2, 4})}, 0, out({4, 3}));
      },
      {"concat:", "xs[1] has shape [2, 4]", "[2, 3]", "axis 0"}));
  EXPECT_TRUE(refuses([&] { concat({x, ramp({0})}, 1); }, {"concat:", "xs[1] has shape [0]"}));
  EXPECT_TRUE(refuses<TypeError>(
      [&] {
        concat({x, ramp({2, 3}, DType::int8)});
      },
      {"concat:", "xs[1]", "int8", "float32"}));
  EXPECT_TRUE(refuses<TypeError>([&] { concat({x, Ragged(x, {{0, 2}})}); }, {"concat:", "xs[1] is ragged"}));
  EXPECT_TRUE(refuses(
      [&] {
        concat({Ragged(x, {{0, 2}}), Ragged(x, {{0, 1}, {0, 2}})});
      },
      {"concat:", "xs[1] has 2 levels"}));
  EXPECT_TRUE(refuses(
      [&] {
        concat({Ragged(x, {{0, 2}}), Ragged(x, {{0, 1, 2}})}, 1);
      },
      {"concat:", "xs[1] has other splits"}));
  EXPECT_TRUE(refuses([&] { split(x, 2, 1); }, {"split:", "num_or_sections is 2", "[2, 3]", "equal"}));
  EXPECT_TRUE(refuses([&] { split(x, 0); }, {"split:", "num_or_sections is 0"}));
  EXPECT_TRUE(refuses([&] { split(x, {1, 1}, 1); }, {"split:", "sections add up to 2", "extent 3"}));
  EXPECT_TRUE(refuses([&] { split(x, {-1, -1}, 1); }, {"split:", "sections[1] is -1", "only one"}));
}

TEST_F(Errors, CtcLabels) {
  const auto loss = [&](const Tensor& labels, int64_t blank) {
    ctc_loss(logits, labels, {}, {}, {.blank = blank}, out({2}));
  };
  EXPECT_TRUE(refuses(
      [&] {
        loss(indices({1, 2, 5, 4}, {2, 2}), 0);
      },
      {"ctc_loss:", "targets[1][0] is 5", "[0, 5)"}));
  EXPECT_TRUE(refuses(
      [&] {
        loss(indices({1, -7, 3, 4}, {2, 2}), 0);
      },
      {"ctc_loss:", "targets[0][1] is -7", "[0, 5)"}));
  EXPECT_TRUE(refuses([&] { loss(targets, -1); }, {"ctc_loss:", "targets[1][1] is 4", "blank"}));
  EXPECT_TRUE(refuses(
      [&] {
        loss(Ragged(indices({1, 2, 3, 0}), {{0, 1, 4}}), 0);
      },
      {"ctc_loss:", "targets[1][2] is 0", "blank"}));
  EXPECT_TRUE(refuses([&] { loss(targets, 5); }, {"ctc_loss:", "blank is 5", "[-5, 5)"}));
  EXPECT_TRUE(refuses(
      [&] {
        loss(ramp({3, 1}, DType::int32), 4);
      },
      {"ctc_loss:", "targets", "[3, 1]", "[2, L]"}));
  EXPECT_TRUE(refuses(
      [&] {
        loss(indices({1, 2}), 0);
      },
      {"ctc_loss:", "targets has shape [2]", "target_lengths"}));
  EXPECT_TRUE(refuses<TypeError>(
      [&] {
        loss(ramp({2, 2}), 4);
      },
      {"ctc_loss:", "targets has dtype float32", "int32 or int64"}));
}

TEST_F(Errors, CtcShapesAndLengths) {
  EXPECT_TRUE(refuses([&] { ctc_loss(x, targets); }, {"ctc_loss:", "logits has shape [2, 3]", "[T, B, V]"}));
  EXPECT_TRUE(refuses([&] { ctc_loss(ramp({4, 2, 0}), targets); }, {"ctc_loss:", "0 classes"}));
  EXPECT_TRUE(refuses(
      [&] {
        ctc_loss(logits, targets, indices({4, 5}), {}, {}, out({2}));
      },
      {"ctc_loss:", "input_lengths[1] is 5", "from 0 to 4"}));
  EXPECT_TRUE(refuses(
      [&] {
        ctc_loss(logits, targets, {}, indices({-1, 2}));
      },
      {"ctc_loss:", "target_lengths[0] is -1", "from 0 to 2"}));
  EXPECT_TRUE(refuses([&] { ctc_loss(logits, targets, indices({4})); },
                      {"ctc_loss:", "input_lengths", "[1]", "[2]"}));
  EXPECT_TRUE(refuses(
      [&] {
        ctc_loss(logits, indices({1, 2, 3}), {}, indices({2, 2}));
      },
      {"ctc_loss:", "target_lengths add up to 4", "3 labels"}));
  EXPECT_TRUE(refuses(
      [&] {
        ctc_loss(Ragged(ramp({4, 5}), {{0, 2, 4}}), targets, indices({2, 2}));
      },
      {"ctc_loss:", "input_lengths", "ragged"}));
}

TEST(Values, BrokenSplitsAreRefused) {
  const Tensor values = ramp({4, 2});
  const auto ragged = [&](const RowSplits& splits) { return [=] { Ragged(values, splits).lengths(); }; };
  EXPECT_TRUE(refuses(ragged({}), {"Ragged:", "row_splits has no levels"}));
  EXPECT_TRUE(refuses(ragged(RowSplits(1)), {"Ragged:", "row_splits[0] is empty"}));
  EXPECT_TRUE(refuses(ragged({{1, 4}}), {"Ragged:", "row_splits[0][0] is 1", "must be 0"}));
  EXPECT_TRUE(refuses(ragged({{0, 3, 2, 4}}), {"Ragged:", "row_splits[0][2] is 2", "decrease"}));
  EXPECT_TRUE(refuses(ragged({{0, 5}}), {"Ragged:", "row_splits[0] ends at 5", "end at 4"}));
  EXPECT_TRUE(refuses(ragged({{0, 3}, {0, 1, 4}}), {"Ragged:", "row_splits[0] ends at 3", "end at 2"}));
  EXPECT_TRUE(refuses([&] { Ragged(ramp({}), {{0}}).lengths(); }, {"Ragged:", "0-D"}));
  EXPECT_TRUE(refuses(
      [&] {
        Ragged::from_lengths(values, {{5, -1}});
      },
      {"Ragged.from_lengths:", "lengths[0][1] is -1"}));
  EXPECT_TRUE(refuses(
      [&] {
        Ragged::from_padded(values, {1, 1, 3, 1});
      },
      {"Ragged.from_padded:", "lengths[2] is 3", "from 0 to 2"}));
  EXPECT_TRUE(refuses<TypeError>([&] { Ragged(values).lengths(); }, {"Ragged:", "dense"}));
  const Ragged deepest(ramp({2, 1, 1, 1, 1, 1, 1, 1}), {{0, 2}});
  EXPECT_TRUE(refuses([&] { deepest.to_padded(); }, {"Ragged.to_padded:", "[2, 1, 1,", "at most 7 axes"}));
}

TEST(Values, RowsMustFitTheHeight) {
  const auto sparse = [](const Indices& rows, int64_t height) {
    return [=] { SelectedRows(rows, ramp({2, 3}), height).rows(); };
  };
  EXPECT_TRUE(refuses(sparse({0, 7}, 7), {"SelectedRows:", "rows[1] is 7", "[0, 7)"}));
  EXPECT_TRUE(refuses(sparse({-1, 0}, 7), {"SelectedRows:", "rows[0] is -1", "[0, 7)"}));
  EXPECT_TRUE(refuses(sparse({0}, 7), {"SelectedRows:", "rows has 1", "[2, 3]"}));
  EXPECT_TRUE(refuses(sparse({0, 1}, -2), {"SelectedRows:", "height is -2"}));
}

TEST(Values, TensorsCheckTheirShapeAndMemory) {
  EXPECT_TRUE(refuses([] { Tensor::empty({2, -1}); }, {"empty:", "[2, -1]", "negative"}));
  EXPECT_TRUE(refuses([] { Tensor::empty({1, 1, 1, 1, 1, 1, 1, 1, 1}); }, {"shape:", "at most 8"}));
  EXPECT_TRUE(refuses([] { indices({1, 2, 3}, {2, 2}); }, {"from_values:", "3 values", "[2, 2]"}));
  EXPECT_TRUE(refuses([] { ramp({2}).item(); }, {"item:", "[2]"}));
  EXPECT_TRUE(refuses<TypeError>([] { ramp({2}).data<double>(); }, {"data:", "float32", "float64"}));
  const Tensor memory = ramp({4});
  void* const buffer = memory.view().buffer;
  EXPECT_TRUE(refuses(
      [&] {
        Tensor::borrow({buffer, 2, DType::float32, kCpu, {2}, {1}});
      },
      {"borrow:", "aligned to 4"}));
  EXPECT_TRUE(refuses(
      [&] {
        Tensor::borrow({buffer, 0, DType::float32, kCpu, {2}, {}});
      },
      {"borrow:", "strides are []"}));
  EXPECT_TRUE(refuses(
      [&] {
        Tensor::borrow({buffer, 0, DType::float32, kCpu, {2}, {INT64_MAX}});
      },
      {"borrow:", "beyond"}));
  EXPECT_TRUE(refuses(
      [&] {
        Tensor::borrow({nullptr, 0, DType::float32, kCpu, {2}, {1}});
      },
      {"borrow:", "null"}));
}

TEST(Names, RoundTripOrAreRefused) {
  for (const DType dtype : kAllDTypes) EXPECT_EQ(parse_dtype(name_of(dtype)), dtype);
  for (const Device device : devices()) EXPECT_EQ(parse_device(to_string(device)), device);
  EXPECT_TRUE(refuses<TypeError>([] { parse_dtype("float8"); }, {"", "float8"}));
  for (const char* name : {"tpu", "cuda:", "cuda:-1", "cuda:0x"}) {
    EXPECT_TRUE(refuses([&] { parse_device(name); }, {"device:", name}));
  }
  EXPECT_TRUE(refuses<DeviceError>([] { parse_device("cuda:999"); }, {"", "cuda:999"}));
}

}  // namespace
}  // namespace sternway::unit

// The table is only as good as its judge, so here the judge is tested: it must catch planted faults, and its
// reference must give values that are known by other means.
#include <bit>
#include <cmath>

#include "ctc_check.h"
#include "ctc_reference.h"
#include "support.h"
#include "transducer_check.h"

namespace sternway::table {
namespace {

using unit::says;

/// The first complaint about a copy of six floats that `spoil` then tampers with.
std::string complaint_about(Strides strides, const std::function<void(float* in, float* out)>& spoil) {
  Trial trial("judge", kCpu);
  const Array x({2, 3}, DType::float32, {1, 2, 3, 4, 5, kNaN});
  const auto got =
      trial.run({x}, {{x.shape, x.dtype, {strides}}}, [&](const TensorArray& in, const TensorArray& out) {
        assign(in[0], out[0]);
        spoil(in[0].data<float>(), out[0].data<float>());
        return out;
      });
  trial.expect_same("y", got[0], x);
  return trial.failures.empty() ? "none" : trial.failures[0];
}

bool accepts(double got, DType dtype, Approximate wanted) {
  Trial trial("judge", kCpu);
  Expected expected({1});
  expected.elements = {wanted};
  trial.expect_close("y", Array({1}, dtype, {got}), expected);
  return trial.failures.empty();
}

TEST(Judge, CatchesPlantedFaults) {
  using enum Strides;
  EXPECT_EQ(complaint_about(negative, [](float*, float*) {}), "none");
  EXPECT_TRUE(says(complaint_about(contiguous, [](float*, float* out) { out[4] = 7; }),
                   {"y[1,1]", "got 7", "expected 5"}));
  EXPECT_TRUE(says(complaint_about(contiguous, [](float* in, float* out) { out[6] = in[6]; }),
                   {"result 0", "offset 6"}));
  EXPECT_TRUE(
      says(complaint_about(contiguous, [](float*, float* out) { out[-1] = 0; }), {"result 0", "offset -1"}));
  EXPECT_TRUE(
      says(complaint_about(sliced, [](float*, float* out) { out[3] = 0; }), {"result 0", "offset 3"}));
  EXPECT_TRUE(
      says(complaint_about(contiguous, [](float* in, float*) { in[0] = 0; }), {"input 0 was written"}));
  EXPECT_TRUE(
      says(complaint_about(contiguous, [](float*, float* out) { out[0] += get_num_threads() == 5 ? 1 : 0; }),
           {"result 0", "5 threads"}));
}

TEST(Judge, AllowsTheToleranceAndOneRoundingOnly) {
  EXPECT_TRUE(accepts(1.001, DType::float64, {1, 0.002}));
  EXPECT_FALSE(accepts(1.003, DType::float64, {1, 0.002}));
  EXPECT_TRUE(accepts(2050, DType::float16, {2049.1, 0.01}));
  EXPECT_FALSE(accepts(2048, DType::float16, {2049.1, 0.01}));
  EXPECT_TRUE(accepts(kInf, DType::float16, {65521, 0}));
  EXPECT_FALSE(accepts(kInf, DType::float16, {65519, 0}));
  EXPECT_FALSE(accepts(kNaN, DType::float32, {0, 1}));
  EXPECT_FALSE(accepts(0, DType::float32, {kNaN, 1}));
  EXPECT_FALSE(accepts(-3e38, DType::float32, {-kInf, kInf}));
}

TEST(Judge, CatchesAWrongGradient) {
  Trial trial("judge", kCpu);
  trial.expect_true_gradient(trial.random.normal({3}, DType::float64), [](const Tensor& x) {
    return concat({x, x.detach()});
  });
  EXPECT_FALSE(trial.failures.empty());
}

TEST(Reference, RoundsAsTheHardwareDoes) {
  Random random("rounding");
  for (int i = 0; i < 200'000; ++i) {
    const double real = std::ldexp(random.normal(), static_cast<int>(random.below(280)) - 155);
    const auto integer = static_cast<int64_t>(random.next()) >> random.below(64);
    ASSERT_EQ(encode(real, DType::float32), std::bit_cast<std::uint32_t>(static_cast<float>(real)));
    ASSERT_EQ(convert(integer, DType::int64, DType::float32),
              std::bit_cast<std::uint32_t>(static_cast<float>(integer)));
    ASSERT_EQ(convert(integer, DType::int64, DType::float64),
              std::bit_cast<uint64_t>(static_cast<double>(integer)));
  }
}

TEST(Reference, KnowsTheHalfFormats) {
  EXPECT_EQ(decode(0x3c00, DType::float16), 1);
  EXPECT_EQ(decode(0xfbff, DType::float16), -65504);
  EXPECT_EQ(decode(0x0001, DType::float16), 0x1p-24);
  EXPECT_EQ(encode(0x1p-25, DType::float16), 0U);
  EXPECT_EQ(encode(65520, DType::float16), 0x7c00U);
  EXPECT_EQ(encode(1 + 0x1p-8, DType::bfloat16), 0x3f80U);
  EXPECT_EQ(encode(1 + 0x1p-8 + 0x1p-40, DType::bfloat16), 0x3f81U);
  for (uint64_t bits = 0; bits <= 0x7c00; ++bits) {
    ASSERT_EQ(decode(bits, DType::bfloat16), decode(bits << 16, DType::float32));
    ASSERT_EQ(encode(decode(bits, DType::float16), DType::float16), bits);
  }
}

TEST(Reference, CtcRecursionAgreesWithEnumeration) {
  Random random("paths");
  for (int i = 0; i < 200; ++i) {
    reference::Lattice lattice{random.below(7), 3, random.below(3), {}, {}};
    for (int64_t left = random.below(5); left > 0; --left)
      lattice.labels.push_back((lattice.blank + 1 + random.below(2)) % 3);
    lattice.log_weights = random.normal({lattice.frames, 3}, DType::float64).values();
    if (i % 4 == 0 && lattice.frames > 0) lattice.log_weights[random.below(lattice.frames * 3)] = -kInf;
    const auto fast = reference::sum_by_recursion(lattice);
    const auto slow = reference::sum_by_enumeration(lattice);
    // Both are some tens of float64 roundings from the truth.
    constexpr double kTolerance = 1e-13;
    ASSERT_TRUE(fast.log_total == slow.log_total || std::abs(fast.log_total - slow.log_total) < kTolerance);
    for (std::size_t j = 0; j < fast.posterior.size(); ++j)
      ASSERT_NEAR(fast.posterior[j], slow.posterior[j], kTolerance);
  }
}

TEST(Reference, KnowsTheTransducersOfEqualLogits) {
  for (const bool enumerate : {false, true}) {
    // Each of the 10 paths has 6 arcs of probability 1/5.
    const TransducerSequence plain{4, 5, {1, 2}, std::vector<double>(60)};
    EXPECT_NEAR(truth_of(plain, {}, DType::float64, enumerate).loss.value, 6 * std::log(5) - std::log(10),
                1e-13);
    // From NeMo's tests.
    const TransducerSequence timed{3, 7, {0}, std::vector<double>(42)};
    const TransducerOptions options{.durations = {0, 1, 2}, .sigma = 0.05, .blank = 3};
    EXPECT_NEAR(truth_of(timed, options, DType::float64, enumerate).loss.value, 4.155739, 1e-6);
  }
}

}  // namespace
}  // namespace sternway::table

// The tape's second derivatives, against differences of its first ones, which other cases check.
#include <cmath>

#include "sternway/subscript.h"
#include "table.h"

namespace sternway::table {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

/// The gradient of `function` under `weights`, as a function that the tape can differentiate. The weights are
/// a function of x too, so that both inputs of each gradient operator are tested.
Tensor gradient_at(const Function& function, const Tensor& x, const Array& weights) {
  const Tensor y = function(x);
  y.backward(y.shape() == x.shape() ? softmax(x) : upload(weights, x.device()), true);
  Tensor grad = x.grad();
  x.clear_grad();
  return grad;
}

void check(Trial& trial, const Function& function, DType dtype) {
  // The differences are in float64, where this step gives errors near 1e-10.
  constexpr double kStep = 1e-5;
  const Array x = trial.random.normal({4, 2, 5}, dtype);
  const Array vector = trial.random.normal(x.shape, dtype);
  const Tensor model = function(Tensor::empty(x.shape, dtype, kMeta));
  const Array weights = trial.random.normal(model.shape(), model.dtype());
  const auto product = trial.run({x, vector}, {{x.shape, dtype}}, [&](auto& in, auto&) {
    gradient_at(function, in[0].set_requires_grad(), weights).backward(in[1]);
    return TensorArray{in[0].grad()};
  });

  Expected expected(x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    for (const double side : {-1.0, 1.0}) {
      Array moved = reference::cast(x, DType::float64);
      moved.set(i, x[i] + side * kStep);
      const Array grad = download(gradient_at(function, upload(moved, kCpu).set_requires_grad(),
                                              reference::cast(weights, DType::float64)));
      for (int64_t j = 0; j < x.size(); ++j)
        expected.elements[i].value += side * vector[j] * grad[j] / (2 * kStep);
    }
    // Values near 1 are rounded to the dtype between each two of some ten operators.
    expected.elements[i].tolerance = std::max(1e-8, 16 * epsilon_of(dtype));
  }
  trial.expect_close("product", product[0], expected);
}

}  // namespace

void add_second_derivative_cases(Table& table) {
  // A linear operator is followed by one that is not.
  const std::vector<std::pair<std::string, Function>> functions{
      {"softmax", [](const Tensor& x) { return softmax(x, {.axis = 0}); }},
      {"log_softmax", [](const Tensor& x) { return log_softmax(x); }},
      {"logsumexp",
       [](const Tensor& x) {
         return logsumexp(x, {{0, 2}});
       }},
      {"logsumexp_keepdim",
       [](const Tensor& x) {
         return logsumexp(softmax(x), {{1}, true});
       }},
      {"frame",
       [](const Tensor& x) {
         return softmax(frame(x, 3, 2, {.axis = 0, .pad = {1, 1}}), {.axis = 1});
       }},
      {"overlap_add", [](const Tensor& x) { return logsumexp(overlap_add(x, 1)); }},
      {"concat",
       [](const Tensor& x) {
         return softmax(concat({x, Tensor::zeros(x.shape(), x.dtype(), x.device()), assign(x)}, 2));
       }},
      {"split",
       [](const Tensor& x) {
         return log_softmax(split(x, {1, 4}, 2)[1]);
       }},
      {"cast", [](const Tensor& x) { return softmax(cast(cast(x, DType::complex128), x.dtype())); }},
      {"subscript",
       [](const Tensor& x) {
         return softmax(subscript(x, std::array{Subscript{3, 2, -2}}));
       }},
      {"padding",
       [](const Tensor& x) {
         return Ragged(softmax(Ragged::from_padded(x, {2, 0, 1, 2}))).to_padded(0, false);
       }},
      {"ctc_loss",
       [](const Tensor& x) {
         return ctc_loss(x, Tensor::from_values<int64_t>({1, 2, 4, 4}, {2, 2}));
       }},
      {"ctc_loss_in_a_chain", [](const Tensor& x) {
         return logsumexp(ctc_loss(log_softmax(x), Tensor::from_values<int64_t>({1, 2, 4, 4}, {2, 2}), {}, {},
                                   {.from_logits = false}));
       }}};
  for (const auto& [name, function] : functions) {
    for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
      table.push_back({.name = text("second_derivative/", name, "/", dtype),
                       .size = small_if(dtype == DType::float64),
                       .body = [dtype, own = function](Trial& trial) { check(trial, own, dtype); },
                       .is_optional = name.starts_with("ctc")});
    }
  }
}

}  // namespace sternway::table

#include "trial.h"

#include <array>
#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "sternway/error.h"
#include "sternway/executor.h"
#include "sternway/profile.h"

namespace sternway::table {
namespace {

Dims index_of(int64_t flat, Dims shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    const int64_t extent = shape[axis];
    shape[axis] = flat % extent;
    flat /= extent;
  }
  return shape;
}

std::string element_text(const Array& array, int64_t index) {
  std::array<char, 24> bits{};
  std::snprintf(bits.data(), bits.size(), "0x%llx", static_cast<unsigned long long>(array.bits[index]));
  return text(array[index], " (", bits.data(), ")");
}

class ThreadCountScope {
 public:
  ThreadCountScope() = default;
  ThreadCountScope(const ThreadCountScope&) = delete;
  ThreadCountScope& operator=(const ThreadCountScope&) = delete;
  ~ThreadCountScope() { set_num_threads(before_); }

 private:
  int before_ = get_num_threads();
};

/// Records the operators that run while it lives, as one call of the trial.
class CallRecorder {
 public:
  CallRecorder(Trial& trial, DType dtype) : trial_(trial) {
    trial.calls.push_back({dtype, trial.failures.size()});
  }
  CallRecorder(const CallRecorder&) = delete;
  CallRecorder& operator=(const CallRecorder&) = delete;
  ~CallRecorder() {
    for (const OperatorTime& time : profile_.times()) trial_.calls.back().operators.push_back(time.op);
  }

 private:
  Trial& trial_;
  Profile profile_;
};

}  // namespace

std::string text_of(double value) {
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.15g", value);
  return digits.data();
}

std::string text_of(const Dims& dims) {
  std::string result = to_string(dims);
  std::erase(result, ' ');
  return result;
}

std::string joined(std::initializer_list<std::string> parts) {
  std::string result;
  for (const std::string& part : parts) result += part;
  return result;
}

std::vector<Array> Trial::run_once(const std::vector<Input>& inputs, const std::vector<Output>& outputs,
                                   const Call& call, GuardPage guard_page) {
  const auto guarded = [&](Placement placement) {
    if (device == kCpu) placement.guard_page = guard_page;
    return placement;
  };
  // The inputs' buffers and then the outputs'; `home` says which one holds each result.
  std::vector<std::optional<GuardedBuffer>> buffers(inputs.size() + outputs.size());
  std::vector<std::size_t> home;
  TensorArray in;
  TensorArray out;
  for (const Input& input : inputs) {
    auto& buffer = buffers[in.size()];
    if (input.defined) buffer.emplace(input.array, guarded(input.placement), input.on_host ? kCpu : device);
    in.push_back(buffer ? buffer->tensor() : Tensor());
  }
  for (const auto& [shape, dtype, placement] : outputs) {
    const bool in_place = placement.strides >= Strides::on_first_input;
    home.push_back(in_place ? placement.strides == Strides::on_second_input : inputs.size() + out.size());
    auto& buffer = buffers[home.back()];
    if (placement.strides < Strides::allocated) buffer.emplace(shape, dtype, guarded(placement), device);
    out.push_back(buffer ? buffer->tensor() : Tensor());
    if (buffer && out.back().dtype() != dtype) {
      View retyped = out.back().view();
      retyped.dtype = dtype;
      out.back() = Tensor::borrow(retyped);
    }
  }

  const TensorArray returned = call(in, out);
  std::vector<Array> results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = returned.at(i);
    if (result.shape() != outputs[i].shape || result.dtype() != outputs[i].dtype ||
        result.device() != device) {
      throw std::runtime_error(text("result ", i, " is ", result.dtype(), result.shape(), " on ",
                                    to_string(result.device()), ", expected ", outputs[i].dtype,
                                    outputs[i].shape));
    }
    if (!out[i].defined()) {
      results.push_back(download(result));
      continue;
    }
    expect(result.view().buffer == out[i].view().buffer && result.view().offset == out[i].view().offset,
           "the result is not `out`");
    auto [elements, stray_write] = buffers[home[i]]->read();
    if (stray_write) failures.push_back(text("result ", i, ": a write outside it, at offset ", *stray_write));
    elements.dtype = outputs[i].dtype;
    results.push_back(std::move(elements));
    buffers[home[i]].reset();
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (buffers[i] && !buffers[i]->untouched()) failures.push_back(text("input ", i, " was written to"));
  }
  return results;
}

std::vector<Array> Trial::run(const std::vector<Input>& inputs, const std::vector<Output>& outputs,
                              const Call& call) {
  const ThreadCountScope restores;
  const CallRecorder recorder(*this, inputs.empty() ? outputs.at(0).dtype : inputs[0].array.dtype);
  set_num_threads(1);
  const std::size_t failures_before = failures.size();
  auto first = run_once(inputs, outputs, call);
  for (const int threads : device == kCpu ? std::vector{2, 5} : std::vector{1}) {
    if (failures.size() > failures_before) break;
    set_num_threads(threads);
    auto again = run_once(inputs, outputs, call, threads == 2 ? GuardPage::after : GuardPage::before);
    for (std::size_t i = 0; i < first.size(); ++i) {
      if (again[i].bits == first[i].bits) continue;
      // Which of two NaNs a product keeps depends on the loop, and that on the result's alignment.
      expect_same(text("result ", i, " when repeated with ", threads, " threads"), again[i], first[i], true);
    }
  }
  return first;
}

void Trial::expect_refusal(const std::vector<Input>& inputs, const std::vector<Output>& outputs,
                           const Call& call) {
  run_once(inputs, outputs, [&](const TensorArray& in, const TensorArray& out) {
    std::vector<Array> before;
    for (const Tensor& tensor : out) before.push_back(download(tensor));
    try {
      call(in, out);
      failures.emplace_back("no error was raised");
    } catch (const ValueError&) {
      for (std::size_t i = 0; i < out.size(); ++i)
        expect_same("after the error", download(out[i]), before[i]);
    }
    return out;
  });
}

void Trial::expect(bool condition, std::string_view otherwise) {
  if (!condition) failures.emplace_back(otherwise);
}

template <class IsRight, class Complaint>
void Trial::expect_each(std::string_view what, const Array& got, const Dims& shape, const IsRight& is_right,
                        const Complaint& complaint) {
  constexpr int64_t kMostShown = 3;
  if (got.shape != shape)
    return failures.push_back(text(what, " has shape ", got.shape, ", expected ", shape));
  int64_t wrong = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    if (is_right(i) || ++wrong > kMostShown) continue;
    failures.push_back(
        text(what, index_of(i, shape), ": got ", element_text(got, i), ", expected ", complaint(i)));
  }
  if (wrong > kMostShown) failures.push_back(text(what, ": ", wrong, " of ", got.size(), " are wrong"));
}

void Trial::expect_close(std::string_view what, const Array& got, const Expected& expected) {
  const auto is_right = [&](int64_t i) {
    const double actual = got[i];
    const auto [value, tolerance] = expected.elements[i];
    if (value == kUnspecified.value && tolerance == kUnspecified.tolerance) return true;
    if (!std::isfinite(value)) return std::isnan(value) ? std::isnan(actual) : actual == value;
    return std::abs(actual - value) <= tolerance || (rounded(value - tolerance, got.dtype) <= actual &&
                                                     actual <= rounded(value + tolerance, got.dtype));
  };
  expect_each(what, got, expected.shape, is_right, [&](int64_t i) {
    return text(expected.elements[i].value, " +- ", expected.elements[i].tolerance);
  });
}

void Trial::expect_same(std::string_view what, const Array& got, const Array& expected, bool any_nan) {
  if (got.dtype != expected.dtype)
    failures.push_back(text(what, " is ", got.dtype, ", not ", expected.dtype));
  if (got.dtype == expected.dtype && is_complex(got.dtype)) {
    for (const int part : {0, 1})
      expect_same(text(what, part == 0 ? " (real)" : " (imaginary)"), part_of(got, part),
                  part_of(expected, part), any_nan);
    return;
  }
  const auto is_right = [&](int64_t i) {
    return got.bits[i] == expected.bits[i] || (any_nan && std::isnan(got[i]) && std::isnan(expected[i]));
  };
  expect_each(what, got, expected.shape, is_right, [&](int64_t i) { return element_text(expected, i); });
}

void Trial::expect_true_gradient(const Array& x, const std::function<Tensor(const Tensor&)>& function) {
  // For values near 1, this step gives errors near step^2 and epsilon / step, both about 1e-10.
  constexpr double kStep = 1e-5;
  constexpr double kTolerance = 1e-8;
  const CallRecorder recorder(*this, x.dtype);
  const Tensor leaf = upload(x, device).set_requires_grad();
  const Tensor y = function(leaf);
  const Array weights = random.normal(y.shape(), y.dtype());
  y.backward(upload(weights, device));

  Expected slopes(x.shape);
  for (int64_t i = 0; i < x.size(); ++i) {
    for (const double side : {-1.0, 1.0}) {
      Array moved = x;
      moved.set(i, x[i] + side * kStep);
      const Array value = download(function(upload(moved, device)));
      for (int64_t j = 0; j < value.size(); ++j) {
        slopes.elements[i].value += side * weights[j] * value[j] / (2 * kStep);
      }
    }
    slopes.elements[i].tolerance = kTolerance;
  }
  expect_close("gradient against finite differences", download(leaf.grad()), slopes);
}

}  // namespace sternway::table

#pragma once

// One case's run on one device: calling an operator under watch, and judging what comes back.
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "buffer.h"
#include "reference.h"
#include "sternway/ops.h"

namespace sternway::table {

std::string text_of(double value);
inline std::string text_of(std::string_view words) { return std::string(words); }
inline std::string text_of(DType dtype) { return std::string(name_of(dtype)); }
std::string text_of(const Dims& dims);
template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
std::string text_of(Integer value) {
  return std::to_string(value);
}
std::string joined(std::initializer_list<std::string> parts);

template <class... Parts>
std::string text(const Parts&... parts) {
  return joined({text_of(parts)...});
}

struct Input {
  /// An argument that is left out.
  Input() = default;
  Input(Array values, Placement where = {}, bool stays_on_host = false)
      : array(as_stored(std::move(values), where.strides)),
        placement(where),
        on_host(stays_on_host),
        defined(true) {}

  Array array;
  Placement placement;
  bool on_host = false;
  bool defined = false;
};

struct Output {
  Dims shape;
  DType dtype;
  Placement placement{Strides::allocated};
};

/// Gets the inputs and an `out` for each result, undefined where the library is to allocate it.
using Call = std::function<TensorArray(const TensorArray& in, const TensorArray& out)>;

class Trial {
 public:
  Trial(std::string_view seed, Device target) : device(target), random(seed) {}

  /// Makes the call several times, on the CPU with 1, 2 and 5 threads, the last two beside guard pages,
  /// and returns its results. It is a failure if their bits vary (other than from NaN to NaN), or if any byte
  /// but theirs changes.
  std::vector<Array> run(const std::vector<Input>& inputs, const std::vector<Output>& outputs,
                         const Call& call);

  /// The call must throw ValueError and write nothing.
  void expect_refusal(const std::vector<Input>& inputs, const std::vector<Output>& outputs, const Call& call);

  void expect(bool condition, std::string_view otherwise);
  /// Each element must be the rounding of some value within the tolerance.
  void expect_close(std::string_view what, const Array& got, const Expected& expected);
  /// The same bits; with `any_nan`, one NaN is as good as another.
  void expect_same(std::string_view what, const Array& got, const Array& expected, bool any_nan = false);

  /// Compares the tape's gradient of `function` with central differences, at the float64 point `x`.
  void expect_true_gradient(const Array& x, const std::function<Tensor(const Tensor&)>& function);

  const Device device;
  Random random;
  std::vector<std::string> failures;

  /// What ran, so that the support matrix can tell whose a failure is.
  struct CallRecord {
    DType dtype;
    std::size_t failures_before;
    std::vector<std::string> operators{};
  };
  std::vector<CallRecord> calls;

 private:
  std::vector<Array> run_once(const std::vector<Input>& inputs, const std::vector<Output>& outputs,
                              const Call& call, GuardPage guard_page = GuardPage::none);
  /// `complaint` is asked about each index that `is_right` rejects, for the first few.
  template <class IsRight, class Complaint>
  void expect_each(std::string_view what, const Array& got, const Dims& shape, const IsRight& is_right,
                   const Complaint& complaint);
};

}  // namespace sternway::table

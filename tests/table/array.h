#pragma once

// Host arrays and number formats, written without any of the library's conversions.
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "sternway/dims.h"
#include "sternway/dtype.h"

namespace sternway::table {

using std::int64_t;
using std::uint64_t;

/// An element, in the low bytes. The real part of a complex one comes first.
__extension__ using Bits = unsigned __int128;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// The dtype in which elements of a floating dtype are computed.
inline DType computed_in(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

inline DType part_type(DType complex) {
  return complex == DType::complex64 ? DType::float32 : DType::float64;
}

/// Of a floating dtype: the gap above 1, the least normal value and the most negative.
double epsilon_of(DType dtype);
double least_normal_of(DType dtype);
double lowest_of(DType dtype);

/// The value of an element; inexact only for an int64 beyond 2^53. Of a complex one, its real part.
double decode(Bits bits, DType dtype);
/// Rounds once to nearest even; for an integer dtype truncates and saturates.
uint64_t encode(double value, DType dtype);
/// What `cast` must make of one element.
Bits convert(Bits bits, DType from, DType to);
/// The low bytes of `bits` that an element holds.
Bits truncated(Bits bits, DType dtype);

inline double rounded(double value, DType dtype) { return decode(encode(value, dtype), dtype); }

/// Elements in row-major order, each as its bits.
struct Array {
  Array() = default;
  /// Zeros.
  Array(const Dims& extents, DType type) : shape(extents), dtype(type), bits(extents.product()) {}
  Array(const Dims& extents, DType type, const std::vector<double>& values);

  int64_t size() const { return std::ssize(bits); }
  double operator[](int64_t index) const { return decode(bits[index], dtype); }
  void set(int64_t index, double value) { bits[index] = encode(value, dtype); }
  std::vector<double> values() const;

  Dims shape;
  DType dtype = DType::float32;
  std::vector<Bits> bits;
};

/// The real (0) or the imaginary (1) parts, and the array that has those.
Array part_of(const Array& complex, int part);
Array complex_of(const Array& real, const Array& imag);

Array integer_array(const std::vector<int64_t>& values, DType dtype = DType::int64);

/// The offset of every element, in row-major order, under `strides`.
std::vector<int64_t> offsets_of(const Dims& shape, const Dims& strides);

/// A generator that gives the same numbers with every compiler and standard library.
class Random {
 public:
  explicit Random(std::string_view seed);

  uint64_t next();
  /// In [0, bound).
  int64_t below(int64_t bound) { return static_cast<int64_t>(next() % static_cast<uint64_t>(bound)); }
  /// Bell-shaped with unit variance.
  double normal();

  Array normal(const Dims& shape, DType dtype, double scale = 1);
  /// Any bit patterns, so that a copy through arithmetic shows; bools are 0 or 1.
  Array any_bits(const Dims& shape, DType dtype);
  /// `normal` for a dtype with gradients, otherwise `any_bits`.
  Array summable(const Dims& shape, DType dtype);

 private:
  uint64_t state_ = 0;
};

}  // namespace sternway::table

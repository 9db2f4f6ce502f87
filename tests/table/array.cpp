#include "array.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sternway::table {
namespace {

int width_of(DType dtype) { return static_cast<int>(8 * size_of(dtype)); }

int precision_of(DType dtype) {
  if (is_float8(dtype)) return dtype == DType::float8_e4m3fn ? 4 : 3;
  return dtype == DType::bfloat16 ? 8 : dtype == DType::float16 ? 11 : dtype == DType::float32 ? 24 : 53;
}

int bias_of(DType dtype) { return (1 << (width_of(dtype) - precision_of(dtype) - 1)) - 1; }

/// float8_e4m3fn has numbers in its last binade, and its largest takes the place of infinity.
uint64_t infinity_bits(DType dtype) {
  if (dtype == DType::float8_e4m3fn) return 0x7e;
  return static_cast<uint64_t>(2 * bias_of(dtype) + 1) << (precision_of(dtype) - 1);
}

int64_t integer_of(uint64_t bits, DType dtype) {
  const int unused = dtype == DType::uint8 || dtype == DType::boolean ? 0 : 64 - width_of(dtype);
  return static_cast<int64_t>(bits << unused) >> unused;
}

/// The nearest element of a floating dtype to magnitude * 2^exponent, ties to even, in integer arithmetic.
uint64_t nearest(bool negative, uint64_t magnitude, int exponent, DType dtype) {
  const uint64_t sign = static_cast<uint64_t>(negative) << (width_of(dtype) - 1);
  if (magnitude == 0) return sign;
  const int fraction_bits = precision_of(dtype) - 1;
  const int bias = bias_of(dtype);
  const int binade = std::max(exponent + 63 - std::countl_zero(magnitude), 1 - bias);
  if (binade > bias + 1) return sign | infinity_bits(dtype);
  const int dropped = binade - fraction_bits - exponent;
  if (dropped >= 64) return sign;
  uint64_t steps = dropped <= 0 ? magnitude << -dropped : magnitude >> dropped;
  if (dropped > 0) {
    const uint64_t rest = magnitude - (steps << dropped);
    const uint64_t half = uint64_t{1} << (dropped - 1);
    steps += rest + steps % 2 > half ? 1 : 0;
  }
  // The leading bit of `steps` carries into the exponent field, as does a round up to the next binade.
  return sign |
         std::min((static_cast<uint64_t>(binade + bias - 1) << fraction_bits) + steps, infinity_bits(dtype));
}

uint64_t saturated(double value, DType dtype) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const uint64_t limit = dtype == DType::uint8 ? 256 : uint64_t{1} << (width_of(dtype) - 1);
  if (value >= static_cast<double>(limit)) return limit - 1;
  const double least = dtype == DType::uint8 ? 0 : -static_cast<double>(limit);
  return truncated(static_cast<uint64_t>(static_cast<int64_t>(std::max(value, least))), dtype);
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// Templates, so that the format's constants are folded: these run for every element of every case.
template <DType Half>
double decode_half(uint64_t bits) {
  const int fraction_bits = precision_of(Half) - 1;
  const uint64_t magnitude = bits & ((uint64_t{1} << (width_of(Half) - 1)) - 1);
  if (magnitude > infinity_bits(Half)) return kNaN;
  const int field = std::max(static_cast<int>(magnitude >> fraction_bits), 1);
  const auto steps = static_cast<int>(magnitude) - ((field - 1) << fraction_bits);
  const double size = magnitude == infinity_bits(Half) && Half != DType::float8_e4m3fn
                          ? kInf
                          : steps * power_of_two(field - bias_of(Half) - fraction_bits);
  return std::bit_cast<double>(std::bit_cast<uint64_t>(size) | bits >> (width_of(Half) - 1) << 63);
}

template <DType Narrow>
[[gnu::flatten]] uint64_t encode_narrow(double value) {
  if (std::isnan(value) && is_float8(Narrow)) return 0x7f;
  if (std::isnan(value)) return infinity_bits(Narrow) | uint64_t{1} << (precision_of(Narrow) - 2);
  const auto bits = std::bit_cast<uint64_t>(value);
  const int field = std::max(static_cast<int>(bits >> 52) & 0x7ff, 1);
  const uint64_t steps = (bits << 1 >> 1) - (static_cast<uint64_t>(field - 1) << 52);
  return nearest(std::signbit(value), steps, field - 1075, Narrow);
}

}  // namespace

double epsilon_of(DType dtype) { return power_of_two(1 - precision_of(dtype)); }

double least_normal_of(DType dtype) { return power_of_two(1 - bias_of(dtype)); }

double lowest_of(DType dtype) { return -decode(infinity_bits(dtype) - 1, dtype); }

Bits truncated(Bits bits, DType dtype) { return bits & (~Bits{0} >> (128 - width_of(dtype))); }

double decode(Bits element, DType dtype) {
  const auto bits = static_cast<uint64_t>(element);
  if (dtype == DType::float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (dtype == DType::float64) return std::bit_cast<double>(bits);
  if (dtype == DType::float16) return decode_half<DType::float16>(bits);
  if (dtype == DType::bfloat16) return decode_half<DType::bfloat16>(bits);
  if (dtype == DType::float8_e4m3fn) return decode_half<DType::float8_e4m3fn>(bits);
  if (dtype == DType::float8_e5m2) return decode_half<DType::float8_e5m2>(bits);
  if (is_complex(dtype)) return decode(bits, part_type(dtype));
  return static_cast<double>(integer_of(bits, dtype));
}

uint64_t encode(double value, DType dtype) {
  if (dtype == DType::float32) return encode_narrow<DType::float32>(value);
  if (dtype == DType::float64) return std::bit_cast<uint64_t>(value);
  if (dtype == DType::float16) return encode_narrow<DType::float16>(value);
  if (dtype == DType::bfloat16) return encode_narrow<DType::bfloat16>(value);
  if (dtype == DType::float8_e4m3fn) return encode_narrow<DType::float8_e4m3fn>(value);
  if (dtype == DType::float8_e5m2) return encode_narrow<DType::float8_e5m2>(value);
  if (is_complex(dtype)) return encode(value, part_type(dtype));
  return saturated(value, dtype);
}

Bits convert(Bits bits, DType from, DType to) {
  if (is_complex(from)) {
    const DType part = part_type(from);
    const Bits real = convert(truncated(bits, part), part, to);
    const Bits imag = convert(bits >> width_of(part), part, to);
    return is_complex(to) ? real | imag << width_of(to) / 2 : to == DType::boolean ? real | imag : real;
  }
  if (is_complex(to)) return convert(bits, from, part_type(to));
  if (is_differentiable(from) || to == DType::boolean) return encode(decode(bits, from), to);
  const int64_t value = integer_of(bits, from);
  const auto wrapped = static_cast<uint64_t>(value);
  return is_differentiable(to) ? nearest(value < 0, value < 0 ? -wrapped : wrapped, 0, to)
                               : truncated(wrapped, to);
}

Array::Array(const Dims& extents, DType type, const std::vector<double>& values) : Array(extents, type) {
  for (int64_t i = 0; i < size(); ++i) set(i, values.at(i));
}

std::vector<double> Array::values() const {
  std::vector<double> result(bits.size());
  for (int64_t i = 0; i < size(); ++i) result[i] = (*this)[i];
  return result;
}

Array part_of(const Array& complex, int part) {
  Array result(complex.shape, part_type(complex.dtype));
  for (int64_t i = 0; i < result.size(); ++i)
    result.bits[i] = truncated(complex.bits[i] >> part * width_of(result.dtype), result.dtype);
  return result;
}

Array complex_of(const Array& real, const Array& imag) {
  Array result(real.shape, real.dtype == DType::float32 ? DType::complex64 : DType::complex128);
  for (int64_t i = 0; i < result.size(); ++i)
    result.bits[i] = real.bits[i] | imag.bits[i] << width_of(real.dtype);
  return result;
}

Array integer_array(const std::vector<int64_t>& values, DType dtype) {
  Array result({std::ssize(values)}, dtype);
  for (int64_t i = 0; i < result.size(); ++i) result.bits[i] = truncated(values[i], dtype);
  return result;
}

std::vector<int64_t> offsets_of(const Dims& shape, const Dims& strides) {
  std::vector<int64_t> offsets(shape.product());
  int64_t known = offsets.empty() ? 0 : 1;
  for (int axis = shape.size() - 1; axis >= 0; known *= shape[axis--]) {
    for (int64_t i = known; i < known * shape[axis]; ++i) offsets[i] = offsets[i - known] + strides[axis];
  }
  return offsets;
}

Random::Random(std::string_view seed) {
  for (const char letter : seed) state_ = next() + static_cast<unsigned char>(letter);
}

// SplitMix64.
uint64_t Random::next() {
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

double Random::normal() {
  double sum = 0;
  for (int term = 0; term < 3; ++term) sum += static_cast<double>(static_cast<int64_t>(next())) * 0x1p-63;
  return sum;
}

Array Random::normal(const Dims& shape, DType dtype, double scale) {
  if (is_complex(dtype)) {
    const Array real = normal(shape, part_type(dtype), scale);
    return complex_of(real, normal(shape, real.dtype, scale));
  }
  Array result(shape, dtype);
  for (Bits& bits : result.bits) bits = encode(scale * normal(), dtype);
  return result;
}

Array Random::any_bits(const Dims& shape, DType dtype) {
  if (is_complex(dtype)) {
    const Array real = any_bits(shape, part_type(dtype));
    return complex_of(real, any_bits(shape, real.dtype));
  }
  Array result(shape, dtype);
  for (Bits& bits : result.bits) bits = dtype == DType::boolean ? next() % 2 : truncated(next(), dtype);
  return result;
}

Array Random::summable(const Dims& shape, DType dtype) {
  return is_differentiable(dtype) ? normal(shape, dtype) : any_bits(shape, dtype);
}

}  // namespace sternway::table

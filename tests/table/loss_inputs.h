#pragma once

// The labels, lengths and upstream gradient of a sequence loss, in each of their forms. A `Spec` is a
// `CtcCase` or a `TransducerCase`.
#include <algorithm>
#include <vector>

#include "table.h"

namespace sternway::table {

/// The promised bound on a float32 gradient, at any length and scale.
inline constexpr double kGradientBound = 1e-5;

enum class TargetForm : std::uint8_t { padded, concatenated, ragged };
enum class Upstream : std::uint8_t { none, scalar, each };

/// A value that replaces one of sequence 1, and that the library must not trust.
struct Fault {
  enum Where : std::uint8_t { none, label, input_length, target_length } where = none;
  int64_t value = 0;
};

/// For a batch with 6 classes, blank 0, at most 12 frames and at most 4 labels.
inline constexpr auto kFaults = std::to_array<std::pair<const char*, Fault>>(
    {{"label_is_class_count", {Fault::label, 6}},
     {"label_is_blank", {Fault::label, 0}},
     {"label_is_negative", {Fault::label, -1}},
     {"label_is_huge", {Fault::label, INT32_MAX}},
     {"label_is_1_in_32_bits", {Fault::label, (int64_t{1} << 32) + 1}},
     {"frames_past_end", {Fault::input_length, 13}},
     {"frames_negative", {Fault::input_length, -1}},
     {"frames_5_in_32_bits", {Fault::input_length, (int64_t{1} << 32) + 5}},
     {"labels_past_end", {Fault::target_length, 5}},
     {"labels_negative", {Fault::target_length, INT32_MIN}},
     {"labels_huge", {Fault::target_length, INT64_MAX}}});

struct SequenceTruth {
  Approximate loss;
  /// In the order of the sequence's scores.
  std::vector<Approximate> grad;
};

/// 0 if there are none.
inline int64_t longest(const std::vector<int64_t>& lengths) {
  return lengths.empty() ? 0 : *std::max_element(lengths.begin(), lengths.end());
}

/// Padding that spoils any result that reads it.
inline Array poisoned(const Dims& shape, DType dtype) {
  Array result(shape, dtype);
  result.bits.assign(result.size(), encode(kNaN, dtype));
  for (int64_t i = 1; i < result.size(); i += 5) result.set(i, kInf);
  return result;
}

/// float32 half of the time, since it has the most code paths.
inline DType some_dtype(int64_t turn) {
  return rotating(std::array{DType::float32, DType::float16, DType::float32, DType::float64, DType::float32,
                             DType::bfloat16, DType::float32},
                  turn);
}

/// `spec` with the form of its labels and lengths, and its alignment, drawn from `turn`.
template <class Spec>
Spec with_some_inputs(Spec spec, int64_t turn) {
  Random random(text(turn));
  spec.targets = static_cast<TargetForm>(turn / 3 % 3);
  spec.integers = random.below(2) == 0 ? DType::int32 : DType::int64;
  spec.labels_on_host = random.below(2) == 0;
  spec.lengths_on_host = random.below(2) == 0;
  spec.implicit_lengths = random.below(2) == 0;
  spec.arrangement = contiguous_arrangement(turn);
  return spec;
}

/// Broadcasting would change the labels and lengths.
template <class Spec>
Placement integer_placement(const Spec& spec) {
  return spec.arrangement.others.strides < Strides::broadcast_first ? spec.arrangement.others : Placement{};
}

template <class Spec>
Input lengths_input(const Spec& spec, std::vector<int64_t> lengths, Fault::Where role, bool optional) {
  const bool all_full = std::count(lengths.begin(), lengths.end(), longest(lengths)) == std::ssize(lengths);
  if (spec.implicit_lengths && all_full && optional) return {};
  if (spec.fault.where == role) lengths.at(1) = spec.fault.value;
  return {integer_array(lengths, spec.integers), integer_placement(spec), spec.lengths_on_host};
}

template <class Spec, class Sequence>
Input labels_input(const Spec& spec, const std::vector<Sequence>& sequences, int64_t width) {
  const bool padded = spec.targets == TargetForm::padded;
  std::vector<int64_t> labels;
  for (int64_t index = 0; const Sequence& sequence : sequences) {
    labels.insert(labels.end(), sequence.labels.begin(), sequence.labels.end());
    if (spec.fault.where == Fault::label && index == 1) labels.back() = spec.fault.value;
    ++index;
    if (padded) labels.resize(index * width, index % 2 == 0 ? -1 : INT32_MAX);
  }
  Array array = integer_array(labels, spec.integers);
  if (padded) array.shape = {std::ssize(sequences), width};
  return {std::move(array), integer_placement(spec), spec.labels_on_host};
}

template <class Spec>
Input upstream_input(Random& random, const Spec& spec, const Dims& loss_shape) {
  if (spec.upstream == Upstream::none) return {};
  const Dims shape = spec.upstream == Upstream::each ? loss_shape : Dims{};
  return {random.normal(shape, computed_in(spec.dtype), spec.upstream_scale), spec.arrangement.others};
}

}  // namespace sternway::table

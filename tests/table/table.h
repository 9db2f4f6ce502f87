#pragma once

// The table of cases that every back end and instruction set must pass.
#include <functional>
#include <string>
#include <vector>

#include "trial.h"

namespace sternway::table {

/// A run of one size includes the smaller ones. Small cases are few and short enough for an emulator.
enum class Size : std::uint8_t { small, medium, large };

struct Case {
  /// Also the seed of its data.
  std::string name;
  Size size;
  std::function<void(Trial&)> body;
  /// Even a complete plug-in may lack its operators.
  bool is_optional = false;
};

using Table = std::vector<Case>;

inline Size small_if(bool chosen, int64_t elements = 0) {
  return chosen && elements <= 20'000 ? Size::small : Size::medium;
}

/// Entry `turn` of a list that repeats. Lists of coprime lengths taken in step meet in every combination.
template <class List>
auto rotating(const List& list, int64_t turn) {
  return list[turn % std::ssize(list)];
}

inline Arrangement contiguous_arrangement(int64_t turn) {
  return kArrangements[turn % kContiguousArrangements];
}

void add_softmax_cases(Table& table);
void add_ctc_hard_score_cases(Table& table);
void add_ctc_mask_cases(Table& table);
void add_frame_cases(Table& table);
void add_concat_cases(Table& table);
void add_cast_cases(Table& table);
void add_assign_cases(Table& table);
void add_values_cases(Table& table);
void add_ctc_cases(Table& table);
void add_transducer_cases(Table& table);
void add_complex_cases(Table& table);
void add_second_derivative_cases(Table& table);
void add_huge_cases(Table& table);

}  // namespace sternway::table

#pragma once

#include <cstring>

#include "base/dispatch.h"
#include "base/portable.h"
#include "cpu/copy/loops/cast.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/sums/loops/sums.h"

namespace sternway::cpu {

/// The steps of summing runs of one dtype: clear the sums, add to them, and round them once.
class Summation {
 public:
  explicit Summation(DType dtype)
      : Summation(dtype, is_floating(dtype) || is_float8(dtype) ? compute_dtype(dtype) : dtype) {}

  /// Where to keep sums that end up in `target`: there, unless they are wider than the dtype.
  std::byte* place(std::byte* target, std::byte* scratch) const {
    return sum_size == size ? target : scratch;
  }

  void clear(std::byte* sums, int64_t count) const {
    std::memset(sums, 0, static_cast<std::size_t>(count * sum_size));
  }

  const int64_t size;
  const int64_t sum_size;
  void (*const accumulate)(const Accumulation& job);
  /// Does nothing if the sums are in their target already.
  const CastLoop finish;

 private:
  Summation(DType dtype, DType sum_dtype)
      : size(size_of(dtype)),
        sum_size(size_of(sum_dtype)),
        accumulate(loops<SumLoops>().accumulate[static_cast<std::size_t>(dtype)]),
        finish(loops<CastLoops>().between(sum_dtype, dtype)) {}
};

}  // namespace sternway::cpu

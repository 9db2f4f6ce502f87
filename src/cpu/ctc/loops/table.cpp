#include "cpu/ctc/loops/table.h"

#include "cpu/ctc/loops/exponents.h"
#include "cpu/ctc/loops/ratios.h"
#include "cpu/ctc/loops/rows.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

template <class T>
constexpr CtcLoops<T> ctc_loops() {
  using Exponents = RouteOver<T, ExponentLattice<Compute<T>>>;
  using Softmax = SoftmaxRows<T, ByMaximum<T>>;
  CtcLoops<T> loops{.lanes = kLanesFor<T>,
                    .route_bytes = Exponents::bytes,
                    .start_ratios = nullptr,
                    .start_exponents = Exponents::start,
                    .rows_by_blank = {},
                    .rows_by_maximum = {Softmax::sum, Softmax::write},
                    .log_prob_rows = {LogProbRows<T>::sum, LogProbRows<T>::write},
                    .write_pending = Softmax::write_pending,
                    .scale_rows = scale_rows<T>,
                    .is_valid_row = LogProbRows<T>::is_valid_row,
                    .to_double = [](const T* score) -> double { return load_partial(score, 1)[0]; }};
  if constexpr (!std::is_same_v<T, double>) {
    // A short target gets blocks of two vectors, since it would leave most of four empty.
    using Short = RouteOver<T, RatioLattice<2>>;
    using Long = RouteOver<T, RatioLattice<4>>;
    constexpr int kShort = RatioLattice<2>::kPositions;
    loops.route_bytes = [](const LatticeShape& shape) {
      return max(Exponents::bytes(shape), shape.labels < kShort ? Short::bytes(shape) : Long::bytes(shape));
    };
    loops.start_ratios = [](const LatticeShape& shape, std::uintptr_t memory) {
      return shape.labels < kShort ? Short::start(shape, memory) : Long::start(shape, memory);
    };
    loops.rows_by_blank = {SoftmaxRows<T, ByBlank<T>>::sum, SoftmaxRows<T, ByBlank<T>>::write};
  }
  return loops;
}

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const CtcLoopSet& compiled_loops<CtcLoopSet, STERNWAY_ISA::kInstructionSet>() {
  using STERNWAY_ISA::ctc_loops;
  static constexpr CtcLoopSet kAll{ctc_loops<Float16>(), ctc_loops<BFloat16>(), ctc_loops<float>(),
                                   ctc_loops<double>()};
  return kAll;
}

}  // namespace sternway::cpu

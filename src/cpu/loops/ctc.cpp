#include "cpu/loops/ctc.h"

#include "cpu/loops/ctc_lattice.h"
#include "cpu/loops/ctc_ratios.h"
#include "cpu/loops/ctc_rows.h"
#include "cpu/loops/ctc_tiles.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {

namespace {

/// A short target would leave most of the larger block empty.
const RatioLoops& ratio_lattice(int64_t labels) {
  return labels < RatioLattice<2>::kPositions ? RatioLattice<2>::kLoops : RatioLattice<4>::kLoops;
}

template <class T>
constexpr CtcLoops<T> ctc_loops() {
  using L = Lattice<Compute<T>>;
  CtcLoops<T> loops{L::kWidth,
                    Tiles<T>::emit,
                    L::start,
                    L::forward,
                    L::total,
                    L::backward,
                    Tiles<T>::template write_tile<Weights<Compute<T>>>,
                    nullptr,
                    ratio_lattice,
                    nullptr,
                    Rows<T>::softmax_row,
                    Rows<T>::finish_row,
                    Rows<T>::plain_row,
                    Rows<T>::scale_rows,
                    Rows<T>::write_late,
                    Rows<T>::value_of};
  if constexpr (!std::is_same_v<T, double>) {
    loops.emit_ratios = Tiles<T>::emit_ratios;
    loops.write_ratio_tile = Tiles<T>::template write_tile<Floats>;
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

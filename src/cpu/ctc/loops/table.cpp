#include "cpu/ctc/loops/table.h"

#include "cpu/ctc/loops/lattice.h"
#include "cpu/ctc/loops/ratios.h"
#include "cpu/ctc/loops/rows.h"
#include "cpu/ctc/loops/tiles.h"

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
  using Softmax = SoftmaxRows<T, ByMaximum<T>>;
  using Plain = PlainRows<T>;
  CtcLoops<T> loops{};
  loops.lanes = L::kWidth;
  loops.emit = Tiles<T>::emit;
  loops.start = L::start;
  loops.forward = L::forward;
  loops.total = L::total;
  loops.backward = L::backward;
  loops.write_tile = Tiles<T>::template write_tile<Weights<Compute<T>>>;
  loops.rows_by_maximum = {Softmax::measure, Softmax::write};
  loops.plain_rows = {Plain::measure, Plain::write};
  loops.finish_rows = Softmax::finish;
  loops.write_late = Softmax::write_late;
  loops.scale_rows = scale_rows<T>;
  loops.is_sound = Plain::is_sound;
  loops.value_of = Plain::value_of;
  if constexpr (!std::is_same_v<T, double>) {
    using Ratios = SoftmaxRows<T, ByBlank<T>>;
    loops.emit_ratios = Tiles<T>::emit_ratios;
    loops.ratio_lattice = ratio_lattice;
    loops.write_ratio_tile = Tiles<T>::template write_tile<Floats>;
    loops.rows_by_blank = {Ratios::measure, Ratios::write};
    loops.emit_kept_ratios = Ratios::emit_kept;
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

#include "cpu/loops/ctc.h"

#include "cpu/loops/ctc_lattice.h"
#include "cpu/loops/ctc_rows.h"
#include "cpu/loops/ctc_tiles.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {

template <class T, class L = Lattice<Compute<T>>>
constexpr CtcLoops<T> kCtcLoops{L::kWidth,
                                Tiles<T>::emit,
                                L::start,
                                L::forward,
                                L::total,
                                L::backward,
                                Tiles<T>::write_tile,
                                Rows<T>::softmax_row,
                                Rows<T>::plain_row,
                                Rows<T>::template scale<T>,
                                Rows<T>::write_late,
                                Rows<T>::value_of};

}  // namespace STERNWAY_ISA

template <>
const CtcLoopSet& compiled_loops<CtcLoopSet, STERNWAY_ISA::kInstructionSet>() {
  using STERNWAY_ISA::kCtcLoops;
  static constexpr CtcLoopSet kAll{kCtcLoops<Float16>, kCtcLoops<BFloat16>, kCtcLoops<float>,
                                   kCtcLoops<double>};
  return kAll;
}

}  // namespace sternway::cpu

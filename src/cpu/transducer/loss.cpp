// The kernel of the transducer losses, in the three steps of rules/transducer/lattice.h. The threads share
// the rows of the whole batch, so that one sequence keeps them all busy, and take a lattice each.
#include <vector>

#include "base/check.h"
#include "base/interrupt.h"
#include "cpu/copy/copy.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/transducer/loops/table.h"
#include "rules/contiguous_rows.h"
#include "rules/transducer/batch.h"
#include "rules/transducer/nodes.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

/// Rough times, for dividing the work.
constexpr int64_t kNanosecondsPerArc = 3;
constexpr int64_t kNanosecondsPerItem = 10'000;
constexpr int64_t nanoseconds_per_row(int64_t width) { return 4 + width / 4; }

/// Solves a lattice by the exact route, and returns its loss.
template <class C>
double solve_exactly(const TransducerLattice<C>& lattice, bool with_posteriors) {
  const Topology& topology = *lattice.topology;
  std::vector<double> shares(with_posteriors ? (lattice.frames * lattice.positions + 1) * topology.arc_count
                                             : 0);
  std::vector<ExactWeight<C>> weights(lattice.positions * ExactForward<C>::weights_per_position(topology));
  const NodeSweep<C> sweep{lattice, with_posteriors ? shares.data() : nullptr};
  const ExactForward<C> forward(sweep, weights.data());
  InterruptMeter interrupts;
  const auto for_each_node = [&](int64_t diagonal, const auto& visit) {
    for (int64_t u = sweep.first_position(diagonal); u <= sweep.last_position(diagonal); ++u) {
      interrupts.add(20 * ExactWeight<C>::kDigits * topology.arc_count);
      visit(diagonal - u, u);
    }
  };
  for (int64_t diagonal = 0; diagonal < sweep.diagonals(); ++diagonal)
    for_each_node(diagonal, [&](int64_t t, int64_t u) { forward.visit(t, u); });
  const double loss = forward.finish();
  for (int64_t diagonal = sweep.diagonals() - 1; with_posteriors && diagonal >= 0; --diagonal)
    for_each_node(diagonal, [&](int64_t t, int64_t u) { sweep.flow_back(t, u); });
  return loss;
}

/// One call. `logits` and `grad`, which may be null, have contiguous rows.
template <class T>
class TransducerBatch {
  using C = Compute<T>;

 public:
  TransducerBatch(const KernelCall& call, const View& logits, const View* grad)
      : call_(call),
        scratch_(call.context),
        logits_(logits),
        grad_(grad),
        nodes_(node_layout_of(logits)),
        settings_(loss_settings_of(call.attributes.as<TransducerOptions>(), nodes_)),
        topology_(topology_of(call.attributes.as<TransducerOptions>(), nodes_.frames)),
        format_{.classes = settings_.classes,
                .blank = settings_.blank,
                .durations = topology_.durations,
                .fields = topology_.fields,
                .from_logits = settings_.from_logits},
        sequences_(scratch_.take<Sequence>(nodes_.batch), static_cast<std::size_t>(nodes_.batch)) {}

  void run() {
    describe_sequences();
    measure_rows();
    solve_lattices();
    if (grad_ != nullptr) write_gradient();
    write_losses();
  }

 private:
  struct Sequence {
    TransducerLattice<C> lattice;
    NodeGrid grid;
    /// By position, and -1 at the last.
    const std::int32_t* labels;
    double loss;
  };

  /// Consecutive rows of one frame: first `nodes` that belong to the lattice, then padding.
  struct RowRange {
    int64_t sequence;
    int64_t frame;
    int64_t position;
    int64_t nodes;
    int64_t padding;
  };

  void describe_sequences() {
    const Integers input_lengths = integers_of(call_.inputs[kInputLengths]);
    const TargetLayout targets = target_layout_of(call_.inputs[kTargets], call_.inputs[kTargetLengths]);
    int64_t positions = 0;
    for (int64_t index = 0; index < nodes_.batch; ++index) {
      const NodeGrid grid = nodes_.grid_of(index, targets.length(index));
      const TransducerLattice<C> lattice{.topology = &topology_,
                                         .frames = grid.length(index, input_lengths),
                                         .positions = targets.length(index) + 1,
                                         .records = nullptr};
      sequences_[index] = {lattice, grid, nullptr, loss_without_frames(targets.length(index))};
      node_count_ += lattice.frames * lattice.positions;
      positions += lattice.positions;
    }

    C* records = scratch_.take<C>(checked_size("scratch", node_count_, topology_.fields));
    auto* labels = scratch_.take<std::int32_t>(positions);
    for (int64_t index = 0, before = 0; index < nodes_.batch; before += targets.length(index++)) {
      Sequence& sequence = sequences_[index];
      sequence.lattice.records = records;
      records += sequence.lattice.frames * sequence.lattice.positions * topology_.fields;
      sequence.labels = labels;
      const Integers given = targets.labels_of(index, before);
      for (int64_t u = 0; u + 1 < sequence.lattice.positions; ++u)
        *labels++ = static_cast<std::int32_t>(given[u]);
      *labels++ = -1;
    }
  }

  /// Calls `body(range)` on the threads, for ranges that cover every row once.
  template <class Body>
  void for_each_range(const Body& body) const {
    const int64_t rows = nodes_.first_row(nodes_.batch);
    const int64_t rows_per_item =
        round_up(ceil_div(kNanosecondsPerItem, nanoseconds_per_row(nodes_.width)), 4);
    const Work work{.items = ceil_div(rows, rows_per_item),
                    .nanoseconds_each = rows_per_item * nanoseconds_per_row(nodes_.width),
                    .flush_subnormals = true};
    parallel_for(call_.context, work, [&](int64_t item, std::byte* /*scratch*/) {
      const int64_t end = std::min((item + 1) * rows_per_item, rows);
      for (int64_t row = item * rows_per_item; row < end;) {
        const int64_t index = nodes_.sequence_of(row);
        const auto& [lattice, grid, labels, loss] = sequences_[index];
        const int64_t within = row - nodes_.first_row(index);
        for (int64_t frame = within / grid.positions, position = within % grid.positions;
             frame < grid.frames && row < end; ++frame, position = 0) {
          const int64_t count = std::min(grid.positions - position, end - row);
          const int64_t nodes =
              frame < lattice.frames ? std::clamp<int64_t>(lattice.positions - position, 0, count) : 0;
          body(RowRange{index, frame, position, nodes, count - nodes});
          row += count;
        }
      }
    });
  }

  NodeRun<T> nodes_in(const RowRange& range) const {
    const auto& [lattice, grid, labels, loss] = sequences_[range.sequence];
    return {
        .count = range.nodes,
        .logits = logits_.data<const T>() + grid.offset(range.frame, range.position),
        .stride = grid.row_stride,
        .labels = labels + range.position,
        .records = lattice.records + (range.frame * lattice.positions + range.position) * topology_.fields};
  }

  void measure_rows() const {
    for_each_range([&](const RowRange& range) {
      if (range.nodes > 0) row_loops_.measure(format_, nodes_in(range));
    });
  }

  void solve_lattices() {
    const SweepLoops<C>& sweeps = loops<SweepLoopSet>();
    const bool with_posteriors = grad_ != nullptr;
    Work work{
        .items = nodes_.batch,
        .nanoseconds_each =
            node_count_ / std::max<int64_t>(nodes_.batch, 1) * topology_.arc_count * kNanosecondsPerArc + 100,
        .flush_subnormals = true};
    for (const Sequence& sequence : sequences_) {
      if (sequence.lattice.frames > 0)
        work.scratch_bytes =
            std::max(work.scratch_bytes, sweeps.memory_bytes(sequence.lattice, with_posteriors));
    }
    parallel_for(call_.context, work, [&](int64_t index, std::byte* memory) {
      auto& [lattice, grid, labels, loss] = sequences_[index];
      if (lattice.frames == 0) return;
      const FastLoss fast = fast_loss_of(sweeps.forward(lattice, with_posteriors, memory),
                                         lattice.frames + lattice.positions - 1);
      if (with_posteriors && std::isfinite(fast.loss)) sweeps.backward(lattice, memory);
      loss =
          settings_.settled<C>(fast.needs_exact_route ? solve_exactly(lattice, with_posteriors) : fast.loss);
    });
  }

  /// What a sequence's gradient is multiplied by. The loops round to bfloat16 in a way that the payload of a
  /// caller's NaN could upset.
  C scale_of(int64_t index) const {
    const View& upstream = call_.inputs[kLossGrad];
    const double factor =
        upstream.defined ? upstream.data<C>()[upstream.rank() == 0 ? 0 : index * upstream.strides[0]] : 1;
    return std::isnan(factor) ? NAN : static_cast<C>(factor * settings_.weight);
  }

  void write_gradient() const {
    const NodeLayout layout = node_layout_of(*grad_);
    // Short rows have too many partial cache lines to gain from streaming, and in place every line is read
    // anyway.
    const bool streams = is_streamed(grad_->numel() * int64_t{sizeof(T)}) &&
                         settings_.classes * int64_t{sizeof(T)} >= 1024 && grad_->data() != logits_.data();
    for_each_range([&](const RowRange& range) {
      const Sequence& sequence = sequences_[range.sequence];
      const NodeGrid grid = layout.grid_of(range.sequence, sequence.lattice.positions - 1);
      const auto rows_from = [&](int64_t position) {
        return GradientRows<T>{grad_->data<T>() + grid.offset(range.frame, position), grid.row_stride,
                               streams};
      };
      if (range.padding > 0)
        row_loops_.fill(format_, range.padding, 0, rows_from(range.position + range.nodes));
      if (range.nodes == 0) return;
      if (std::isnan(sequence.loss) || sequence.loss == INFINITY)
        return row_loops_.fill(format_, range.nodes, std::isnan(sequence.loss) ? NAN : 0,
                               rows_from(range.position));
      const GradientFactors<C> factors{.label_emphasis = static_cast<C>(settings_.label_emphasis),
                                       .clamp = static_cast<C>(settings_.clamp),
                                       .scale = scale_of(range.sequence)};
      row_loops_.write_gradient(format_, nodes_in(range), factors, rows_from(range.position));
    });
  }

  void write_losses() const {
    const View& losses = call_.outputs[0];
    double sum = 0;
    for (int64_t index = 0; index < nodes_.batch; ++index) {
      const double loss = settings_.reported(sequences_[index].loss);
      if (settings_.reduction == Reduction::none)
        losses.data<C>()[index * losses.strides[0]] = static_cast<C>(loss);
      sum += loss * settings_.weight;
    }
    if (settings_.reduction != Reduction::none) *losses.data<C>() = static_cast<C>(sum);
  }

  const KernelCall& call_;
  Scratch scratch_;
  const View& logits_;
  const View* grad_;
  const NodeLayout nodes_;
  const LossSettings settings_;
  const Topology topology_;
  const RowFormat format_;
  const std::span<Sequence> sequences_;
  int64_t node_count_ = 0;
  const NodeRowLoops<T>& row_loops_ = loops<NodeRowLoopSet>();
};

void transducer_loss(const KernelCall& call) {
  const FloatModeScope mode(false);
  with_contiguous_rows(
      call.context, call.inputs[kLogits], call.outputs.size() > 1 ? &call.outputs[1] : nullptr,
      [&](const View& logits, const View* grad) {
        with_floating_type(logits.dtype, [&]<class T>() { TransducerBatch<T>(call, logits, grad).run(); });
      });
}

}  // namespace

void register_transducer(Registry& registry) {
  for (const char* op : {"rnnt_loss", "rnnt_loss_and_grad", "tdt_loss", "tdt_loss_and_grad"}) {
    for (const Layout layout : {Layout::dense, Layout::ragged})
      registry.add_kernel(op, Backend::cpu, layout, kFloatingDTypes, transducer_loss);
  }
}

}  // namespace sternway::cpu

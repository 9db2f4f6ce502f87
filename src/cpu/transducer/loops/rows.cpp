// The two passes over the rows of logits, which from a few hundred classes on are nearly all of the work.
#include "cpu/simd/math.h"
#include "cpu/simd/streaming.h"
#include "cpu/simd/transpose.h"
#include "cpu/transducer/loops/table.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

template <class T>
STERNWAY_INLINE Compute<T> value_at(const T* element) {
  if constexpr (kIsHalf<T>) {
    return load_partial(element, 1)[0];
  } else {
    return *element;
  }
}

/// Reduces rows to their records. It takes a batch of rows together, whose steps hide each other's latency.
template <class T>
class Measuring {
  using C = Compute<T>;
  using V = VectorFor<T>;
  static constexpr int kStep = kLanesFor<T>;
  static constexpr int kBatch = kStep < 4 ? kStep : 4;
  /// A lane for each row of a batch.
  using PerRow = Vector<C, kBatch>;
  using Rows = const T* [kBatch];

 public:
  static void run(const RowFormat& shared_format, const NodeRun<T>& shared_run) {
    const RowFormat format = shared_format;
    const NodeRun<T> run = shared_run;
    for (int64_t first = 0; first < run.count; first += kBatch) {
      Rows rows;
      C* records[kBatch];
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int64_t node = min(first + i, run.count - 1);  // a short batch repeats its last row
        rows[i] = run.logits + node * run.stride;
        records[i] = run.records + node * format.fields;
      }
      Norms tokens;
      if (format.from_logits) tokens = norms_of(rows, format.classes, kBatch * run.stride);
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int64_t label = run.labels[min(first + i, run.count - 1)];
        records[i][kTokenMax] = tokens.max[i];
        records[i][kTokenSum] = tokens.sum[i];
        records[i][kBlankLogit] = value_at(rows[i] + format.blank);
        records[i][kLabelLogit] = label < 0 ? -kInfinity<C> : value_at(rows[i] + label);
      }
      if (format.durations > 0) measure_durations(format, rows, records);
    }
  }

 private:
  /// The defaults leave log-weights as they are.
  struct Norms {
    PerRow max{};
    PerRow sum = broadcast<PerRow>(1);
  };

  static void measure_durations(const RowFormat& format, const Rows& whole_rows,
                                C* const (&records)[kBatch]) {
    Rows rows;
    for (int i = 0; i < kBatch; ++i) rows[i] = whole_rows[i] + format.classes;
    Norms norms;
    if (format.from_logits) norms = norms_of(rows, format.durations, 0);
    for (int i = 0; i < kBatch; ++i) {
      records[i][kDurationMax] = norms.max[i];
      records[i][kDurationSum] = norms.sum[i];
      for (int d = 0; d < format.durations; ++d) records[i][kDurationLogits + d] = value_at(rows[i] + d);
    }
  }

  /// Combines the lanes of each row's vector.
  template <class Wide, class Combine>
  STERNWAY_INLINE static PerRow reduce_rows(const Wide (&vectors)[kBatch], Combine combine) {
    if constexpr (kLanesOf<Wide> == kBatch) {
      return reduce_each(vectors, combine);
    } else {
      decltype(low_half(vectors[0])) halved[kBatch];
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) halved[i] = combine(low_half(vectors[i]), high_half(vectors[i]));
      return reduce_rows(halved, combine);
    }
  }

  /// The maximum of each row's first `count` elements, and the sum of exp(element - maximum). Meanwhile it
  /// asks for the next batch, which starts `ahead` elements on.
  STERNWAY_INLINE static Norms norms_of(const Rows& rows, int64_t count, int64_t ahead) {
    // The last vector of a row overlaps the `body` before it, or is partial.
    const int64_t body = (count - 1) / kStep * kStep;
    V last[kBatch];
    V best[kBatch];
    STERNWAY_UNROLL
    for (int i = 0; i < kBatch; ++i)
      best[i] = last[i] =
          count >= kStep ? load(rows[i] + count - kStep) : load_partial(rows[i], count, -kInfinity<C>);
    for (int64_t at = 0; at < body; at += kStep) {
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) best[i] = max(best[i], load(rows[i] + at));
    }
    const PerRow maxima = reduce_rows(best, Maximum());

    const PerRow offset_of_row = offset_for(maxima);
    const auto is_new = count >= kStep ? ~first_lanes<V>(body + kStep - count) : first_lanes<V>(count);
    V offsets[kBatch];
    V sums[kBatch];
    STERNWAY_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      offsets[i] = broadcast<V>(offset_of_row[i]);
      sums[i] = last[i] + offsets[i];
    }
    exp_terms(sums);
    STERNWAY_UNROLL
    for (V& sum : sums) sum = keep(is_new, sum);

    // Blocks are added up in double, so that the error does not grow with the length.
    constexpr int64_t kBlock = 64 * kStep;
    Vector<double, kBatch> totals{};
    int64_t at = 0;
    do {
      for (const int64_t end = min(at + kBlock, body); at < end; at += kStep) {
        STERNWAY_UNROLL
        for (int i = 0; i < kBatch * kStep; i += kCacheLineBytes / sizeof(T))
          prefetch(rows[0], ahead + kBatch * at + i);
        V terms[kBatch];
        STERNWAY_UNROLL
        for (int i = 0; i < kBatch; ++i) terms[i] = load(rows[i] + at) + offsets[i];
        exp_terms(terms);
        STERNWAY_UNROLL
        for (int i = 0; i < kBatch; ++i) sums[i] += terms[i];
      }
      totals += convert_lanes<double>(reduce_rows(sums, Plus()));
      STERNWAY_UNROLL
      for (V& sum : sums) sum = V{};
    } while (at < body);
    return {maxima, convert_lanes<C>(totals * (1 / double{Format<C>::kTermUnit}))};
  }
};

/// Writes the gradient of rows. With b and e the posteriors of a node's blank and label arcs, that by token
/// logit v is (b + e) softmax(v), less b at the blank and e at the label. That by a duration logit is
/// (b + e) softmax(d), less the posterior of the arcs that take it.
template <class T>
class Writing {
  using C = Compute<T>;
  using V = VectorFor<T>;
  static constexpr int kStep = kLanesFor<T>;
  /// The vectors of a row that are computed together.
  static constexpr int kSpan = 4;

 public:
  static void run(const RowFormat& format, const NodeRun<T>& run, const GradientFactors<C>& factors,
                  const GradientRows<T>& rows) {
    if (!format.from_logits) {
      for_each_node(format, run, factors, rows, [](const TokenRow& row, T* grad, int64_t count) {
        fill_row(grad, count, V{}, false);
        for (const auto& arc : row.arcs) {
          if (arc.token >= 0) store_partial(grad + arc.token, row.finish(V{} - arc.value), 1);
        }
      });
    } else if (rows.streams) {
      for_each_node(format, run, factors, rows, Always<stream_tokens>());
    } else if (format.classes < kStep) {
      for_each_node(format, run, factors, rows, Always<write_few_tokens>());
    } else {
      write_with_tail<kSpan>(format, run, factors, rows);
    }
    if (rows.streams) finish_streaming();
  }

  static void fill(const RowFormat& format, int64_t count, C value, const GradientRows<T>& rows) {
    for (int64_t row = 0; row < count; ++row)
      fill_row(rows.first + row * rows.stride, format.classes + format.durations, broadcast<V>(value),
               rows.streams);
    if (rows.streams) finish_streaming();
  }

 private:
  /// Clamps and scales a token gradient.
  struct Finishing {
    V scale;
    C clamp;

    STERNWAY_INLINE V operator()(V grad) const {
      if (clamp < kInfinity<C>) grad = min(broadcast<V>(clamp), max(broadcast<V>(-clamp), grad));
      return grad * scale;
    }
  };

  /// The token gradient of one node, from logits.
  struct TokenRow {
    struct Posterior {
      int64_t token;
      C value;
    };

    const T* logits;
    V offset;
    V factor;
    Posterior arcs[2];
    Finishing finish;

    /// Turns `N` vectors of logits into their gradient. Vector i starts at element `start(i)`, and
    /// `may_hold(token)` is false if none of them has that token.
    template <int N, class Start, class MayHold>
    STERNWAY_INLINE void convert(V (&values)[N], Start start, MayHold may_hold) const {
      STERNWAY_UNROLL
      for (V& value : values) value += offset;
      exp_nonpositive(values);
      STERNWAY_UNROLL
      for (V& value : values) value *= factor;
      STERNWAY_UNROLL
      for (const Posterior& arc : arcs) {
        if (!may_hold(arc.token)) continue;
        STERNWAY_UNROLL
        for (int i = 0; i < N; ++i) {
          const auto tokens = lane_numbers<IntsOf<V>>() + static_cast<Lane<IntsOf<V>>>(start(i));
          values[i] -= keep(tokens == static_cast<Lane<IntsOf<V>>>(arc.token), broadcast<V>(arc.value));
        }
      }
      STERNWAY_UNROLL
      for (V& value : values) value = finish(value);
    }

    STERNWAY_INLINE V convert_one(int64_t at, V value) const {
      V values[1] = {value};
      convert(
          values, [=](int) { return at; }, [](int64_t) { return true; });
      return values[0];
    }

    STERNWAY_INLINE Stored<T> vector_at(int64_t at) const {
      return narrow_result<T>(convert_one(at, load(logits + at)));
    }

    STERNWAY_INLINE void span_at(int64_t at, Stored<T> (&span)[kSpan]) const {
      V values[kSpan];
      STERNWAY_UNROLL
      for (int i = 0; i < kSpan; ++i) values[i] = load(logits + at + i * kStep);
      prefetch_ahead(logits + at);
      convert(
          values, [=](int i) { return at + i * kStep; },
          [=](int64_t token) { return static_cast<std::uint64_t>(token - at) < kSpan * kStep; });
      STERNWAY_UNROLL
      for (int i = 0; i < kSpan; ++i) span[i] = narrow_result<T>(values[i]);
    }
  };

  /// Asks for a span's worth of memory, far enough on to hide the wait for it.
  STERNWAY_INLINE static void prefetch_ahead(const T* place) {
    STERNWAY_UNROLL
    for (int i = 0; i < kSpan * kStep; i += kCacheLineBytes / sizeof(T))
      prefetch(place, 2048 / sizeof(T) + i);
  }

  /// A function as a type, so that calling it is inlined.
  template <auto Function>
  struct Always {
    STERNWAY_INLINE void operator()(const TokenRow& row, T* grad, int64_t count) const {
      Function(row, grad, count);
    }
  };

  /// Writes each node's row. `write(row, grad, classes)` does the tokens.
  template <class Write>
  static void for_each_node(RowFormat format, NodeRun<T> run, GradientFactors<C> factors,
                            GradientRows<T> rows, Write write) {
    const Finishing finish{broadcast<V>(factors.scale), factors.clamp};
    for (int64_t node = 0; node < run.count; ++node) {
      const C* const record = run.records + node * format.fields;
      const T* const logits = run.logits + node * run.stride;
      T* const grad = rows.first + node * rows.stride;
      const C blank = record[kBlankPosterior];
      const C label = record[kLabelPosterior] * factors.label_emphasis;
      // Far from the likely paths a posterior underflows, and the logits need not be read.
      if (blank + label == 0) {
        fill_row(grad, format.classes + format.durations, V{}, rows.streams);
        continue;
      }
      const TokenRow row{.logits = logits,
                         .offset = broadcast<V>(-record[kTokenMax]),
                         .factor = broadcast<V>((blank + label) / record[kTokenSum]),
                         .arcs = {{format.blank, blank}, {run.labels[node], label}},
                         .finish = finish};
      write(row, grad, format.classes);
      if (format.durations > 0)
        write_durations(format, record, logits + format.classes, finish.scale, grad + format.classes);
    }
  }

  /// Chooses the `write_tokens` whose tail, of at most `Tail` vectors, suits the rows.
  template <int Tail>
  static void write_with_tail(const RowFormat& format, const NodeRun<T>& run,
                              const GradientFactors<C>& factors, const GradientRows<T>& rows) {
    if constexpr (Tail > 1) {
      if ((format.classes - 1) / kStep % kSpan + 1 < Tail)
        return write_with_tail<Tail - 1>(format, run, factors, rows);
    }
    for_each_node(format, run, factors, rows, Always<write_tokens<Tail>>());
  }

  /// A row is whole spans and then a tail, whose last vector overlaps the one before. The tail is read first
  /// and written last, in case `grad` is the logits.
  template <int Tail>
  STERNWAY_INLINE static void write_tokens(const TokenRow& row, T* grad, int64_t count) {
    const int64_t body = (count - 1) / (kSpan * kStep) * (kSpan * kStep);
    const auto start = [=](int i) { return i + 1 < Tail ? body + i * kStep : count - kStep; };
    V tail[Tail];
    STERNWAY_UNROLL
    for (int i = 0; i < Tail; ++i) tail[i] = load(row.logits + start(i));
    prefetch_ahead(row.logits + body);
    prefetch_ahead(grad + body);
    row.convert(tail, start, [](int64_t) { return true; });
    for (int64_t at = 0; at < body; at += kSpan * kStep) {
      Stored<T> span[kSpan];
      row.span_at(at, span);
      prefetch_ahead(grad + at);
      STERNWAY_UNROLL
      for (int i = 0; i < kSpan; ++i) store_bits(grad + at + i * kStep, span[i]);
    }
    STERNWAY_UNROLL
    for (int i = 0; i < Tail; ++i) store_bits(grad + start(i), narrow_result<T>(tail[i]));
  }

  STERNWAY_INLINE static void write_few_tokens(const TokenRow& row, T* grad, int64_t count) {
    store_partial(grad, row.convert_one(0, load_partial(row.logits, count, -kInfinity<C>)), count);
  }

  STERNWAY_INLINE static void stream_tokens(const TokenRow& row, T* grad, int64_t count) {
    prefetch_shared_line(grad, 2 * count);
    RowStream stream(
        grad, count, [&](int64_t at) __attribute__((always_inline)) { return row.vector_at(at); });
    if constexpr (sizeof(Stored<T>[kSpan]) % kCacheLineBytes == 0) {
      stream.template write_spans<kSpan>([&](int64_t at, auto& span)
                                             __attribute__((always_inline)) { row.span_at(at, span); });
    }
    stream.write_up_to(count);
  }

  static void write_durations(const RowFormat& format, const C* record, const T* logits, V scale, T* grad) {
    const C factor = (record[kBlankPosterior] + record[kLabelPosterior]) / record[kDurationSum];
    for (int64_t at = 0; at < format.durations; at += kStep) {
      const int64_t count = min<int64_t>(format.durations - at, kStep);
      V expected{};
      if (format.from_logits)
        expected =
            exp_nonpositive(load_partial(logits + at, count, -kInfinity<C>) - record[kDurationMax]) * factor;
      store_partial(grad + at, (expected - load_partial(record + kDurationPosteriors + at, count)) * scale,
                    count);
    }
  }

  STERNWAY_INLINE static void fill_row(T* row, int64_t count, V value, bool streams) {
    const Stored<T> stored = narrow<T>(value);
    if (streams) {
      prefetch_shared_line(row, 2 * count);
      return RowStream(row, count, [=](int64_t /*at*/) { return stored; }).write_up_to(count);
    }
    if (count < kStep) return store_bits_partial(row, stored, count);
    for (int64_t at = 0; at < count - kStep; at += kStep) store_bits(row + at, stored);
    store_bits(row + count - kStep, stored);
  }
};

template <class T>
constexpr NodeRowLoops<T> kLoops{
    .measure = Measuring<T>::run, .write_gradient = Writing<T>::run, .fill = Writing<T>::fill};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const NodeRowLoopSet& compiled_loops<NodeRowLoopSet, STERNWAY_ISA::kInstructionSet>() {
  using STERNWAY_ISA::kLoops;
  static constexpr NodeRowLoopSet kAll{kLoops<Float16>, kLoops<BFloat16>, kLoops<float>, kLoops<double>};
  return kAll;
}

}  // namespace sternway::cpu

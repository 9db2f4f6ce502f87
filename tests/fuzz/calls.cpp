// A recipe for each operator: arguments that are nearly always valid, and of every kind that is.
#include "calls.h"

#include <numeric>
#include <optional>

#include "sternway/align.h"
#include "sternway/decode.h"
#include "sternway/ops.h"

namespace sternway::fuzz {
namespace {

Tensor at(const TensorArray& out, std::size_t index) { return index < out.size() ? out[index] : Tensor(); }

template <class Function>
Call with_one_result(Function function) {
  return [function](const TensorArray& out) { return TensorArray{function(at(out, 0))}; };
}

Tensor floating_value(Operands& make) {
  const Dims shape = make.shape();
  return make.in_any_layout(shape, make.floating_dtype());
}

Tensor any_value(Operands& make) {
  const Dims shape = make.shape();
  return make.in_any_layout(shape, make.any_dtype());
}

Call softmax_family(Operands& make) {
  const Tensor x = floating_value(make);
  const int axis = make.axis(x.rank());
  const bool is_log = make.flag();
  if (make.flag()) {
    const Tensor grad = make.like(x);
    return with_one_result(
        [=](const Tensor& out) { return (is_log ? log_softmax_grad : softmax_grad)(x, grad, axis, out); });
  }
  const bool safe = make.flag();
  return with_one_result([=](const Tensor& out) {
    return is_log ? log_softmax(x, axis, out) : softmax(x, {axis, safe}, out);
  });
}

Call logsumexp_family(Operands& make) {
  const Tensor x = make.one_in(8) ? any_value(make) : floating_value(make);
  LogsumexpOptions options{.keepdim = make.flag()};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (make.flag()) options.axis.push_back(make.mostly(make.flag() ? axis : axis - x.rank()));
  }
  if (!make.flag()) return with_one_result([=](const Tensor& out) { return logsumexp(x, options, out); });
  const Tensor y = logsumexp(x, options);
  const Tensor grad = make.like(y);
  return with_one_result([=](const Tensor& out) { return logsumexp_grad(x, y, grad, options, out); });
}

int from_front(int axis, int rank) { return rank == 0 ? 0 : (axis % rank + rank) % rank; }

Call frame_family(Operands& make) {
  const Tensor x = any_value(make);
  FrameOptions options{.axis = make.axis(make.flag() ? 1 : x.rank()), .frames_first = make.flag()};
  const int64_t hop = make.one_in(16) ? make.extreme() : make.mostly(1 + make.extent());
  if (make.one_in(3)) {
    return with_one_result([=](const Tensor& out) {
      return overlap_add(x, hop, {options.axis, options.frames_first}, out);
    });
  }
  if (make.flag()) options.pad = {make.mostly(make.extent()), make.mostly(make.extent())};
  const int64_t samples = x.rank() == 0 ? 1 : x.shape()[from_front(options.axis, x.rank())];
  const int64_t length = make.mostly(1 + make.below(samples));
  if (!make.flag())
    return with_one_result([=](const Tensor& out) { return frame(x, length, hop, options, out); });
  const Tensor grad = make.like(frame(x.to(kMeta), length, hop, options));
  return with_one_result([=](const Tensor& out) { return frame_grad(x, grad, length, hop, options, out); });
}

Call concat_family(Operands& make) {
  TensorArray xs{any_value(make)};
  const Tensor first = xs[0];
  const int axis = make.axis(first.rank());
  const int along = from_front(axis, first.rank());
  for (int64_t more = make.one_in(16) ? make.below(40) : make.below(4); more > 0; --more) {
    Dims shape = first.shape();
    shape[along] = make.mostly(make.below(20));
    if (along == 0 && first.layout() != Layout::dense) {
      xs.push_back(make.flag() ? make.like(first) : make.in_any_layout(shape, first.dtype()));
    } else {
      xs.push_back(make.one_in(8) ? first : Operands::in_layout_of(first, make.dense(shape, first.dtype())));
    }
  }
  if (make.stray()) xs.clear();
  if (make.one_in(3)) {
    const Tensor grad = make.like(concat(xs, axis));
    std::vector<bool> needed;
    if (make.flag()) std::generate_n(std::back_inserter(needed), xs.size(), [&] { return make.flag(); });
    return [=](const TensorArray&) { return concat_grad(xs, grad, axis, needed); };
  }
  if (!make.one_in(8)) return with_one_result([=](const Tensor& out) { return concat(xs, axis, out); });
  const Tensor held = make.indices({axis}, make.flag() ? Dims{} : Dims{1});
  return with_one_result([=](const Tensor& out) { return concat(xs, held, out); });
}

Call split_family(Operands& make) {
  const Tensor x = any_value(make);
  const int axis = make.axis(x.rank());
  const int64_t count = 1 + make.below(5);
  if (make.flag())
    return [=, pieces = make.mostly(count)](const TensorArray& out) { return split(x, pieces, axis, out); };
  Integers sections = make.parts(x.shape()[from_front(axis, x.rank())], count);
  if (make.flag()) sections[make.below(count)] = -1;
  return [=](const TensorArray& out) { return split(x, sections, axis, out); };
}

Call copy_family(Operands& make) {
  const Tensor x = any_value(make);
  if (make.one_in(4)) {
    const TensorArray xs{x, make.flag() ? make.like(x) : any_value(make)};
    return [=](const TensorArray& out) { return assign(xs, out); };
  }
  if (make.one_in(3)) return with_one_result([=](const Tensor& out) { return assign(x, out); });
  return with_one_result([=, dtype = make.any_dtype()](const Tensor& out) { return cast(x, dtype, out); });
}

Call layout_family(Operands& make) {
  const Tensor x = any_value(make);
  const bool flag = make.flag();
  if (x.layout() == Layout::ragged) {
    const double padding = make.among(std::array{0.0, -1.0, 1e300, table::kNaN});
    return with_one_result([=](const Tensor&) { return Ragged(x).to_padded(padding, flag); });
  }
  if (x.layout() == Layout::selected_rows) {
    return with_one_result(
        [=](const Tensor&) { return flag ? Tensor(SelectedRows(x).merge()) : SelectedRows(x).to_dense(); });
  }
  Integers lengths(std::min<int64_t>(x.shape()[flag ? 0 : 1], 100));
  for (int64_t& length : lengths)
    length = make.mostly(make.below(std::min<int64_t>(x.shape()[flag ? 1 : 0], 1000) + 1));
  return with_one_result([=](const Tensor&) { return Ragged::from_padded(x, lengths, flag); });
}

/// Scores of a batch of sequences, padded or ragged.
struct Frames {
  explicit Frames(Operands& make) : batch_first(make.flag()) {
    const Dims extents = make.shape(3);
    const int64_t steps = extents[0];
    const int64_t batch = std::clamp<int64_t>(extents[1], 0, 40);
    const DType dtype = make.floating_dtype();
    classes = extents[2];
    blank = make.below(classes);
    given_blank = make.mostly(classes > 0 && make.flag() ? blank - classes : blank);
    lengths.assign(batch, steps);
    if (make.one_in(4)) {
      lengths = make.parts(std::max<int64_t>(steps, 0), batch);
      scores = Ragged::from_lengths(make.dense({steps, classes}, dtype), {lengths});
      return;
    }
    const int64_t claimed = make.stray() ? extents[1] : batch;
    scores = make.dense(batch_first ? Dims{claimed, steps, classes} : Dims{steps, claimed, classes}, dtype);
    if (!make.flag()) return;
    for (int64_t& length : lengths)
      length = steps - make.below(steps) - (steps > 0 && make.one_in(8) ? 1 : 0);
    input_lengths = make.indices(lengths, {batch});
  }

  bool batch_first;
  int64_t classes, blank, given_blank;
  Integers lengths;
  Tensor scores, input_lengths;
};

/// Labels, padded, concatenated or ragged.
struct Targets {
  Targets() = default;

  /// For those frames. Some do not fit.
  Targets(Operands& make, const Frames& frames, std::optional<int64_t> wildcard = {}) {
    Integers lengths;
    for (const int64_t steps : frames.lengths)
      lengths.push_back(frames.classes < 2 ? 0 : make.below(std::clamp<int64_t>(steps, 0, 400) + 2));
    *this = Targets(make, lengths, frames.classes, frames.blank, wildcard);
  }

  Targets(Operands& make, const Integers& lengths, int64_t classes, int64_t blank,
          std::optional<int64_t> wildcard = {}) {
    const int64_t batch = std::ssize(lengths);
    const int64_t choice = classes < 2 ? 1 : std::min<int64_t>(classes - 1, make.flag() ? 2 : 100'000);
    table::Random random(std::to_string(make.below(256)));
    const auto label = [&] {
      if (wildcard && random.below(4) == 0) return *wildcard;
      const int64_t other = random.below(choice);
      return other + (other >= blank ? 1 : 0);
    };
    const bool padded = !make.flag();
    const int64_t width = batch == 0 ? 0 : *std::max_element(lengths.begin(), lengths.end());
    const bool full = padded && make.one_in(4);
    Integers all;
    for (const int64_t length : lengths) {
      for (int64_t i = 0; i < (padded ? width : length); ++i)
        all.push_back(i < length || full ? label() : -7);
    }
    labels = make.indices(all, padded ? Dims{batch, width} : Dims{std::ssize(all)});
    if (!padded && make.flag()) {
      labels = Ragged::from_lengths(labels, {lengths});
    } else if (!full) {
      target_lengths = make.indices(lengths, {batch});
    }
  }

  Tensor labels, target_lengths;
};

Call ctc_loss_family(Operands& make) {
  const Frames frames(make);
  const Targets targets(make, frames);
  const CtcOptions options{frames.given_blank, static_cast<Reduction>(make.mostly(make.below(3))),
                           !make.flag(),       frames.batch_first,
                           make.flag(),        make.flag()};
  const auto loss = [=](const Tensor& out) {
    return ctc_loss(frames.scores, targets.labels, frames.input_lengths, targets.target_lengths, options,
                    out);
  };
  if (make.one_in(3)) return with_one_result(loss);
  const Tensor loss_grad = make.flag() ? make.like(loss({})) : Tensor();
  if (make.one_in(3)) {
    return [=, vector = make.like(frames.scores)](const TensorArray& out) {
      const auto both = ctc_loss_hvp(frames.scores, vector, targets.labels, frames.input_lengths,
                                     targets.target_lengths, options, {at(out, 0), at(out, 1)}, loss_grad);
      return TensorArray{both.slope, both.product};
    };
  }
  return [=](const TensorArray& out) {
    const auto both = ctc_loss_and_grad(frames.scores, targets.labels, frames.input_lengths,
                                        targets.target_lengths, options, {at(out, 0), at(out, 1)}, loss_grad);
    return TensorArray{both.loss, both.grad};
  };
}

/// Logits for each frame and position of a batch, padded or packed, and labels that nearly always fit them.
struct Lattices {
  Lattices(Operands& make, int64_t durations) {
    const Dims extents = make.shape(4);
    const int64_t batch = std::clamp<int64_t>(extents[0], 0, 8);
    const int64_t steps = std::clamp<int64_t>(extents[1], 0, 300);
    const int64_t classes = std::clamp<int64_t>(extents[3], 1, 2000);
    const int64_t most_labels = classes == 1 ? 0 : std::clamp<int64_t>(extents[2], 0, 300);
    const int64_t blank = make.below(classes);
    given_blank = make.mostly(make.flag() ? blank - classes : blank);
    const bool full = make.one_in(4);
    Integers frames, counts, rows;
    for (int64_t sequence = 0; sequence < batch; ++sequence) {
      frames.push_back(steps - (full ? 0 : make.below(steps + 1)));
      counts.push_back(most_labels - (full ? 0 : make.below(most_labels + 1)));
      rows.push_back(frames.back() * (counts.back() + 1));
    }
    const DType dtype = make.floating_dtype();
    const bool packed = make.one_in(3);
    if (packed) {
      const int64_t total = std::accumulate(rows.begin(), rows.end(), int64_t{0});
      logits = Ragged::from_lengths(make.dense({total, classes + durations}, dtype), {rows});
    } else {
      // Without rows, the other extents may be extreme.
      const Dims shape{batch, batch == 0 ? extents[1] : steps,
                       batch * steps == 0 && make.flag() ? extents[2] : most_labels + 1, classes + durations};
      logits = make.dense(make.stray() ? extents : shape, dtype);
    }
    if (!(full || packed) || make.flag()) input_lengths = make.indices(frames, {batch});
    targets = Targets(make, counts, classes, blank);
  }

  int64_t given_blank;
  Tensor logits, input_lengths;
  Targets targets;
};

Call transducer_family(Operands& make) {
  const auto setting = [&](double usual) {
    if (make.stray()) return make.among(std::array{-1.0, 1e6, -1e6, 1e-300, 1e308, table::kInf, table::kNaN});
    return make.one_in(3) ? usual : 0;
  };
  const bool is_tdt = make.flag();
  TransducerOptions options;
  if (is_tdt != make.stray()) {
    options.sigma = setting(0.05);
    for (int64_t left = 1 + make.below(make.one_in(16) ? 66 : 6); left > 0; --left)
      options.durations.push_back(make.mostly(make.one_in(8) ? make.extent() : make.below(4)));
  }
  const Lattices lattices(make, std::ssize(options.durations));
  options.blank = lattices.given_blank;
  options.reduction = static_cast<Reduction>(make.mostly(make.below(3)));
  options.from_logits = !make.flag();
  options.zero_infinity = make.flag();
  options.fastemit_lambda = setting(0.01);
  options.delay_penalty = setting(0.1);
  if (const double clamp = setting(0.1); clamp != 0) options.clamp = clamp;
  const auto loss = [=](const Tensor& out) {
    return (is_tdt ? tdt_loss : rnnt_loss)(lattices.logits, lattices.targets.labels, lattices.input_lengths,
                                           lattices.targets.target_lengths, options, out);
  };
  if (make.one_in(3)) return with_one_result(loss);
  const Tensor loss_grad = make.flag() ? make.like(loss({})) : Tensor();
  return [=](const TensorArray& out) {
    const auto both = (is_tdt ? tdt_loss_and_grad : rnnt_loss_and_grad)(
        lattices.logits, lattices.targets.labels, lattices.input_lengths, lattices.targets.target_lengths,
        options, {at(out, 0), at(out, 1)}, loss_grad);
    return TensorArray{both.loss, both.grad};
  };
}

Call ctc_scaling(Operands& make) {
  const Frames frames(make);
  const Dims shape = make.flag() ? Dims{} : Dims{std::ssize(frames.lengths)};
  const Tensor loss_grad = make.dense(shape, table::computed_in(frames.scores.dtype()));
  const CtcGradOptions options{frames.batch_first, make.flag()};
  return with_one_result([=](const Tensor& out) {
    return ctc_loss_grad(frames.scores, loss_grad, frames.input_lengths, options, out);
  });
}

Call alignment(Operands& make) {
  const Frames frames(make);
  AlignOptions options{.blank = frames.given_blank, .batch_first = frames.batch_first};
  if (make.flag()) options.wildcard = make.mostly(make.flag() ? frames.classes : -2);
  if (make.one_in(4))
    options.wildcard_penalty = make.among(std::array{0.0, 1e308, -1.0, table::kInf, table::kNaN});
  const Targets targets(make, frames, options.wildcard);
  return [=](const TensorArray&) {
    const Alignment found =
        ctc_align(frames.scores, targets.labels, frames.input_lengths, targets.target_lengths, options);
    std::vector<double> spans;
    for (int64_t sequence = 0; sequence < found.scores.numel(); ++sequence) {
      for (const auto& [token, start, end, score] : found.spans(sequence)) {
        spans.insert(spans.end(), {static_cast<double>(token), static_cast<double>(start),
                                   static_cast<double>(end), score});
      }
    }
    return TensorArray{found.paths, found.scores, Tensor::from_values(spans)};
  };
}

Call decoding(Operands& make) {
  const Frames frames(make);
  if (make.one_in(3)) {
    return [=](const TensorArray&) {
      TensorArray results;
      for (const Integers& tokens :
           ctc_greedy_decode(frames.scores, frames.input_lengths, {frames.given_blank, frames.batch_first})) {
        results.push_back(Tensor::from_values(tokens));
      }
      return results;
    };
  }
  // A beam that is as wide as it likes would hold every prefix of a long input.
  const bool is_tiny = frames.scores.defined() && frames.scores.numel() < 20;
  const int64_t width = is_tiny ? make.mostly(make.extent()) : make.below(24);
  const BeamDecodeOptions options{width, make.mostly(1 + make.below(width)), frames.given_blank,
                                  frames.batch_first};
  return [=](const TensorArray&) {
    std::vector<double> numbers;
    for (const auto& hypotheses : ctc_beam_decode(frames.scores, frames.input_lengths, options)) {
      for (const auto& [tokens, score, starts] : hypotheses) {
        numbers.insert(numbers.end(), tokens.begin(), tokens.end());
        numbers.insert(numbers.end(), starts.begin(), starts.end());
        numbers.push_back(score);
      }
    }
    return TensorArray{Tensor::from_values(numbers)};
  };
}

}  // namespace

Call choose_call(Operands& make) {
  constexpr std::array kRecipes{softmax_family, logsumexp_family, frame_family,  concat_family,
                                split_family,   copy_family,      layout_family, ctc_loss_family,
                                ctc_scaling,    alignment,        decoding,      transducer_family};
  return make.among(kRecipes)(make);
}

}  // namespace sternway::fuzz

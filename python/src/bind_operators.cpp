// The operators. Each converts its arguments in order, so that the first bad one is the one reported.
#include "bindings.h"
#include "call.h"
#include "sternway/ops.h"

namespace sternway::python {
namespace {

using nb::handle;

double elements_of(const Tensor& tensor) { return static_cast<double>(tensor.numel()); }

nb::object call_softmax(handle x, handle axis, handle safe, handle out) {
  Call call("softmax");
  const Tensor input = call.input("x", x);
  const SoftmaxOptions options{to_int(call["axis"], axis), to_flag(call["safe"], safe)};
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return softmax(input, options, target); });
}

nb::object call_log_softmax(handle x, handle axis, handle out) {
  Call call("log_softmax");
  const Tensor input = call.input("x", x);
  const int along = to_int(call["axis"], axis);
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return log_softmax(input, along, target); });
}

/// In a gradient function `out` names the forward result too: it is that when none is given by position.
Tensor forward_result(Call& call, handle y, handle& out) {
  return call.input("out", y.is_none() ? std::exchange(out, handle(Py_None)) : y);
}

nb::object call_softmax_grad(const char* op, Tensor (*grad)(const Tensor&, const Tensor&, int, const Tensor&),
                             handle y, handle out_grad, handle axis, handle out) {
  Call call(op);
  const Tensor result = forward_result(call, y, out);
  const Tensor upstream = call.gradient("out_grad", out_grad, result.dtype(), result.device());
  const int along = to_int(call["axis"], axis);
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return grad(result, upstream, along, target); });
}

LogsumexpOptions logsumexp_options(const Call& call, handle axis, handle keepdim) {
  return {axis.is_none() ? Dims() : to_dims(call["axis"], axis), to_flag(call["keepdim"], keepdim)};
}

nb::object call_logsumexp(handle x, handle axis, handle keepdim, handle out) {
  Call call("logsumexp");
  const Tensor input = call.input("x", x);
  const auto options = logsumexp_options(call, axis, keepdim);
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return logsumexp(input, options, target); });
}

nb::object call_logsumexp_grad(handle x, handle y, handle out_grad, handle axis, handle keepdim, handle out) {
  Call call("logsumexp_grad");
  const Tensor input = call.input("x", x);
  const Tensor result = forward_result(call, y, out);
  const Tensor upstream = call.gradient("out_grad", out_grad, input.dtype(), input.device());
  const auto options = logsumexp_options(call, axis, keepdim);
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return logsumexp_grad(input, result, upstream, options, target); });
}

struct Framing {
  std::int64_t length;
  std::int64_t hop;
  FrameOptions options;
};

std::array<std::int64_t, 2> to_pad(const Argument& argument, handle pad) {
  const nb::tuple items = items_of(argument, pad, "a pair (before, after)");
  if (items.size() != 2) fail(argument.op, "pad is ", text_of(pad), ", but must be a pair (before, after)");
  return {to_integer(argument[0], items[0]), to_integer(argument[1], items[1])};
}

Framing to_framing(const Call& call, handle frame_length, handle hop_length, handle axis, handle pad,
                   handle frames_first) {
  return {
      to_integer(call["frame_length"], frame_length),
      to_integer(call["hop_length"], hop_length),
      {to_int(call["axis"], axis), to_pad(call["pad"], pad), to_flag(call["frames_first"], frames_first)}};
}

nb::object call_frame(handle x, handle frame_length, handle hop_length, handle axis, handle pad,
                      handle frames_first, handle out) {
  Call call("frame");
  const Tensor input = call.input("x", x);
  const Framing framing = to_framing(call, frame_length, hop_length, axis, pad, frames_first);
  const Tensor target = call.out(out);
  const auto [before, after] = framing.options.pad;
  call.expect((elements_of(input) + static_cast<double>(before) + static_cast<double>(after)) *
              static_cast<double>(framing.length) /
              static_cast<double>(std::max<std::int64_t>(framing.hop, 1)));
  return call.produce(out,
                      [&] { return frame(input, framing.length, framing.hop, framing.options, target); });
}

nb::object call_frame_grad(handle x, handle out_grad, handle frame_length, handle hop_length, handle axis,
                           handle pad, handle frames_first, handle out) {
  Call call("frame_grad");
  const Tensor input = call.input("x", x);
  const Tensor upstream = call.gradient("out_grad", out_grad, input.dtype(), input.device());
  const Framing framing = to_framing(call, frame_length, hop_length, axis, pad, frames_first);
  const Tensor target = call.out(out);
  return call.produce(
      out, [&] { return frame_grad(input, upstream, framing.length, framing.hop, framing.options, target); });
}

nb::object call_overlap_add(handle x, handle hop_length, handle axis, handle frames_first, handle out) {
  Call call("overlap_add");
  const Tensor input = call.input("x", x);
  const std::int64_t hop = to_integer(call["hop_length"], hop_length);
  const OverlapAddOptions options{to_int(call["axis"], axis), to_flag(call["frames_first"], frames_first)};
  const Tensor target = call.out(out);
  call.expect(static_cast<double>(hop));
  return call.produce(out, [&] { return overlap_add(input, hop, options, target); });
}

/// An integer, or an array that holds one.
int to_join_axis(const Argument& argument, handle axis) {
  if (PyLong_Check(axis.ptr()) || !nb::hasattr(axis, "__dlpack__")) return to_int(argument, axis);
  Call call(argument.op);
  const Tensor tensor = call.input(argument, axis);
  if (tensor.dtype() != DType::int32 && tensor.dtype() != DType::int64) {
    fail<TypeError>(argument.op, "axis has dtype ", tensor.dtype(), ", but must be int32 or int64");
  }
  if (tensor.numel() != 1)
    fail(argument.op, "axis has shape ", tensor.shape(), ", but must hold one element");
  call.wait_for_arguments();
  return to_int(argument, nb::int_(call.run([&] { return tensor.to_vector<std::int64_t>()[0]; })));
}

nb::object call_concat(handle xs, handle axis, handle out) {
  Call call("concat");
  const TensorArray inputs = call.inputs("xs", xs);
  const int along = to_join_axis(call["axis"], axis);
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return concat(inputs, along, target); });
}

nb::object call_concat_grad(handle xs, handle out_grad, handle axis, handle needed) {
  Call call("concat_grad");
  const TensorArray inputs = call.inputs("xs", xs);
  const Tensor upstream = inputs.empty() || !inputs[0].defined()
                              ? call.input("out_grad", out_grad)
                              : call.gradient("out_grad", out_grad, inputs[0].dtype(), inputs[0].device());
  const int along = to_join_axis(call["axis"], axis);
  std::vector<bool> flags;
  if (!needed.is_none()) {
    for (const handle flag : items_of(call["needed"], needed, "a sequence of flags")) {
      flags.push_back(to_flag(call["needed"][flags.size()], flag));
    }
    if (flags.size() != inputs.size()) {
      fail("concat_grad", "needed has ", flags.size(), " flags, but there are ", inputs.size(), " inputs");
    }
  }
  return call.results(call.run([&] { return concat_grad(inputs, upstream, along, flags); }), nb::none());
}

nb::object call_split(handle x, handle num_or_sections, handle axis, handle out) {
  Call call("split");
  const Tensor input = call.input("x", x);
  const auto cut = [&](const auto& pieces) {
    const int along = to_join_axis(call["axis"], axis);
    const TensorArray targets = call.outs(out, std::nullopt);
    return call.results(call.run([&] { return split(input, pieces, along, targets); }), out);
  };
  const Argument argument = call["num_or_sections"];
  return has_items(num_or_sections) ? cut(to_integers(argument, num_or_sections))
                                    : cut(to_integer(argument, num_or_sections));
}

nb::object call_cast(handle x, handle dtype, handle out) {
  Call call("cast");
  const Tensor input = call.input("x", x);
  const DType wanted = to_dtype(call["dtype"], dtype);
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return cast(input, wanted, target); });
}

/// A list of arrays or None is a sequence of tensors, and a list of numbers or of lists is one tensor.
bool is_sequence_of_tensors(handle x) {
  if (!is_list(x)) return false;
  if (is_tensor_array(x)) return true;
  if (nb::len(x) == 0) return false;
  const nb::object first = x[0];
  return first.is_none() || tensor_in(first) != nullptr || nb::hasattr(first, "__dlpack__");
}

/// Where `source` is copied to: a value of its kind takes on its splits or rows, so only its elements matter.
Tensor assign_target(const Tensor& source, const Tensor& out) {
  const bool rebinds = source.defined() && out.defined() && source.layout() == out.layout() &&
                       !detail::same_layout(source, out);
  return rebinds && source.shape() == out.shape() ? detail::with_layout_of(out, source) : out;
}

nb::object call_assign(handle x, handle out) {
  if (x.is_none()) return nb::none();
  Call call("assign");
  if (is_sequence_of_tensors(x)) {
    const TensorArray sources = call.inputs("x", x);
    TensorArray targets = call.outs(out, sources.size());
    for (std::size_t i = 0; i < targets.size(); ++i) targets[i] = assign_target(sources[i], targets[i]);
    return call.results(call.run([&] { return assign(sources, targets); }), out);
  }
  const Tensor source = call.input("x", x);
  const Tensor target = assign_target(source, call.out(out));
  return call.produce(out, [&] { return assign(source, target); });
}

Reduction to_reduction(const Argument& argument, handle value) {
  if (!PyUnicode_Check(value.ptr())) fail_type(argument, value, "'none', 'sum' or 'mean'");
  const std::string name = text_of(value);
  if (name == "none") return Reduction::none;
  if (name == "sum") return Reduction::sum;
  if (name == "mean") return Reduction::mean;
  fail(argument.op, argument, " is '", name, "', but must be 'none', 'sum' or 'mean'");
}

DType loss_dtype(const Tensor& scores) {
  return scores.dtype() == DType::float64 ? DType::float64 : DType::float32;
}

struct CtcArguments {
  Tensor logits;
  Tensor targets;
  Tensor input_lengths;
  Tensor target_lengths;
  CtcOptions options;
};

CtcArguments to_ctc_arguments(Call& call, handle logits, handle targets, handle input_lengths,
                              handle target_lengths, handle blank, handle reduction, handle from_logits,
                              handle batch_first, handle zero_infinity, handle norm_by_times) {
  CtcArguments ctc{
      call.input("logits", logits),
      call.targets(targets),
      call.integers("input_lengths", input_lengths),
      call.integers("target_lengths", target_lengths),
      {to_integer(call["blank"], blank), to_reduction(call["reduction"], reduction),
       to_flag(call["from_logits"], from_logits), to_flag(call["batch_first"], batch_first),
       to_flag(call["zero_infinity"], zero_infinity), to_flag(call["norm_by_times"], norm_by_times)}};
  // A bound on the cells of the lattices.
  const Dims& shape = ctc.logits.shape();
  call.expect(static_cast<double>(shape.product(0, shape.size() - 1)) * elements_of(ctc.targets));
  return ctc;
}

nb::object call_ctc_loss(handle logits, handle targets, handle input_lengths, handle target_lengths,
                         handle blank, handle reduction, handle from_logits, handle batch_first,
                         handle zero_infinity, handle norm_by_times, handle out) {
  Call call("ctc_loss");
  const CtcArguments ctc =
      to_ctc_arguments(call, logits, targets, input_lengths, target_lengths, blank, reduction, from_logits,
                       batch_first, zero_infinity, norm_by_times);
  const Tensor target = call.out(out);
  return call.produce(out, [&] {
    return ctc_loss(ctc.logits, ctc.targets, ctc.input_lengths, ctc.target_lengths, ctc.options, target);
  });
}

nb::object call_ctc_loss_and_grad(handle logits, handle targets, handle input_lengths, handle target_lengths,
                                  handle blank, handle reduction, handle from_logits, handle batch_first,
                                  handle zero_infinity, handle norm_by_times, handle loss_grad, handle out) {
  Call call("ctc_loss_and_grad");
  const CtcArguments ctc =
      to_ctc_arguments(call, logits, targets, input_lengths, target_lengths, blank, reduction, from_logits,
                       batch_first, zero_infinity, norm_by_times);
  const Tensor upstream = loss_grad.is_none() ? Tensor()
                                              : call.gradient("loss_grad", loss_grad, loss_dtype(ctc.logits),
                                                              ctc.logits.device());
  const TensorArray given = call.outs(out, 2);
  LossAndGrad results = call.run([&] {
    return ctc_loss_and_grad(ctc.logits, ctc.targets, ctc.input_lengths, ctc.target_lengths, ctc.options,
                             given.empty() ? LossAndGrad() : LossAndGrad{given[0], given[1]}, upstream);
  });
  const auto out_at = [&](int index) { return out.is_none() ? nb::borrow(out) : nb::object(out[index]); };
  return nb::make_tuple(call.result(std::move(results.loss), out_at(0)),
                        call.result(std::move(results.grad), out_at(1)));
}

nb::object call_ctc_loss_grad(handle saved_grad, handle loss_grad, handle input_lengths, handle batch_first,
                              handle norm_by_times, handle out) {
  Call call("ctc_loss_grad");
  const Tensor saved = call.input("saved_grad", saved_grad);
  const Tensor upstream = call.gradient("loss_grad", loss_grad, loss_dtype(saved), saved.device());
  const Tensor lengths = call.integers("input_lengths", input_lengths);
  const CtcGradOptions options{to_flag(call["batch_first"], batch_first),
                               to_flag(call["norm_by_times"], norm_by_times)};
  const Tensor target = call.out(out);
  return call.produce(out, [&] { return ctc_loss_grad(saved, upstream, lengths, options, target); });
}

void bind_normalisers(nb::module_& module) {
  module.def("softmax", call_softmax, parameter("x"), parameter("axis") = -1, nb::kw_only(),
             parameter("safe") = false, optional("out"),
             "exp(x) divided by its sum along `axis`. A slice of -inf gives NaN, or zeros with `safe`.");
  module.def("log_softmax", call_log_softmax, parameter("x"), parameter("axis") = -1, nb::kw_only(),
             optional("out"), "x minus its logsumexp along `axis`.");
  const auto bind_grad = [&](const char* op,
                             Tensor (*grad)(const Tensor&, const Tensor&, int, const Tensor&)) {
    module.def(
        op,
        [op, grad](handle y, handle out_grad, handle axis, handle out) {
          return call_softmax_grad(op, grad, y, out_grad, axis, out);
        },
        optional("y"), optional("out_grad"), parameter("axis") = -1, nb::kw_only(), optional("out"),
        "The gradient of the input, from the forward result `y` and its gradient.\n\n"
        "Without `y`, the keyword `out` is the forward result instead of the place for this one.");
  };
  bind_grad("softmax_grad", softmax_grad);
  bind_grad("log_softmax_grad", log_softmax_grad);
  module.def("logsumexp", call_logsumexp, parameter("x"), optional("axis"), parameter("keepdim") = false,
             nb::kw_only(), optional("out"),
             "log(sum(exp(x))) over a set of axes; None or [] is all of them.");
  module.def("logsumexp_grad", call_logsumexp_grad, parameter("x"), optional("y"), optional("out_grad"),
             optional("axis"), parameter("keepdim") = false, nb::kw_only(), optional("out"),
             "The gradient of `x`, from y = logsumexp(x) and its gradient.\n\n"
             "Without `y`, the keyword `out` is the forward result instead of the place for this one.");
}

void bind_framing(nb::module_& module) {
  module.def("frame", call_frame, parameter("x"), parameter("frame_length"), parameter("hop_length"),
             parameter("axis") = -1, nb::kw_only(), parameter("pad") = nb::make_tuple(0, 0),
             parameter("frames_first") = false, optional("out"),
             "Cuts [..., N] into [..., frame_length, frames], or with `frames_first` into\n"
             "[..., frames, frame_length]. With axis 0, cuts [N, ...] into [frames, frame_length, ...].");
  module.def("frame_grad", call_frame_grad, parameter("x"), parameter("out_grad"), parameter("frame_length"),
             parameter("hop_length"), parameter("axis") = -1, nb::kw_only(),
             parameter("pad") = nb::make_tuple(0, 0), parameter("frames_first") = false, optional("out"),
             "The gradient of `frame`. Only the shape and dtype of `x` are used.");
  module.def("overlap_add", call_overlap_add, parameter("x"), parameter("hop_length"), parameter("axis") = -1,
             nb::kw_only(), parameter("frames_first") = false, optional("out"),
             "Sums frames, laid out as `frame` gives them, into a signal.");
}

void bind_copies(nb::module_& module) {
  module.def("concat", call_concat, parameter("xs"), parameter("axis") = 0, nb::kw_only(), optional("out"),
             "Joins tensors along `axis`, which may be a one-element tensor.");
  module.def("concat_grad", call_concat_grad, parameter("xs"), parameter("out_grad"), parameter("axis") = 0,
             nb::kw_only(), optional("needed"),
             "One gradient per input of `concat`; None where not `needed`.");
  module.def(
      "split", call_split, parameter("x"), parameter("num_or_sections"), parameter("axis") = 0, nb::kw_only(),
      optional("out"),
      "Copies `x` into a number of equal pieces, or into pieces of given extents, of which one may be -1.");
  module.def(
      "cast", call_cast, parameter("x"), parameter("dtype"), nb::kw_only(), optional("out"),
      "Converts, rounding once to nearest even. To an integer it truncates and saturates; NaN gives 0.");
  module.def("assign", call_assign, parameter("x"), optional("out"),
             "A deep copy of a Tensor, Ragged, SelectedRows or TensorArray. None gives None.");
}

void bind_ctc(nb::module_& module) {
  const auto bind = [&](const char* op, auto function, const auto&... rest) {
    module.def(op, function, parameter("logits"), parameter("targets"), optional("input_lengths"),
               optional("target_lengths"), nb::kw_only(), parameter("blank") = 0,
               parameter("reduction") = "none", parameter("from_logits") = true,
               parameter("batch_first") = false, parameter("zero_infinity") = false,
               parameter("norm_by_times") = false, rest...);
  };
  bind(
      "ctc_loss", call_ctc_loss, optional("out"),
      "Minus the log-probability of each target.\n\n"
      "`logits` is [T, B, V], or [B, T, V] with `batch_first`, or Ragged [sum T, V]. `targets` is padded\n"
      "[B, L], concatenated, or Ragged. Missing lengths mean full length. A target that cannot fit has loss\n"
      "+inf (0 with `zero_infinity`) and gradient 0.");
  bind("ctc_loss_and_grad", call_ctc_loss_and_grad, optional("loss_grad"), optional("out"),
       "`ctc_loss` and the gradient of its sum, weighted by `loss_grad` if given. `out` is a pair.");
  module.def("ctc_loss_grad", call_ctc_loss_grad, parameter("saved_grad"), parameter("loss_grad"),
             optional("input_lengths"), nb::kw_only(), parameter("batch_first") = false,
             parameter("norm_by_times") = false, optional("out"),
             "Scales each sequence of a gradient from `ctc_loss_and_grad` by `loss_grad`, 0-D or [B].");
}

}  // namespace

void bind_operators(nb::module_& module) {
  bind_normalisers(module);
  bind_framing(module);
  bind_copies(module);
  bind_ctc(module);
}

}  // namespace sternway::python

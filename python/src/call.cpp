#include "call.h"

#include "base/backends.h"
#include "blocks.h"
#include "exchange/import.h"
#include "sternway/ops.h"

namespace sternway::python {
namespace {

// Getting the GIL back from a busy thread takes a switch interval, 5 ms by default, so a call that is over
// within microseconds keeps it.
constexpr double kElementsOfALongCall = 1 << 15;

}  // namespace

Tensor Call::convert(const Argument& argument, nb::handle value, bool for_writing) {
  if (const Tensor* const own = tensor_in(value)) {
    note(*own, false, false);
    return *own;
  }
  Imported imported = calling_python([&] { return import_array({argument, for_writing, stream_}, value); });
  note(imported.tensor, true, imported.on_current_stream);
  if (on_accelerator(imported.tensor.device()) && !imported.on_current_stream &&
      block_for(device_) == nullptr)
    reads_unordered_memory_ = long_ = true;
  return std::move(imported.tensor);
}

TensorArray Call::convert_all(const Argument& argument, nb::handle values, bool for_writing) {
  if (!is_list(values)) fail_type(argument, values, "a list, a tuple or a TensorArray");
  // A tuple, since reading an item may run Python code that changes a list.
  const nb::object items = checked(PySequence_Tuple(values.ptr()));
  TensorArray tensors;
  tensors.reserve(nb::len(items));
  for (const nb::handle item : nb::borrow<nb::tuple>(items)) {
    tensors.push_back(item.is_none() ? Tensor() : convert(argument[tensors.size()], item, for_writing));
  }
  return tensors;
}

TensorArray Call::outs(nb::handle values, std::optional<std::size_t> count) {
  if (values.is_none()) return {};
  TensorArray tensors = convert_all((*this)["out"], values, true);
  if (count ? tensors.size() != *count : tensors.empty()) {
    fail(op_, "out holds ", tensors.size(), " tensors, but must hold ",
         count ? std::to_string(*count) : "one per result");
  }
  return tensors;
}

Tensor Call::integers(const char* name, nb::handle value) {
  if (value.is_none()) return {};
  if (!is_python_data(value)) return input(name, value);
  const Argument argument = (*this)[name];
  if (!has_items(value)) return Tensor::from_values<std::int64_t>({to_integer(argument, value)});
  if (nb::len(value) == 0 || !has_items(nb::object(value[0]))) {
    return Tensor::from_values(to_integers(argument, value));
  }
  std::vector<std::int64_t> flat;
  std::vector<std::int64_t> lengths;
  for (const auto& row : to_levels(argument, value)) {
    flat.insert(flat.end(), row.begin(), row.end());
    lengths.push_back(std::ssize(row));
  }
  if (std::count(lengths.begin(), lengths.end(), lengths[0]) == std::ssize(lengths)) {
    return Tensor::from_values(flat, {std::ssize(lengths), lengths[0]});
  }
  return Ragged::from_lengths(Tensor::from_values(flat), {lengths});
}

Tensor Call::targets(nb::handle value) {
  if (value.is_none()) fail_type((*this)["targets"], value, "an array or a list of labels");
  return integers("targets", value);
}

Tensor Call::gradient(const char* name, nb::handle value, DType dtype, Device device) {
  Tensor given = input(name, value);
  if (!is_python_data(value)) return given;
  Tensor converted = run([&] { return cast(given, dtype).to(device); });
  note(converted, true, false);
  return converted;
}

void Call::use(Device device) {
  if (!on_accelerator(device) || device_ != kCpu) return;
  device_ = device;
  if (const Block* const block = block_for(device)) {
    stream_ = block->stream;
    stream_is_named_ = true;
  }
}

void Call::note(const Tensor& tensor, bool foreign, bool on_current_stream) {
  const View& view = tensor.view();
  if (view.device == kCpu) elements_ += static_cast<double>(view.numel());
  if (on_accelerator(view.device)) note_stream(tensor, foreign, on_current_stream);
}

void Call::note_stream(const Tensor& tensor, bool foreign, bool on_current_stream) {
  use(tensor.device());
  if (tensor.device() != device_) return;  // the operator will refuse it, or reads only its shape
  void* const stream = stream_of(tensor);
  if (!stream_is_named_ && (on_current_stream || sources_.empty())) {
    stream_ = stream;
    stream_is_named_ = on_current_stream;
  }
  const auto same = [&](const Source& source) {
    return source.stream == stream && source.foreign == foreign;
  };
  if (std::none_of(sources_.begin(), sources_.end(), same)) sources_.push_back({stream, foreign});
}

// DLPack asks that a foreign array be waited for. A caller who names a stream orders our own tensors on it,
// as in PyTorch; waiting for the stream that once wrote them would break the capture of a graph.
void Call::order_streams() {
  for (const Source& source : sources_) {
    if (source.foreign || waits_for_all_ || !stream_is_named_) wait_stream(device_, stream_, source.stream);
  }
}

bool Call::is_long() const {
  // A plug-in may compile, or compute, before it returns.
  return long_ || is_plugin(device_.backend) ||
         (device_ == kCpu ? elements_ >= kElementsOfALongCall : waits_for_all_);
}

Call::Scopes::Scopes(Call& call) {
  const ThreadState& state = thread_state();
  if (state.no_grad_depth > 0) no_grad_.emplace();
  for (const auto& block : state.blocks) devices_.scopes.emplace_front(context_of(*block));
  if (call.device_ == kCpu) return;
  devices_.scopes.emplace_front(Context{call.device_, call.stream_});
  try {
    call.order_streams();
  } catch (const DeviceError& error) {
    fail<DeviceError>(call.op_, error.what());
  }
}

Call::FinishingReads::~FinishingReads() {
  try {
    if (call.reads_unordered_memory_) synchronize(call.device_);
  } catch (const Error&) {
    // A lost device fails the next call too.
  }
}

Call::Scopes::~Scopes() { release_deferred(); }

nb::object Call::result(Tensor tensor, nb::handle out) const {
  if (out.is_none() || !tensor.defined()) return to_object(std::move(tensor));
  if (device_ != kCpu && tensor.device() == device_) stream_of(tensor) = stream_;
  Tensor* const own = tensor_in(out);
  if (own == nullptr || own->layout() != tensor.layout()) return to_object(std::move(tensor));
  *own = std::move(tensor);  // the same elements; after `assign`, other splits or rows
  return nb::borrow(out);
}

nb::object Call::results(TensorArray tensors, nb::handle out) const {
  nb::list objects;
  bool all_given = is_tensor_array(out);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const nb::object given = out.is_none() ? nb::object(nb::none()) : nb::object(out[i]);
    const nb::object object = result(std::move(tensors[i]), given);
    all_given = all_given && object.is(given);
    objects.append(object);
  }
  return all_given ? nb::borrow(out) : to_tensor_array(objects);
}

}  // namespace sternway::python

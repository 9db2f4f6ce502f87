// Ragged values to padded ones and back. Each is the other's gradient.
#include <cstring>
#include <numeric>

#include "autograd/tape.h"
#include "base/host_memory.h"
#include "ops/builtin.h"
#include "ops/internal.h"
#include "runtime/staging.h"

namespace sternway {
namespace {

struct Padding {
  std::vector<int64_t> lengths;
  int64_t steps;
  bool batch_first;

  Dims padded_rows() const {
    return batch_first ? Dims{std::ssize(lengths), steps} : Dims{steps, std::ssize(lengths)};
  }
  Dims ragged_rows() const { return {std::accumulate(lengths.begin(), lengths.end(), int64_t{0})}; }
};

enum class Towards : std::uint8_t { padded, ragged };

/// `sum_rows` lists every row. On the CPU that costs more than moving a narrow one, and about half as much as
/// starting a copy.
bool suits_copies(const Padding& padding, const Tensor& x, int row_axes) {
  constexpr int64_t kMostBytes = 256;
  const int64_t bytes = x.shape().product(row_axes, x.rank()) * size_of(x.dtype());
  return x.device() == kCpu && padding.steps > 2 && bytes > 0 && bytes <= kMostBytes;
}

/// One strided copy per sequence.
void copy_sequences(const Padding& padding, Towards direction, View ragged, const View& padded) {
  const Context context = current_context(padded.device);
  const int64_t size = size_of(padded.dtype);
  const int batch_axis = padding.batch_first ? 0 : 1;
  View steps = padded;
  steps.shape = ragged.shape;
  steps.strides = Dims(std::span(padded.strides.begin() + 1, padded.strides.end()));
  steps.strides[0] = padded.strides[1 - batch_axis];
  for (const int64_t length : padding.lengths) {
    ragged.shape[0] = steps.shape[0] = length;
    if (direction == Towards::padded) {
      copy_view(context, ragged, steps);
    } else {
      copy_view(context, steps, ragged);
    }
    ragged.offset += length * ragged.strides[0] * size;
    steps.offset += padded.strides[batch_axis] * size;
  }
}

RowLinks links_of(const Padding& padding, Towards direction) {
  RowLinks links;
  links.reserve(static_cast<std::size_t>(padding.ragged_rows()[0]));
  const int64_t batch = std::ssize(padding.lengths);
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    for (int64_t step = 0; step < padding.lengths[static_cast<std::size_t>(sequence)]; ++step) {
      const int64_t row = std::ssize(links);
      const int64_t place = padding.batch_first ? sequence * padding.steps + step : step * batch + sequence;
      links.push_back(direction == Towards::padded ? std::pair(row, place) : std::pair(place, row));
    }
  }
  return links;
}

Tensor pad(std::string_view op, const Tensor& values, const Padding& padding, double fill) {
  if (suits_copies(padding, values, 1)) {
    Tensor padded =
        filled(op, with_rows(padding.padded_rows(), values.shape(), 1), values.dtype(), kCpu, fill);
    copy_sequences(padding, Towards::padded, values.view(), padded.view());
    return padded;
  }
  std::uint64_t bits = 0;
  std::memcpy(&bits, filled(op, {}, values.dtype(), kCpu, fill).view().data(),
              std::min<std::size_t>(size_of(values.dtype()), sizeof bits));
  return sum_rows(op, values.detach(), padding.ragged_rows(), padding.padded_rows(),
                  links_of(padding, Towards::padded), bits);
}

Tensor unpad(std::string_view op, const Tensor& padded, const Padding& padding) {
  if (suits_copies(padding, padded, 2)) {
    Tensor values = detail::allocate(op, current_context(),
                                     with_rows(padding.ragged_rows(), padded.shape(), 2), padded.dtype());
    copy_sequences(padding, Towards::ragged, values.view(), padded.view());
    return values;
  }
  return sum_rows(op, padded.detach(), padding.padded_rows(), padding.ragged_rows(),
                  links_of(padding, Towards::ragged));
}

Tensor recorded_unpad(std::string_view op, const Tensor& padded, const Padding& padding);

Tensor recorded_pad(std::string_view op, const Tensor& values, const Padding& padding, double fill) {
  static const detail::UnaryRule rule("Ragged.to_padded", [](const Backward& call) {
    call.input_grads[0] = recorded_unpad("backward", call.output_grads[0], call.attributes.as<Padding>());
  });
  return rule.recorded(values, Attributes(padding), pad(op, values, padding, fill));
}

Tensor recorded_unpad(std::string_view op, const Tensor& padded, const Padding& padding) {
  static const detail::UnaryRule rule("Ragged.from_padded", [](const Backward& call) {
    call.input_grads[0] = recorded_pad("backward", call.output_grads[0], call.attributes.as<Padding>(), 0);
  });
  return rule.recorded(padded, Attributes(padding), unpad(op, padded, padding));
}

}  // namespace

Ragged Ragged::from_padded(const Tensor& padded, const std::vector<int64_t>& lengths, bool batch_first) try {
  constexpr std::string_view kOp = "Ragged.from_padded";
  if (padded.layout() != Layout::dense)
    fail<TypeError>(kOp, "padded is ", padded.layout(), ", but must be dense");
  const Dims& shape = padded.shape();
  if (shape.size() < 2 || shape[batch_first ? 0 : 1] != std::ssize(lengths)) {
    fail(kOp, "padded has shape ", shape, ", but with ", lengths.size(), " lengths it must be ",
         batch_first ? "[B, T, ...]" : "[T, B, ...]", " with B = ", lengths.size());
  }
  const Padding padding{lengths, shape[batch_first ? 1 : 0], batch_first};
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > padding.steps) {
      fail(kOp, "lengths[", i, "] is ", lengths[i], ", but padded has shape ", shape,
           "; it must be from 0 to ", padding.steps);
    }
  }
  return from_lengths(recorded_unpad(kOp, padded, padding), {lengths});
} catch (...) {
  rethrow_naming_memory("Ragged.from_padded");
}

Tensor Ragged::to_padded(double padding_value, bool batch_first) const try {
  constexpr std::string_view kOp = "Ragged.to_padded";
  Padding padding{lengths(), 0, batch_first};
  if (rank() == kMaxRank) {
    fail(kOp, "values have shape ", shape(), ", but can have at most ", kMaxRank - 1,
         " axes, since padding adds one");
  }
  for (const int64_t length : padding.lengths) padding.steps = std::max(padding.steps, length);
  return recorded_pad(kOp, values(), padding, padding_value);
} catch (...) {
  rethrow_naming_memory("Ragged.to_padded");
}

}  // namespace sternway

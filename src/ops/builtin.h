#pragma once

// What the files of the built-in operators share.
#include "base/check.h"
#include "dispatch/define.h"
#include "rules/attributes.h"
#include "sternway/ops.h"
#include "tensor/tensor_data.h"

namespace sternway {

/// Checks that the argument `name` can stand for `model`, a tensor or result that `model_name` describes.
inline void check_matches(std::string_view op, std::string_view name, const Tensor& tensor,
                          std::string_view model_name, const OutputSpec& model) {
  if (tensor.shape() != model.shape) {
    fail(op, name, " has shape ", tensor.shape(), ", but must have the shape of ", model_name, ", ",
         model.shape);
  }
  if (tensor.dtype() != model.dtype) {
    fail<TypeError>(op, name, " has dtype ", tensor.dtype(), ", but must have the dtype of ", model_name,
                    ", ", model.dtype);
  }
  if (tensor.layout() != Layout::dense && !detail::same_layout(tensor, model.layout_of)) {
    fail(op, name, " is ", tensor.layout(), ", but does not have the splits or rows of ", model_name);
  }
}

/// The result of reducing the first input as `LogsumexpOptions` say.
OutputSpec reduced_spec(const Inference& call);

/// `shape` with another extent on `axis`.
inline Dims with_extent(Dims shape, int axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}

}  // namespace sternway

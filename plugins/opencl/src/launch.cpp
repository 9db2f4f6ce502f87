#include "launch.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace sternway_opencl {
namespace {

static_assert(int{kBool} == STERNWAY_BOOL && int{kInt64} == STERNWAY_INT64 &&
              int{kFloat64} == STERNWAY_FLOAT64 && int{kFloat8E5M2} == STERNWAY_FLOAT8_E5M2);
static_assert(STERNWAY_ALL_DTYPES == STERNWAY_DTYPE_BIT(kFloat64 + 1) - 1, "the kernels lack a dtype");
static_assert(kNestAxes >= STERNWAY_MAX_RANK);

/// A group of one needs enough elements to hide its start. In a larger one each work-item makes a few loads.
constexpr Long kElementsPerLoneItem = 8192;
constexpr Long kLoadsPerItem = 4;

Long power_of_two_from(Long count) {
  return static_cast<Long>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

bool continues(const Nest& nest, const Axis& outer) {
  const Long last = nest.rank - 1;
  for (int operand = 0; operand < kNestOperands; ++operand) {
    if (outer.strides[operand] != nest.strides[last][operand] * nest.shape[last]) return false;
  }
  return true;
}

}  // namespace

Nest nest_of(std::vector<Axis> axes, const PerOperand& start, int leader) {
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  std::stable_sort(axes.begin(), axes.end(), [=](const Axis& a, const Axis& b) {
    return std::abs(a.strides[leader]) < std::abs(b.strides[leader]);
  });
  Nest nest{};
  std::fill_n(nest.shape, kNestAxes, 1);
  std::copy(start.begin(), start.end(), nest.start);
  for (const Axis& axis : axes) {
    if (nest.rank == 0 || !continues(nest, axis)) {
      std::copy(axis.strides.begin(), axis.strides.end(), nest.strides[nest.rank++]);
    }
    nest.shape[nest.rank - 1] *= axis.extent;
  }
  return nest;
}

std::vector<Axis> axes_of(std::initializer_list<const View*> views) {
  const View& first = **views.begin();
  std::vector<Axis> axes(first.rank);
  for (int axis = 0; axis < first.rank; ++axis) {
    axes[axis].extent = first.shape[axis];
    for (int operand = 0; const View* view : views) axes[axis].strides[operand++] = view->strides[axis];
  }
  return axes;
}

PerOperand starts_of(std::initializer_list<const View*> views) {
  PerOperand starts{};
  for (int operand = 0; const View* view : views) starts[operand++] = start_of(*view);
  return starts;
}

bool Call::needs_float64(sternway_dtype dtype) const {
  const bool needs = dtype == STERNWAY_FLOAT64 || dtype == STERNWAY_COMPLEX128;
  if (needs && !device().has_float64()) {
    throw Failure(STERNWAY_NOT_SUPPORTED, "the device has no float64 arithmetic (cl_khr_fp64)");
  }
  return needs;
}

cl_mem Call::scratch(Long count, Long size) const {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(std::max<Long>(count, 1), size, &bytes)) throw std::bad_alloc();
  sternway_buffer buffer = nullptr;
  if (const sternway_status status = call_->take_scratch(call_, bytes, &buffer, error_))
    throw HostFailure{status};
  return static_cast<cl_mem>(buffer);
}

cl_mem Call::upload_bytes(const void* source, std::size_t bytes) const {
  sternway_buffer buffer = nullptr;
  if (const sternway_status status = call_->upload(call_, source, bytes, &buffer, error_))
    throw HostFailure{status};
  return static_cast<cl_mem>(buffer);
}

Tiling Call::tiling_of(const Nest& nest, Long width) const {
  const Long area = geometry.group == 1 ? kElementsPerLoneItem : geometry.group * kLoadsPerItem * width;
  const Long columns = std::min(nest.shape[0], area);
  const Long team = std::min(power_of_two_from(ceil_div(columns, width)), geometry.group);
  return {.nest = nest,
          .rows = area / std::max(columns, std::min(team * width, area)),
          .columns = columns,
          .team = team};
}

Long Call::team_for(Long steps) const {
  return std::min(power_of_two_from(ceil_div(steps, kLoadsPerItem)), geometry.group);
}

Long Call::turns_for(Long elements) const {
  return geometry.group == 1 ? ceil_div(kElementsPerLoneItem, std::max<Long>(elements, 64)) : 1;
}

Long Call::count_tiles(const Tiling& tiling) {
  const Nest& nest = tiling.nest;
  Long tiles = ceil_div(nest.shape[0], tiling.columns) * ceil_div(nest.shape[1], tiling.rows);
  for (int axis = 2; axis < nest.rank; ++axis) tiles *= nest.shape[axis];
  return tiles;
}

}  // namespace sternway_opencl

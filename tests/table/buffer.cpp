#include "buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace sternway::table {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are the low bytes of their bits");

// Wider than any vector or any warp's access.
constexpr int64_t kGuardBytes = 1024;

Dims strides_for(const Dims& shape, Strides kind) {
  const int rank = shape.size();
  Dims strides = shape;
  int64_t step = kind == Strides::stepped ? 2 : 1;
  for (int i = 0; i < rank; ++i) {
    const int axis = kind == Strides::transposed ? i : rank - 1 - i;
    strides[axis] = kind == Strides::negative ? -step : step;
    step *= std::max<int64_t>(shape[axis], 1);
    if (kind == Strides::sliced) step += i == 0 ? 3 : strides[axis];
  }
  if (rank > 0 && kind == Strides::rows_reversed) strides[0] = -strides[0];
  if (rank > 0 && kind == Strides::broadcast_first) strides[0] = 0;
  if (rank > 0 && kind == Strides::broadcast_last) strides[rank - 1] = 0;
  return strides;
}

/// memcpy with a size that the compiler can see.
void copy_element(void* target, const void* source, int64_t size) {
  if (size == 1) std::memcpy(target, source, 1);
  if (size == 2) std::memcpy(target, source, 2);
  if (size == 4) std::memcpy(target, source, 4);
  if (size == 8) std::memcpy(target, source, 8);
}

Tensor bytes_beside_guard_page(int64_t count, GuardPage side) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t usable = (count + page - 1) / page * page;
  const int64_t mapped = usable + 2 * page;
  void* const pages = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("cannot map guard pages");
  const std::shared_ptr<void> owner(pages, [mapped](void* start) { munmap(start, mapped); });
  std::byte* const first = static_cast<std::byte*>(pages) + page;
  if (mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) throw std::runtime_error("cannot open pages");
  return Tensor::borrow(
      {first + (side == GuardPage::after ? usable - count : 0), 0, DType::uint8, kCpu, {count}, {1}}, owner);
}

}  // namespace

Array as_stored(Array array, Strides strides) {
  if (strides != Strides::broadcast_first && strides != Strides::broadcast_last) return array;
  const auto offsets = offsets_of(array.shape, strides_for(array.shape, strides));
  for (int64_t i = 0; i < array.size(); ++i) array.bits[i] = array.bits[offsets[i]];
  return array;
}

Array download(const Tensor& tensor) {
  const Tensor host = tensor.detach().to(kCpu);
  Array result(host.shape(), host.dtype());
  const int64_t size = size_of(host.dtype());
  const auto offsets = offsets_of(host.shape(), host.strides());
  const std::byte* first = offsets.empty() ? nullptr : host.view().data();
  for (int64_t i = 0; i < result.size(); ++i) copy_element(&result.bits[i], first + offsets[i] * size, size);
  return result;
}

Tensor upload(const Array& array, Device device) {
  const Tensor host = Tensor::empty(array.shape, array.dtype);
  const int64_t size = size_of(array.dtype);
  std::byte* first = host.view().data();
  for (int64_t i = 0; i < array.size(); ++i) copy_element(first + i * size, &array.bits[i], size);
  return host.to(device);
}

Tensor view_of(const Tensor& tensor, const Dims& shape, const Dims& strides, int64_t start) {
  const View& whole = tensor.view();
  return Tensor::borrow(
      {whole.buffer, whole.offset + start * size_of(whole.dtype), whole.dtype, whole.device, shape, strides},
      std::make_shared<Tensor>(tensor));
}

GuardedBuffer::GuardedBuffer(const Array& contents, Placement placement, Device device)
    : GuardedBuffer(contents.shape, contents.dtype, placement, device, &contents) {}

GuardedBuffer::GuardedBuffer(const Dims& shape, DType dtype, Placement placement, Device device)
    : GuardedBuffer(shape, dtype, placement, device, nullptr) {}

GuardedBuffer::GuardedBuffer(const Dims& shape, DType dtype, Placement placement, Device device,
                             const Array* contents) {
  const Dims strides = strides_for(shape, placement.strides);
  const int64_t size = size_of(dtype);
  offsets_ = offsets_of(shape, strides);
  int64_t behind = 0;
  int64_t ahead = 1;
  for (int axis = 0; axis < shape.size() && !offsets_.empty(); ++axis) {
    (strides[axis] < 0 ? behind : ahead) += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  const GuardPage page = placement.guard_page;
  origin_ = behind + (page == GuardPage::before ? 0 : kGuardBytes / size + placement.shift);
  original_.assign((origin_ + ahead) * size + (page == GuardPage::after ? 0 : kGuardBytes),
                   contents != nullptr ? 0xff : 0x5b);
  for (int64_t i = 0; contents != nullptr && i < contents->size(); ++i) {
    copy_element(&original_[(origin_ + offsets_[i]) * size], &contents->bits[i], size);
  }
  const Tensor host = page == GuardPage::none ? Tensor::empty({std::ssize(original_)}, DType::uint8)
                                              : bytes_beside_guard_page(std::ssize(original_), page);
  std::copy(original_.begin(), original_.end(), host.data<std::uint8_t>());
  memory_ = host.to(device);
  tensor_ = Tensor::borrow({memory_.view().buffer, origin_ * size, dtype, device, shape, strides},
                           std::make_shared<Tensor>(memory_));
}

std::vector<std::uint8_t> GuardedBuffer::current_bytes() const {
  const Tensor host = memory_.to(kCpu);
  return {host.data<std::uint8_t>(), host.data<std::uint8_t>() + host.numel()};
}

bool GuardedBuffer::untouched() const { return current_bytes() == original_; }

GuardedBuffer::Contents GuardedBuffer::read() const {
  auto bytes = current_bytes();
  const int64_t size = size_of(tensor_.dtype());
  Contents contents{Array(tensor_.shape(), tensor_.dtype()), std::nullopt};
  for (int64_t i = 0; i < contents.elements.size(); ++i) {
    const int64_t at = (origin_ + offsets_[i]) * size;
    copy_element(&contents.elements.bits[i], &bytes[at], size);
    copy_element(&bytes[at], &original_[at], size);
  }
  if (bytes != original_) {
    const auto changed = std::mismatch(bytes.begin(), bytes.end(), original_.begin()).first;
    contents.stray_write = (changed - bytes.begin()) / size - origin_;
  }
  return contents;
}

}  // namespace sternway::table

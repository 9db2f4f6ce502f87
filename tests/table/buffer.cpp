#include "buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>
#include <utility>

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

template <int64_t Size, class Visit>
void for_each_of_size(const View& view, Visit visit) {
  if (view.shape.product() == 0) return;
  // A row is the longest run of last axes that has one stride.
  Dims outer = view.shape;
  int64_t width = 1;
  int64_t step = 0;
  for (int axis = outer.size() - 1; axis >= 0; --axis) {
    if (outer[axis] == 1) continue;
    if (width == 1) step = view.strides[axis];
    if (view.strides[axis] != step * width) break;
    width *= std::exchange(outer[axis], 1);
  }
  int64_t index = 0;
  for (const int64_t row : offsets_of(outer, view.strides)) {
    const int64_t first = view.offset + row * Size;
    for (int64_t i = 0; i < width; ++i)
      visit(index + i, first + i * step * Size, std::integral_constant<std::size_t, Size>());
    index += width;
  }
}

/// Calls `visit(index, byte in the buffer, size)` for each element, with a size that the compiler can see.
template <class Visit>
void for_each_element(const View& view, Visit visit) {
  const int64_t size = size_of(view.dtype);
  if (size == 1) for_each_of_size<1>(view, visit);
  if (size == 2) for_each_of_size<2>(view, visit);
  if (size == 4) for_each_of_size<4>(view, visit);
  if (size == 8) for_each_of_size<8>(view, visit);
  if (size == 16) for_each_of_size<16>(view, visit);
}

/// Writes the elements into `buffer`, at the places that `layout` has in its own.
void store(const Array& array, const View& layout, void* buffer) {
  for_each_element(layout,
                   [bytes = static_cast<std::byte*>(buffer), bits = array.bits.data()](
                       int64_t i, int64_t at, auto size) { std::memcpy(bytes + at, bits + i, size); });
}

Array load(const View& layout, const void* buffer) {
  Array array(layout.shape, layout.dtype);
  for_each_element(layout,
                   [bytes = static_cast<const std::byte*>(buffer), bits = array.bits.data()](
                       int64_t i, int64_t at, auto size) { std::memcpy(bits + i, bytes + at, size); });
  return array;
}

/// Mappings come in powers of two and are reused, since fresh pages cost more than most cases.
Tensor bytes_beside_guard_page(int64_t count, GuardPage side) {
  static std::map<int64_t, std::vector<std::byte*>> idle_by_size;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto usable = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(count, page)));
  std::vector<std::byte*>& idle = idle_by_size[usable];
  if (idle.empty()) {
    void* const pages = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::runtime_error("cannot map guard pages");
    std::byte* const first = static_cast<std::byte*>(pages) + page;
    if (mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) throw std::runtime_error("cannot open pages");
    idle.push_back(first);
  }
  const std::shared_ptr<std::byte> owner(idle.back(), [&idle](std::byte* first) { idle.push_back(first); });
  idle.pop_back();
  return Tensor::borrow(
      {owner.get() + (side == GuardPage::after ? usable - count : 0), 0, DType::uint8, kCpu, {count}, {1}},
      owner);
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
  return load(host.view(), host.view().buffer);
}

Tensor upload(const Array& array, Device device) {
  const Tensor host = Tensor::empty(array.shape, array.dtype);
  store(array, host.view(), host.view().buffer);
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
  int64_t behind = 0;
  int64_t ahead = 1;
  for (int axis = 0; axis < shape.size() && shape.product() > 0; ++axis) {
    (strides[axis] < 0 ? behind : ahead) += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  const GuardPage page = placement.guard_page;
  const int64_t origin = behind + (page == GuardPage::before ? 0 : kGuardBytes / size + placement.shift);
  View layout{nullptr, origin * size, dtype, device, shape, strides};
  original_.assign((origin + ahead) * size + (page == GuardPage::after ? 0 : kGuardBytes),
                   contents != nullptr ? 0xff : 0x5b);
  if (contents != nullptr) store(*contents, layout, original_.data());
  const Tensor host = page == GuardPage::none ? Tensor::empty({std::ssize(original_)}, DType::uint8)
                                              : bytes_beside_guard_page(std::ssize(original_), page);
  std::copy(original_.begin(), original_.end(), host.data<std::uint8_t>());
  memory_ = host.to(device);
  layout.buffer = memory_.view().buffer;
  tensor_ = Tensor::borrow(layout, std::make_shared<Tensor>(memory_));
}

bool GuardedBuffer::untouched() const {
  return std::equal(original_.begin(), original_.end(), memory_.to(kCpu).data<std::uint8_t>());
}

GuardedBuffer::Contents GuardedBuffer::read() {
  const Tensor host = memory_.to(kCpu);
  const std::uint8_t* const bytes = host.data<std::uint8_t>();
  const View& layout = tensor_.view();
  Contents contents{load(layout, bytes), std::nullopt};
  store(contents.elements, layout, original_.data());
  if (std::memcmp(original_.data(), bytes, original_.size()) != 0) {
    const int64_t changed = std::mismatch(original_.begin(), original_.end(), bytes).second - bytes;
    contents.stray_write = changed / size_of(layout.dtype) - layout.offset / size_of(layout.dtype);
  }
  return contents;
}

}  // namespace sternway::table

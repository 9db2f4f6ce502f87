#include "blocks.h"

#include <map>
#include <mutex>
#include <unordered_map>

#include "base/interrupt.h"
#include "bindings.h"
#include "exchange/dlpack.h"

namespace sternway::python {
namespace {

void* pointer_numbered(std::int64_t number) { return reinterpret_cast<void*>(number); }

/// Takes memory from the `allocate` function of the calling thread's innermost block that has one.
class HostedAllocator final : public Allocator {
 public:
  explicit HostedAllocator(Device device) : device_(device), fallback_(current_context(device).allocator) {}

  void* allocate(std::size_t bytes, void* stream) override {
    const auto& blocks = thread_state().blocks;
    const auto block = std::find_if(blocks.rbegin(), blocks.rend(), [this](const auto& each) {
      return each->device == device_ && each->allocate;
    });
    // A worker of a thread pool has no blocks, and must not wait for the GIL.
    if (block == blocks.rend()) return fallback_->allocate(bytes, stream);
    auto [buffer, owner] = borrow_from(static_cast<PyObject*>((*block)->allocate.get()), bytes);
    const std::lock_guard lock(mutex_);
    owners_.emplace(buffer, std::move(owner));
    return buffer;
  }

  void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override {
    std::unique_lock lock(mutex_);
    const auto found = owners_.find(buffer);
    const auto owner = found == owners_.end() ? Owners::node_type() : owners_.extract(found);
    lock.unlock();  // dropping the owner runs Python code
    if (owner.empty()) fallback_->deallocate(buffer, bytes, stream);
  }

 private:
  using Owners = std::unordered_multimap<void*, std::shared_ptr<void>>;

  std::pair<void*, std::shared_ptr<void>> borrow_from(nb::handle function, std::size_t bytes) const {
    const WithGil locked;
    try {
      nb::object owner = function(bytes);
      const std::int64_t address = to_integer({"allocate", "data_ptr()"}, owner.attr("data_ptr")());
      if (address == 0 || address % 64 != 0) {
        fail<MemoryError>("allocate", "data_ptr() is ", address, ", but must be a positive multiple of 64");
      }
      return {pointer_numbered(address), share(std::move(owner))};
    } catch (const nb::python_error& error) {
      throw MemoryError(join("cannot allocate ", bytes, " bytes on ", device_, ": ", text_of(error.value())));
    }
  }

  Device device_;
  Allocator* fallback_;
  std::mutex mutex_;
  Owners owners_;
};

/// Never destroyed, since an allocator must outlive its tensors. Needs the GIL.
Allocator& hosted_allocator(Device device) {
  static auto* const allocators = new std::map<std::pair<Backend, int>, HostedAllocator>;
  return allocators->try_emplace({device.backend, device.index}, device).first->second;
}

/// The context manager for a `Block`.
struct BlockManager {
  std::shared_ptr<const Block> block;

  void enter() const { thread_state().blocks.push_back(block); }

  // Generators may leave their blocks in any order.
  void exit(const nb::args& /*exception*/) const {
    auto& blocks = thread_state().blocks;
    const auto found = std::find(blocks.rbegin(), blocks.rend(), block);
    if (found != blocks.rend()) blocks.erase(std::next(found).base());
  }
};

void* to_stream(const Argument& argument, nb::handle value) {
  nb::object number = nb::borrow(value);
  if (PyLong_Check(value.ptr())) {
    // It is the handle itself.
  } else if (nb::hasattr(value, "cuda_stream")) {
    number = value.attr("cuda_stream");
  } else if (nb::hasattr(value, "ptr")) {
    number = value.attr("ptr");
  } else if (nb::hasattr(value, "__cuda_stream__")) {
    const nb::object protocol = value.attr("__cuda_stream__");
    const nb::object version_and_handle = PyCallable_Check(protocol.ptr()) != 0 ? protocol() : protocol;
    number = version_and_handle[1];
  } else if (PyIndex_Check(value.ptr()) == 0) {
    fail_type(argument, value, "an integer handle, or an object with cuda_stream, ptr or __cuda_stream__");
  }
  const std::int64_t handle = to_integer(argument, number);
  if (handle < 0) fail(argument.op, argument, " is ", handle, ", but a handle is never negative");
  return stream_numbered(handle);
}

/// The GPU that a stream of PyTorch or CuPy names, or else the first.
Device device_of_stream(nb::handle stream) {
  nb::object index = nb::getattr(stream, "device_index", nb::none());
  if (index.is_none()) index = nb::getattr(stream, "device_id", nb::none());
  const Argument argument{"stream", "device"};
  const std::string name = join("cuda:", index.is_none() ? 0 : std::max(0, to_int(argument, index)));
  return to_device(argument, nb::str(name.c_str()));
}

BlockManager stream_block(nb::handle stream, nb::handle device) {
  void* const handle = to_stream({"stream", "stream"}, stream);
  const Device where = device.is_none() ? device_of_stream(stream) : to_device({"stream", "device"}, device);
  if (!PyLong_Check(stream.ptr())) retain_stream(handle, stream);
  return {std::make_shared<Block>(Block{where, handle})};
}

BlockManager hosted_block(nb::handle device, nb::handle stream, nb::handle allocate) {
  Block block{to_device({"_hosted", "device"}, device), to_stream({"_hosted", "stream"}, stream)};
  if (!allocate.is_none()) {
    if (PyCallable_Check(allocate.ptr()) == 0) fail_type({"_hosted", "allocate"}, allocate, "callable");
    block.allocate = share(nb::borrow(allocate));
    hosted_allocator(block.device);  // made here, outside any call, so that its fallback is the default
  }
  return {std::make_shared<Block>(std::move(block))};
}

}  // namespace

ThreadState& thread_state() {
  thread_local ThreadState state = (prepare_thread_to_throw(), ThreadState());
  return state;
}

const Block* block_for(Device device) {
  const Block* innermost = nullptr;
  for (const auto& block : thread_state().blocks) {
    if (block->device == device) innermost = block.get();
  }
  return innermost;
}

Context context_of(const Block& block) {
  return {block.device, block.stream, nullptr, block.allocate ? &hosted_allocator(block.device) : nullptr};
}

void* stream_numbered(std::int64_t number) {
  return number == dlpack::kDefaultStream ? nullptr : pointer_numbered(number);
}

void retain_stream(void* stream, nb::handle owner) {
  static auto* const owners = new std::unordered_map<void*, nb::object>;
  if (stream != nullptr) owners->try_emplace(stream, nb::borrow(owner));
}

void bind_blocks(nb::module_& module) {
  nb::class_<BlockManager>(module, "_Block", nb::is_final())
      .def("__enter__", &BlockManager::enter)
      .def("__exit__", &BlockManager::exit);
  module.def(
      "stream", stream_block, parameter("stream"), optional("device"),
      "A `with` block in which this thread's calls on a GPU are queued on `stream`.\n\n"
      "`stream` is an integer handle, or a stream of PyTorch, CuPy or cuda.core. `device` defaults to\n"
      "the stream's own, or else to 'cuda:0'.");
  module.def("_hosted", hosted_block, parameter("device"), parameter("stream"), parameter("allocate"),
             "A `with` block in which calls on `device` use `stream`, and memory from `allocate(nbytes)`.");
  module.def(
      "_nest_no_grad", [](int step) { thread_state().no_grad_depth += step; }, nb::arg("step"));
}

}  // namespace sternway::python

// Runs CPU kernels on PyTorch's threads, so that two pools never spin against each other. PyTorch is found in
// the running process and never linked.
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "bindings.h"
#include "sternway/context.h"

namespace sternway::python {
namespace {

#ifdef __APPLE__
constexpr const char* kTorchLibrary = "libtorch_cpu.dylib";
#else
constexpr const char* kTorchLibrary = "libtorch_cpu.so";
#endif

/// PyTorch gives each thread a fixed range, so the threads take their tasks from this counter instead.
struct TaskQueue {
  std::int64_t count;
  Executor::Task task;
  void* closure;
  std::atomic<std::int64_t> next{0};

  static void drain(void* self) {
    auto& queue = *static_cast<TaskQueue*>(self);
    for (std::int64_t index = queue.next++; index < queue.count; index = queue.next++) {
      queue.task(queue.closure, index);
    }
  }
};

class TorchExecutor final : public Executor {
 public:
  /// Null if this PyTorch does not export its pool, which it does from 2.10.
  static TorchExecutor* instance() {
    static TorchExecutor executor;
    return executor.parallel_for_ != nullptr && executor.get_num_threads_ != nullptr ? &executor : nullptr;
  }

  int concurrency() const override {
    std::uint32_t threads = 1;
    return get_num_threads_(&threads) == 0 ? std::max(static_cast<int>(threads), 1) : 1;
  }

  void run(std::int64_t count, Task task, void* closure) override {
    TaskQueue queue{count, task, closure};
    const std::int64_t threads = std::min<std::int64_t>(concurrency(), count);
    if (threads > 1 && forked_) {
      own_pool_->run(
          threads, [](void* shared, std::int64_t) { TaskQueue::drain(shared); }, &queue);
    } else if (threads > 1) {
      parallel_for_(
          0, threads, 1, [](std::int64_t, std::int64_t, void* shared) { TaskQueue::drain(shared); }, &queue);
    }
    TaskQueue::drain(&queue);  // all of it on one thread, or if PyTorch failed to start the others
  }

 private:
  using RangeTask = void (*)(std::int64_t begin, std::int64_t end, void* closure);
  using ParallelFor = std::int32_t (*)(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                       RangeTask task, void* closure);
  using GetNumThreads = std::int32_t (*)(std::uint32_t* count);

  TorchExecutor() {
    void* const library = dlopen(kTorchLibrary, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return;
    parallel_for_ = reinterpret_cast<ParallelFor>(dlsym(library, "torch_parallel_for"));
    get_num_threads_ = reinterpret_cast<GetNumThreads>(dlsym(library, "torch_get_num_threads"));
    pthread_atfork(nullptr, nullptr, [] { forked_ = true; });
  }

  /// GNU OpenMP waits for ever in a forked child for the parent's threads.
  static inline bool forked_ = false;

  ParallelFor parallel_for_ = nullptr;
  GetNumThreads get_num_threads_ = nullptr;
  Executor* own_pool_ = current_context().executor;
};

struct TorchThreads {
  TorchExecutor* executor = TorchExecutor::instance();
  std::optional<ContextScope> scope;
};

}  // namespace

void bind_torch_threads(nb::module_& module) {
  nb::class_<TorchThreads>(module, "_use_torch_threads",
                           "A context manager under which CPU kernels run on PyTorch's threads.")
      .def(nb::init<>())
      .def("__enter__", [](TorchThreads& self) { self.scope.emplace(Context{.executor = self.executor}); })
      .def("__exit__", [](TorchThreads& self, const nb::args&) { self.scope.reset(); });
}

}  // namespace sternway::python

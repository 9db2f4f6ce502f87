#pragma once

#include <cstdint>

namespace sternway {

/// Runs the tasks of a CPU kernel. Implement it to lend sternway the threads of a host program.
class Executor {
 public:
  /// Never throws.
  using Task = void (*)(void* closure, std::int64_t index);

  virtual ~Executor() = default;

  /// How many tasks can run at once.
  virtual int concurrency() const = 0;

  /// Calls `task(closure, i)` once for each i in [0, count), in any order and on any threads, and returns
  /// when all have finished. Tasks never wait for each other, so running them one after another is correct.
  virtual void run(std::int64_t count, Task task, void* closure) = 0;
};

/// Sets the size of sternway's own pool, the calling thread included. Results do not depend on it.
void set_num_threads(int count);

/// By default STERNWAY_NUM_THREADS, or else the cores that the affinity mask and the cgroup quota allow.
int get_num_threads();

}  // namespace sternway

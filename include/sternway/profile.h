#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sternway {

struct OperatorTime {
  std::string op;
  std::int64_t calls = 0;
  /// On an accelerator, the time to queue the kernel.
  double seconds = 0;
};

/// While it lives, times the kernels that this thread calls, those of `backward` included. Only the innermost
/// profile of a thread records.
class Profile {
 public:
  Profile();
  ~Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  /// The slowest operator first.
  std::vector<OperatorTime> times() const;

 private:
  std::vector<OperatorTime> times_;
  std::vector<OperatorTime>* outer_;
};

}  // namespace sternway

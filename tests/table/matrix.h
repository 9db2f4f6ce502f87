#pragma once

// What a device serves, by operator and dtype, and how that fared in the table.
#include <map>
#include <string>
#include <utility>

#include "trial.h"

namespace sternway::table {

/// Whether an error says that the device has no kernel for a call, rather than a wrong one.
bool is_lack_of_kernel(const std::exception& error);

class SupportMatrix {
 public:
  /// `thrown` is the message that ended the trial, if any; it starts with the operator.
  void record(const Trial& trial, const std::string& thrown, bool lacks_kernel);
  void print(Device device) const;

 private:
  /// The worse outcome wins.
  enum class Outcome : std::uint8_t { untested, passed, declined, failed };

  void note(const std::string& op, DType dtype, Outcome outcome);
  const char* cell(const std::string& op, Device device, DType dtype) const;

  std::map<std::pair<std::string, DType>, Outcome> outcomes_;
};

}  // namespace sternway::table

#pragma once

#include <stdexcept>

namespace sternway {

/// Base of everything that sternway throws. A message names the operator, the argument, its value and the
/// rule that it broke.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument has the right type, but a wrong shape or value.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An argument has a dtype or layout that the operator has no kernel for.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// Host or device memory ran out. The library stays usable.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// A device is missing, or its driver reported a failure.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace sternway

#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>

#include "base/check.h"
#include "plugin/runtime.h"

namespace sternway::plugin {

template <class Exception, class... Parts>
[[noreturn]] void fail_load(const std::string& path, const Parts&... parts) {
  fail<Exception>("load_plugin", "'", path, "' ", parts...);
}

struct LibraryCloser {
  void operator()(void* handle) const;
};

/// A plug-in's file, open and with tables that have been checked, but not started.
struct Library {
  /// Throws a PluginError.
  explicit Library(const std::string& path);

  std::unique_ptr<void, LibraryCloser> handle;
  Tables tables;
};

/// A copy of a struct of plugin.h at the host's size, in which what its maker did not know is zero.
template <class Struct>
Struct at_host_size(const Struct* given) {
  Struct copy{};
  if (given != nullptr) std::memcpy(&copy, given, std::min(given->size, sizeof copy));
  return copy;
}

}  // namespace sternway::plugin

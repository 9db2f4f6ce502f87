#pragma once

// The back ends that exist: the built-in ones, and then one for each plug-in that has loaded.
#include <cstddef>
#include <vector>

#include "sternway/device.h"

namespace sternway {

inline constexpr std::size_t kMostBackends = 32;

/// A plug-in's buffers are handles, to which no offset can be added.
constexpr bool is_plugin(Backend backend) { return backend > Backend::cuda; }

std::size_t backend_count();
std::vector<Backend> backends();

/// Makes back end number `backend_count()` visible. `name` must last for good. Callers take turns.
void publish_backend(const char* name);

}  // namespace sternway

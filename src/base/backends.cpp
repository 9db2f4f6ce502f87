#include "base/backends.h"

#include <array>
#include <atomic>

namespace sternway {
namespace {

std::array<const char*, kMostBackends> names{"cpu", "meta", "cuda"};
std::atomic<std::size_t> published{3};

}  // namespace

std::size_t backend_count() { return published.load(std::memory_order_acquire); }

std::vector<Backend> backends() {
  std::vector<Backend> all(backend_count());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Backend>(i);
  return all;
}

void publish_backend(const char* name) {
  names[backend_count()] = name;
  published.fetch_add(1, std::memory_order_release);
}

std::string_view name_of(Backend backend) {
  const auto index = static_cast<std::size_t>(backend);
  return index < backend_count() ? names[index] : "unknown";
}

}  // namespace sternway

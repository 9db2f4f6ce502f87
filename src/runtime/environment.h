#pragma once

#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "base/check.h"

namespace sternway {

/// The value of an environment variable, which must be a whole number in [lowest, highest] if it is set.
inline std::int64_t integer_setting(const char* name, std::int64_t fallback, std::int64_t lowest,
                                    std::int64_t highest) {
  const char* const set = std::getenv(name);
  if (set == nullptr || *set == '\0') return fallback;
  const std::string_view text(set);
  std::int64_t value = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  if (parsed.ec != std::errc() || parsed.ptr != text.end() || value < lowest || value > highest) {
    fail(name, "the value is '", text, "', but it must be a whole number from ", lowest, " to ", highest);
  }
  return value;
}

}  // namespace sternway

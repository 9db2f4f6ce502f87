#pragma once

#include <algorithm>
#include <span>

#include "base/check.h"

namespace sternway {

/// "'none', 'sum' or 'mean'"
inline std::string listed(std::span<const std::string> choices) {
  std::string text;
  for (std::size_t i = 0; i < choices.size(); ++i)
    text += (i == 0 ? "'" : i + 1 < choices.size() ? ", '" : " or '") + choices[i] + "'";
  return text;
}

/// The place of `given` among the `choices` of the argument `name`.
inline std::uint8_t choice_index(std::string_view op, std::string_view name,
                                 std::span<const std::string> choices, std::string_view given) {
  const auto found = std::find(choices.begin(), choices.end(), given);
  if (found == choices.end()) fail(op, name, " is '", given, "', but must be ", listed(choices));
  return static_cast<std::uint8_t>(found - choices.begin());
}

}  // namespace sternway

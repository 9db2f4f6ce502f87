#pragma once

#include <string>

#include "sternway/plugin.h"

namespace sternway::plugin {

/// Collects the message of one call into a plug-in.
class Message : public sternway_error {
 public:
  Message() : sternway_error{sizeof(sternway_error), keep} {}

  std::string text(sternway_status status) const {
    return text_.empty() ? "status " + std::to_string(status) + ", without a message" : text_;
  }

 private:
  static void keep(sternway_error* error, const char* text) noexcept {
    try {
      static_cast<Message*>(error)->text_ = text != nullptr ? text : "";
    } catch (const std::exception&) {
      static_cast<Message*>(error)->text_.clear();  // the status still tells of the failure
    }
  }

  std::string text_;
};

}  // namespace sternway::plugin

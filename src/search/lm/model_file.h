#pragma once

#include <string>
#include <string_view>

#include "search/lm/readers.h"

namespace sternway::search {

/// An open file, which is either read in sequence or mapped.
class ModelFile final : public FileImage {
 public:
  explicit ModelFile(const std::string& path);
  ~ModelFile() override;

  /// False for a pipe, which cannot be looked into.
  bool starts_with(std::string_view signature) const;
  /// An `NgramModel::Source`.
  std::size_t read(char* buffer, std::size_t size);

  void map();
  std::string_view bytes() const override { return mapping_; }
  /// Touching a page that a mapped file has lost would end the process, so this throws if its size changed.
  void check_readable() const override;

 private:
  std::size_t size() const;
  /// Throws with the text of `errno`.
  [[noreturn]] void fail_to(const char* action) const;

  std::string path_;
  int descriptor_;
  std::string_view mapping_;
};

}  // namespace sternway::search

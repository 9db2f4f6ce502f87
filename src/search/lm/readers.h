#pragma once

// The two readers of language models. `name` is what their errors call the file.
#include <memory>
#include <string>
#include <string_view>

#include "search/lm/ngram_table.h"
#include "sternway/ngram_model.h"

namespace sternway::search {

/// How every binary file of KenLM starts.
inline constexpr std::string_view kKenlmSignature = "mmap lm ";

/// Memory that holds a whole file.
class FileImage {
 public:
  FileImage() = default;
  virtual ~FileImage() = default;
  FileImage(const FileImage&) = delete;
  FileImage& operator=(const FileImage&) = delete;

  virtual std::string_view bytes() const = 0;
  /// As in `NgramTable`.
  virtual void check_readable() const {}
};

std::unique_ptr<NgramTable> read_arpa(const std::string& name, const NgramModel::Source& source);

/// The table reads `image` in place.
std::unique_ptr<NgramTable> read_kenlm(const std::string& name, std::unique_ptr<FileImage> image);

}  // namespace sternway::search

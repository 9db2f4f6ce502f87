#include "search/lm/model_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/interrupt.h"

namespace sternway::search {

ModelFile::ModelFile(const std::string& path)
    : path_(path), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail_to("opened");
}

ModelFile::~ModelFile() {
  if (!mapping_.empty()) ::munmap(const_cast<char*>(mapping_.data()), mapping_.size());
  ::close(descriptor_);
}

bool ModelFile::starts_with(std::string_view signature) const {
  std::string start(signature.size(), '\0');
  return ::pread(descriptor_, start.data(), start.size(), 0) == std::ssize(start) && start == signature;
}

std::size_t ModelFile::read(char* buffer, std::size_t size) {
  while (true) {
    const ssize_t count = ::read(descriptor_, buffer, size);
    if (count >= 0) return count;
    if (errno != EINTR) fail_to("read");
    check_interrupt();
  }
}

void ModelFile::map() {
  const std::size_t bytes = size();
  void* const start = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) fail_to("mapped");
  mapping_ = {static_cast<const char*>(start), bytes};
  // Lookups are scattered, so a cold file would otherwise be read a few pages at a time.
  ::madvise(start, bytes, MADV_WILLNEED);
}

void ModelFile::check_readable() const {
  if (size() != mapping_.size())
    fail_model(path_, " has been overwritten since it was loaded; load it again");
}

std::size_t ModelFile::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_to("read");
  return status.st_size;
}

void ModelFile::fail_to(const char* action) const {
  const int code = errno;
  const std::string reason = std::generic_category().message(code);
  if (code == ENOMEM) fail<MemoryError>("NgramModel", path_, " cannot be ", action, ": ", reason);
  fail_model(path_, " cannot be ", action, ": ", reason);
}

}  // namespace sternway::search

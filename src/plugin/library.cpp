#include "plugin/library.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <cerrno>
#include <fstream>
#include <system_error>
#ifdef __ELF__
#include <link.h>
#endif

#include "plugin/status.h"
#include "sternway/plugin_host.h"

namespace sternway::plugin {
namespace {

/// dlopen maps the segments of a file that was cut short all the same, and the process dies on touching them.
bool is_cut_short([[maybe_unused]] const std::string& path, [[maybe_unused]] std::uint64_t bytes) {
#ifdef __ELF__
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& record) {
    return file.read(reinterpret_cast<char*>(&record), sizeof record).good();
  };
  ElfW(Ehdr) header{};
  ElfW(Phdr) segment{};
  if (!read(header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof segment)
    return false;
  file.seekg(static_cast<std::streamoff>(header.e_phoff));
  for (int i = 0; i < header.e_phnum && read(segment); ++i) {
    if (segment.p_offset > bytes || segment.p_filesz > bytes - segment.p_offset) return true;
  }
#endif
  return false;
}

void* open_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail("load_plugin", "path holds a null character");
  struct stat status {};
  if (stat(path.c_str(), &status) != 0)
    fail_load<PluginNotFoundError>(path, "was not found: ", std::generic_category().message(errno));
  if (!S_ISREG(status.st_mode)) fail_load<InvalidPluginError>(path, "is not a plug-in: it is not a file");
  if (is_cut_short(path, static_cast<std::uint64_t>(status.st_size)))
    fail_load<InvalidPluginError>(path, "is not a plug-in: the library is cut short");
  // Without a slash, dlopen would search the system's folders.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* const handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail_load<InvalidPluginError>(path, "cannot be loaded as a library: ", dlerror());
  return handle;
}

const sternway_plugin* entered(const std::string& path, void* handle) {
  const auto entry =
      reinterpret_cast<decltype(&sternway_plugin_entry)>(dlsym(handle, "sternway_plugin_entry"));
  if (entry == nullptr)
    fail_load<InvalidPluginError>(path, "is not a plug-in: it does not export sternway_plugin_entry");
  const sternway_plugin* plugin = nullptr;
  Message message;
  if (const sternway_status status = entry(STERNWAY_PLUGIN_VERSION, &plugin, &message);
      status != STERNWAY_OK) {
    if (status == STERNWAY_NOT_SUPPORTED) {
      fail_load<PluginVersionError>(path, "refuses version ", STERNWAY_PLUGIN_VERSION,
                                    " of the plug-in interface: ", message.text(status));
    }
    fail_load<PluginStartError>(path, "failed to start: sternway_plugin_entry: ", message.text(status));
  }
  if (plugin == nullptr || !STERNWAY_HAS_FIELD(sternway_plugin, plugin, version))
    fail_load<InvalidPluginError>(path, "is not a plug-in: its entry point gives no table");
  if (plugin->version != STERNWAY_PLUGIN_VERSION) {
    fail_load<PluginVersionError>(path, "was built for version ", plugin->version,
                                  " of the plug-in interface, but this sternway has version ",
                                  STERNWAY_PLUGIN_VERSION);
  }
  return plugin;
}

bool is_valid_name(std::string_view name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789_";
  return !name.empty() && name.size() <= 32 && name[0] >= 'a' && name[0] <= 'z' &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

/// A size that ends inside a field would leave half a pointer.
template <class Table>
Table checked_table(const std::string& path, const char* name, const Table* given) {
  if (given != nullptr && given->size % alignof(Table) != 0) {
    fail_load<InvalidPluginError>(path, "is not a valid plug-in: the size of its ", name, " table is ",
                                  given->size, ", which no struct has");
  }
  return at_host_size(given);
}

Tables checked_tables(const std::string& path, const sternway_plugin* given) {
  const sternway_plugin plugin = checked_table(path, "main", given);
  const Tables tables{
      plugin, checked_table(path, "devices", plugin.devices), checked_table(path, "memory", plugin.memory),
      checked_table(path, "copies", plugin.copies), checked_table(path, "streams", plugin.streams)};
  const auto require = [&](const char* field, auto pointer) {
    if (pointer == nullptr) fail_load<InvalidPluginError>(path, "is not a valid plug-in: it lacks ", field);
  };
  require("name", plugin.name);
  require("start", plugin.start);
  require("devices->count", tables.devices.count);
  require("devices->synchronize", tables.devices.synchronize);
  require("memory->allocate", tables.memory.allocate);
  require("memory->release", tables.memory.release);
  require("copies->to_device", tables.copies.to_device);
  require("copies->to_host", tables.copies.to_host);
  if (plugin.streams != nullptr) {
    require("streams->create", tables.streams.create);
    require("streams->destroy", tables.streams.destroy);
    require("streams->synchronize", tables.streams.synchronize);
  }
  if (!is_valid_name(plugin.name)) {
    fail_load<InvalidPluginError>(path, "is not a valid plug-in: its name is '", plugin.name,
                                  "', but must be a lower-case letter and up to 31 of those, digits and _");
  }
  return tables;
}

}  // namespace

void LibraryCloser::operator()(void* handle) const { dlclose(handle); }

Library::Library(const std::string& path)
    : handle(open_file(path)), tables(checked_tables(path, entered(path, handle.get()))) {}

}  // namespace sternway::plugin

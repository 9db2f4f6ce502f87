#include "search/words/byte_trie.h"

#include <algorithm>

#include "base/check.h"
#include "base/interrupt.h"

namespace sternway::search {

// A breadth-first radix sort: each node sorts the keys below it by their next byte, and each run is a child.
ByteTrie::ByteTrie(std::span<const std::string> keys)
    : bytes_(1, '\0'), parents_{kOffTrie}, key_nodes_(keys.size()) {
  struct Key {
    /// Its byte at the current depth, or -1 past its end.
    int next;
    std::uint32_t index;
  };
  std::vector<Key> sorted(keys.size());
  for (std::uint32_t i = 0; i < sorted.size(); ++i) sorted[i].index = i;

  InterruptMeter meter;
  std::vector<std::span<Key>> level{sorted};
  std::vector<std::span<Key>> next_level;
  for (std::size_t depth = 0; !level.empty(); ++depth) {
    for (const std::span<Key> below : level) {
      const auto node = static_cast<TrieNode>(first_children_.size());
      if (size() > INT32_MAX - 512) fail<MemoryError>("CtcDecoder", "the words have over 2^31 prefixes");
      first_children_.push_back(size());
      for (Key& key : below) {
        const std::string& text = keys[key.index];
        key.next = depth < text.size() ? static_cast<unsigned char>(text[depth]) : -1;
        key_nodes_[key.index] = node;
      }
      std::ranges::sort(below, {}, &Key::next);
      for (auto run = below.begin(); run != below.end();) {
        const auto end =
            std::find_if(run, below.end(), [&](const Key& key) { return key.next != run->next; });
        if (run->next >= 0) {
          bytes_.push_back(static_cast<char>(run->next));
          parents_.push_back(node);
          next_level.emplace_back(run, end);
        }
        run = end;
      }
      meter.add(30 * std::ssize(below));
    }
    level.swap(next_level);
    next_level.clear();
  }
  first_children_.push_back(size());
}

PhraseTrie::PhraseTrie(std::span<const std::string> phrases)
    : ByteTrie(phrases), suffixes_(size(), kOffTrie) {
  for (TrieNode node = 1; node < size(); ++node) {
    suffixes_[node] = follow(suffixes_[parent(node)], last_byte(node));
  }
}

}  // namespace sternway::search

#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace sternway::search {

using TrieNode = std::int32_t;

inline constexpr TrieNode kTrieRoot = 0;
/// Where a text is that starts no key.
inline constexpr TrieNode kOffTrie = -1;

/// The prefixes of some strings. Nodes are numbered by depth, so a parent comes before its children, and
/// siblings are neighbours.
class ByteTrie {
 public:
  explicit ByteTrie(std::span<const std::string> keys = {});

  TrieNode size() const { return static_cast<TrieNode>(bytes_.size()); }
  TrieNode node_of_key(std::size_t index) const { return key_nodes_[index]; }
  TrieNode parent(TrieNode node) const { return parents_[node]; }
  /// The byte that leads to `node` from its parent.
  char last_byte(TrieNode node) const { return bytes_[node]; }

  /// `node` must be on the trie.
  TrieNode child(TrieNode node, char byte) const {
    const TrieNode first = first_children_[node];
    const void* const found = std::memchr(bytes_.data() + first, byte, first_children_[node + 1] - first);
    return found != nullptr ? static_cast<TrieNode>(static_cast<const char*>(found) - bytes_.data())
                            : kOffTrie;
  }

 private:
  std::string bytes_;
  /// With one more at the end.
  std::vector<TrieNode> first_children_;
  std::vector<TrieNode> parents_;
  std::vector<TrieNode> key_nodes_;
};

/// An Aho-Corasick automaton that finds phrases in a text, as whole words. In both, each word is followed by
/// one space. A node is the longest end of the text that starts at a word and begins some phrase.
class PhraseTrie : public ByteTrie {
 public:
  explicit PhraseTrie(std::span<const std::string> phrases = {});

  /// The next shorter such end, or `kOffTrie`. It comes before `node`.
  TrieNode suffix(TrieNode node) const { return suffixes_[node]; }

  TrieNode follow(TrieNode node, char byte) const {
    for (; node != kOffTrie; node = suffixes_[node]) {
      if (const TrieNode next = child(node, byte); next != kOffTrie) return next;
    }
    return byte == ' ' ? kTrieRoot : kOffTrie;
  }

 private:
  std::vector<TrieNode> suffixes_;
};

}  // namespace sternway::search

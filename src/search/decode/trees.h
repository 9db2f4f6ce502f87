#pragma once

// The two trees of a beam search. In both, a node comes after its parent, so that a sweep in either direction
// can collect garbage without chasing pointers.
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "sternway/decode.h"

namespace sternway::search {

using std::int32_t;
using std::int64_t;

inline constexpr int32_t kNone = -1;

/// Nodes that are appended without a check, into room made beforehand.
template <class Node>
class NodePool {
 public:
  Node& operator[](int32_t index) { return nodes_[index]; }
  const Node& operator[](int32_t index) const { return nodes_[index]; }

  bool has_room(int64_t count) const { return size_ + count <= capacity_; }

 protected:
  int32_t append(const Node& node) {
    nodes_[size_] = node;
    return static_cast<int32_t>(size_++);
  }

  /// Keeps the first `size` nodes, with room for `count` more and enough beyond to pay for the next sweep.
  void truncate(int64_t size, int64_t count);

  /// Uninitialised past `size_`, so that spare room costs no pages.
  std::unique_ptr<Node[]> nodes_;
  int64_t capacity_ = 0;
  int64_t size_ = 0;
};

/// Labels hashed to bits: it may seem to hold a label that it does not, but never the reverse.
struct LabelFilter {
  std::uint32_t bits;

  void add(int32_t label) { bits |= 1U << (label & 31); }
  bool may_hold(int32_t label) const { return (bits >> (label & 31) & 1U) != 0; }
};

struct Prefix {
  int32_t parent;
  int32_t label;
  int32_t first_child;
  int32_t next_sibling;
  /// Its place in the beam, or kNone.
  int32_t slot;
  LabelFilter children;
};

/// Gives each prefix one identity, even if it leaves the beam and returns. Node 0 is no prefix: it is the
/// parent of those whose parent can never be in the beam again.
class PrefixTree : public NodePool<Prefix> {
 public:
  /// Returns the empty prefix, which is in slot 0.
  int32_t reset();

  /// Puts `parent` followed by `label` into `slot` of the beam, and returns its node.
  int32_t enter(int32_t parent, int32_t label, int32_t slot) {
    if (nodes_[parent].children.may_hold(label)) [[unlikely]] {
      for (int32_t child = nodes_[parent].first_child; child != kNone; child = nodes_[child].next_sibling) {
        if (nodes_[child].label != label) continue;
        nodes_[child].slot = slot;
        return child;
      }
    }
    return add(parent, label, slot);
  }

  /// Keeps the prefixes that are in the beam or between two that are, and makes room for `count` more.
  /// Returns the new index of each old one.
  std::vector<int32_t> collect(int64_t count);

 private:
  int32_t add(int32_t parent, int32_t label, int32_t slot) {
    Prefix& node = nodes_[parent];
    node.children.add(label);
    return node.first_child = append({parent, label, kNone, node.first_child, slot, {}});
  }
};

struct Emission {
  int32_t previous;
  int32_t label;
  int32_t frame;
};

/// The tokens of paths, with their frames. Node 0 is the path without tokens.
class PathTree : public NodePool<Emission> {
 public:
  void reset();

  int32_t add(int32_t previous, int32_t label, int32_t frame) { return append({previous, label, frame}); }

  /// Keeps the given paths, and makes room for `count` more nodes. Returns the new index of each old one.
  std::vector<int32_t> collect(std::span<const int32_t> paths, int64_t count);

  Hypothesis spell(int32_t path, double score) const;
};

}  // namespace sternway::search

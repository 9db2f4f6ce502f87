#pragma once

// The two trees of a beam search. The prefix tree tells whether two prefixes are the same, and the path tree
// remembers tokens with their frames. Each is an array in which a node comes after its parent, so garbage is
// collected by one sweep backwards that marks the live nodes and one forwards that moves them together.
#include <array>
#include <memory>
#include <vector>

#include "search/steps.h"
#include "sternway/decode.h"

namespace sternway::search {

inline constexpr int32_t kNone = -1;

/// An array of nodes that are appended without a check, into room made beforehand.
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

  /// Drops all nodes, and leaves room for the first few.
  void clear();
  /// Makes room for `count` more nodes, and for enough beyond to pay for the next collection.
  Steps reserve(int64_t count);

  /// Uninitialised past `size_`, so that spare room costs no pages.
  std::unique_ptr<Node[]> nodes_;
  int64_t capacity_ = 0;
  int64_t size_ = 0;
};

/// The prefix `parent` followed by `label`.
///
/// A node's children are grouped by label % 32. The groups' first children form a list, from `first_child`
/// through `siblings[0]`. From such a child's `siblings[1]` hangs the rest of its group, as a digital search
/// tree that branches on the label's higher bits. So even among very many children a search is short.
struct alignas(32) PrefixNode {
  int32_t parent;
  int32_t label;
  /// Its index in the beam, or kNone.
  int32_t slot;
  /// A bit for each group that has children.
  std::uint32_t child_groups;
  /// These links are 0 where they lead nowhere.
  int32_t first_child;
  std::array<int32_t, 2> siblings;
};

/// Gives each prefix one node, even if it leaves the beam and returns. Node 0 is no prefix: it stands for any
/// parent that can never be in the beam again.
class PrefixTree : public NodePool<PrefixNode> {
 public:
  /// Starts afresh. Returns the empty prefix, which is in slot 0.
  int32_t reset();

  /// Finds or adds the node of `parent` followed by `label`, and notes that it is in `slot` of the beam.
  int32_t enter(int32_t parent, int32_t label, int32_t slot) {
    PrefixNode& node = nodes_[parent];
    const std::uint32_t group = 1U << (label & 31);
    if ((node.child_groups & group) != 0) [[unlikely]]
      return enter_group(parent, label, slot);
    node.child_groups |= group;
    return node.first_child = add(parent, label, slot, node.first_child);
  }

  /// Keeps the prefixes that are in the beam or between two that are, and makes room for `count` more. Fills
  /// the empty `moved` with the new index of each old node, or 0.
  Steps collect(int64_t count, std::vector<int32_t>& moved);

 private:
  /// `enter` for a label whose group has children already.
  int32_t enter_group(int32_t parent, int32_t label, int32_t slot);

  int32_t add(int32_t parent, int32_t label, int32_t slot, int32_t sibling = 0) {
    return append({.parent = parent,
                   .label = label,
                   .slot = slot,
                   .child_groups = 0,
                   .first_child = 0,
                   .siblings = {sibling, 0}});
  }
};

/// The path `previous`, followed by a token `label` that starts at `frame`.
struct PathNode {
  int32_t previous;
  int32_t label;
  int32_t frame;
};

/// Node 0 is the path without tokens.
class PathTree : public NodePool<PathNode> {
 public:
  void reset();

  int32_t add(int32_t previous, int32_t label, int32_t frame) { return append({previous, label, frame}); }

  /// Keeps the given paths and renumbers them in place, and makes room for `count` more nodes.
  Steps collect(int64_t count, std::vector<int32_t>& paths);

  /// Fills the empty `tokens` and `frames` of a hypothesis with those of `path`.
  Steps trace_back(int32_t path, Hypothesis& hypothesis) const;
};

}  // namespace sternway::search

#pragma once

// Selects the next beam: the heaviest `width` of the prefixes that are offered. Each is held in the slot (the
// index in the beam) that it will have, and a prefix of the old beam keeps its slot as long as it stays.
//
// Once all slots are taken, a tournament tree finds the lightest. Unlike a heap, it takes no branch that
// depends on a weight, and moves no prefix. Node i is the lighter of nodes 2 i and 2 i + 1. For width 4:
//
//   tree_   [ unused | lightest | min(w0, w1)  min(w2, w3) | w0  w1  w2  w3 ]
//                                                            ^ first_leaf_; the weights by slot
#include <span>
#include <vector>

#include "search/decode/trees.h"

namespace sternway::search {

/// The prefix in slot `parent` of the old beam, followed by `label`.
struct Extension {
  int32_t parent = kNone;
  int32_t label = kNone;
};

class Candidates {
 public:
  explicit Candidates(int64_t width) : width_(width) {}

  /// Begins with the `count` prefixes of the old beam. The caller then sets their `weights`, may call
  /// `keep_heavier`, and calls `find_threshold` before any offer.
  void start(int64_t count) {
    for (const int32_t slot : changed()) extensions_[slot] = {};
    changes_ = 0;
    if (count == size_ && count == first_leaf_) return;
    first_leaf_ = count;
    resize(count);
  }

  /// Gives each slot to its prefix's extension by `label`, if that is heavier. `others` has the extensions'
  /// weights by slot, and is left with the lighter weight of each pair.
  void keep_heavier(int32_t label, double* others) {
    double* const own = weights();
    int32_t* const changed = changed_.data();
    int64_t changes = 0;
#pragma GCC unroll 8
    for (int64_t slot = 0, size = size_; slot < size; ++slot) {
      changed[changes] = static_cast<int32_t>(slot);
      changes += static_cast<int64_t>(others[slot] > own[slot]);
    }
    changes_ = changes;
    for (const int32_t slot : std::span(changed, changes)) {
      std::swap(own[slot], others[slot]);
      extensions_[slot] = {.parent = slot, .label = label};
    }
  }

  /// Sets the threshold to the lightest weight, or to `zero` while a slot is free.
  void find_threshold(double zero) {
    threshold_ = zero;
    if (full()) build_tree();
  }

  /// The weight that an offer has to exceed. It never falls during a frame.
  double threshold() const { return threshold_; }
  int64_t width() const { return width_; }
  int32_t size() const { return static_cast<int32_t>(size_); }
  double* weights() { return tree_.data() + first_leaf_; }
  /// The slots that have been given to an extension, each once.
  std::span<const int32_t> changed() const { return {changed_.data(), static_cast<std::size_t>(changes_)}; }
  /// What a changed slot holds. The label is kNone if its old prefix got it back.
  Extension extension(int32_t slot) const { return extensions_[slot]; }

  /// Puts an extension that exceeds the threshold into a free slot, or else into that of the lightest.
  void offer(double weight, Extension extension) {
    if (!full()) [[unlikely]]
      return append(weight, extension);
    const double* const tree = tree_.data();
    const int64_t width = width_;
    int64_t node = 1;
    while (node < width) {
      node *= 2;
      node += static_cast<int64_t>(tree[node] > tree[node + 1]);
    }
    assign(static_cast<int32_t>(node - width), extension);
    set_leaf(node, weight);
  }

  /// Offers the lighter of a pair from `keep_heavier`. As that exceeds the threshold, the heavier is still in
  /// its slot.
  void offer_lighter(double weight, Extension extension) {
    const int32_t slot = extension.parent;
    if (extensions_[slot].label != kNone) {
      // The lighter is the old prefix. It gets its slot back, and the extension is offered instead.
      extensions_[slot].label = kNone;
      std::swap(weight, weights()[slot]);
      if (full()) set_leaf(width_ + slot, weights()[slot]);
    }
    offer(weight, extension);
  }

 private:
  bool full() const { return size_ == width_; }

  void resize(int64_t size) {
    size_ = size;
    tree_.resize(first_leaf_ + size);
    extensions_.resize(size);
    changed_.resize(size + 1);  // one more, since a slot is written before it is known to count
  }

  void assign(int32_t slot, Extension extension) {
    changed_[changes_] = slot;
    changes_ += static_cast<int64_t>(extensions_[slot].parent == kNone);
    extensions_[slot] = extension;
  }

  /// Changes a leaf's weight, and updates the nodes above it and the threshold.
  void set_leaf(int64_t node, double weight) {
    double* const tree = tree_.data();
    for (; node > 1; node >>= 1) {
      tree[node] = weight;
      weight = weight < tree[node ^ 1] ? weight : tree[node ^ 1];
    }
    threshold_ = tree[1] = weight;
  }

  /// Takes the next free slot. If that is the last, moves the weights to the leaves and builds the tree.
  [[gnu::noinline]] void append(double weight, Extension extension) {
    resize(size_ + 1);
    tree_.back() = weight;
    assign(size() - 1, extension);
    if (!full()) return;
    tree_.insert(tree_.begin(), width_ - first_leaf_, 0);
    first_leaf_ = width_;
    build_tree();
  }

  void build_tree() {
    double* const tree = tree_.data();
#pragma GCC unroll 8
    for (int64_t i = width_ - 1; i > 0; --i) tree[i] = std::min(tree[2 * i], tree[2 * i + 1]);
    threshold_ = tree[1];
  }

  int64_t width_;
  int64_t size_ = 0;
  double threshold_ = 0;
  std::vector<double> tree_;
  int64_t first_leaf_ = 0;
  /// By slot. Both members are kNone unless the slot is among the first `changes_` of `changed_`.
  std::vector<Extension> extensions_;
  std::vector<int32_t> changed_;
  int64_t changes_ = 0;
};

}  // namespace sternway::search

#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "search/decode/trees.h"

namespace sternway::search {

/// The prefix in `slot` of the last beam followed by `label`, or no new prefix if that is kNone.
struct Extension {
  int32_t slot = kNone;
  int32_t label = kNone;
};

/// The heaviest `width` of the prefixes that are offered, each in the slot that it will have in the next
/// beam. Once it is full, a tournament finds the lightest; unlike a heap, that takes no branch that depends
/// on a weight, and moves no prefix.
class Candidates {
 public:
  explicit Candidates(int64_t width) : width_(width) {}

  /// Begins with the `count` prefixes of the last beam. Their weights must be set before `play`.
  void start(int64_t count) {
    for (const int32_t slot : changed()) extensions_[slot] = {};
    changes_ = 0;
    if (count == size_ && count == first_leaf_) return;
    first_leaf_ = count;
    resize(count);
  }

  /// Puts each prefix's extension by `label` in its place, if `rivals` gives that more weight. The lighter
  /// weight of the two is left in `rivals`.
  void keep_heavier(int32_t label, double* rivals) {
    double* const own = weights();
    int32_t* const changed = changed_.data();
    int64_t changes = 0;
#pragma GCC unroll 4
    for (int64_t slot = 0, size = size_; slot < size; ++slot) {
      changed[changes] = static_cast<int32_t>(slot);
      changes += static_cast<int64_t>(rivals[slot] > own[slot]);
    }
    changes_ = changes;
    for (const int32_t slot : std::span(changed, changes)) {
      std::swap(own[slot], rivals[slot]);
      extensions_[slot] = {slot, label};
    }
  }

  /// Finds the cut, which is `zero` while there is room.
  void play(double zero) {
    cut_ = zero;
    if (full()) play_all();
  }

  /// The most that can come of `entries` prefixes.
  int64_t most_after(int64_t entries, int64_t classes) const { return std::min(entries * classes, width_); }

  /// The weight that an offer has to exceed. It never falls.
  double cut() const { return cut_; }
  int32_t size() const { return static_cast<int32_t>(size_); }
  double* weights() { return tree_.data() + first_leaf_; }
  /// The slots that have been given to an extension, each once.
  std::span<const int32_t> changed() const { return {changed_.data(), static_cast<std::size_t>(changes_)}; }
  Extension extension(int32_t slot) const { return extensions_[slot]; }

  /// Takes the place of the lightest, unless there is room.
  void offer(double weight, Extension extension) {
    if (!full()) [[unlikely]]
      return append(weight, extension);
    const double* const tree = tree_.data();
    const int64_t width = width_;
    int64_t match = 1;
    while (match < width) {
      match *= 2;
      match += static_cast<int64_t>(tree[match] > tree[match + 1]);
    }
    place(static_cast<int32_t>(match - width), extension);
    reweigh(match, weight);
  }

  /// Offers the lighter of a pair from `keep_heavier`. As that is above the cut, the heavier is still there.
  void offer_runner_up(double weight, Extension extension) {
    const int32_t slot = extension.slot;
    if (extensions_[slot].label != kNone) {
      // The old prefix gets its slot back, and the extension looks for another.
      extensions_[slot].label = kNone;
      std::swap(weight, weights()[slot]);
      if (full()) reweigh(width_ + slot, weights()[slot]);
    }
    offer(weight, extension);
  }

 private:
  bool full() const { return size_ == width_; }

  void resize(int64_t size) {
    size_ = size;
    tree_.resize(first_leaf_ + size);
    extensions_.resize(size);
    changed_.resize(size + 1);
  }

  void place(int32_t slot, Extension extension) {
    changed_[changes_] = slot;
    changes_ += static_cast<int64_t>(extensions_[slot].slot == kNone);
    extensions_[slot] = extension;
  }

  void reweigh(int64_t match, double weight) {
    double* const tree = tree_.data();
    for (; match > 1; match >>= 1) {
      tree[match] = weight;
      weight = weight < tree[match ^ 1] ? weight : tree[match ^ 1];
    }
    cut_ = tree[1] = weight;
  }

  [[gnu::noinline]] void append(double weight, Extension extension) {
    resize(size_ + 1);
    tree_.back() = weight;
    place(size() - 1, extension);
    if (!full()) return;
    tree_.insert(tree_.begin(), width_ - first_leaf_, 0);
    first_leaf_ = width_;
    play_all();
  }

  void play_all() {
    double* const tree = tree_.data();
#pragma GCC unroll 4
    for (int64_t i = width_ - 1; i > 0; --i) tree[i] = std::min(tree[2 * i], tree[2 * i + 1]);
    cut_ = tree[1];
  }

  int64_t width_;
  int64_t size_ = 0;
  double cut_ = 0;
  /// The weights by slot, from `first_leaf_` on. When full, element i before them is the lighter of 2 i and
  /// 2 i + 1.
  std::vector<double> tree_;
  int64_t first_leaf_ = 0;
  /// By slot. Outside `changed_`, both members are kNone.
  std::vector<Extension> extensions_;
  std::vector<int32_t> changed_;
  int64_t changes_ = 0;
};

}  // namespace sternway::search

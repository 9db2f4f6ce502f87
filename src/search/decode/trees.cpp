#include "search/decode/trees.h"

#include <algorithm>
#include <utility>

#include "base/check.h"

namespace sternway::search {
namespace {

constexpr int64_t kLeastSpareNodes = 8192;

}  // namespace

template <class Node>
void NodePool<Node>::truncate(int64_t size, int64_t count) {
  size_ = size;
  const int64_t wanted = size + std::max({size, 2 * count, kLeastSpareNodes});
  if (wanted > INT32_MAX) {
    fail<MemoryError>("ctc_beam_decode", "the beam holds ", size,
                      " tokens, which is too many; lower beam_width");
  }
  if (wanted <= capacity_) return;
  std::unique_ptr<Node[]> larger(new Node[wanted]);
  std::copy_n(nodes_.get(), size, larger.get());
  nodes_ = std::move(larger);
  capacity_ = wanted;
}

int32_t PrefixTree::reset() {
  truncate(0, 2);
  return add(append({0, kNone, kNone, kNone, kNone, {}}), kNone, 0);
}

std::vector<int32_t> PrefixTree::collect(int64_t count) {
  // Going back, this marks what leads to the beam. Going forward, it becomes the new index, or 0.
  std::vector<int32_t> moved(size_);
  for (int64_t i = size_ - 1; i > 0; --i) {
    moved[i] |= nodes_[i].slot != kNone ? 1 : 0;
    moved[nodes_[i].parent] |= moved[i];
  }
  moved[0] = 0;
  nodes_[0].first_child = kNone;
  const int64_t old_size = std::exchange(size_, 1);
  for (int64_t i = 1; i < old_size; ++i) {
    const Prefix node = nodes_[i];
    const int32_t parent = moved[node.parent];
    const bool kept = node.slot != kNone || (parent != 0 && moved[i] != 0);
    moved[i] = kept ? add(parent, node.label, node.slot) : 0;
  }
  truncate(size_, count);
  return moved;
}

void PathTree::reset() {
  truncate(0, 1);
  add(0, kNone, kNone);
}

std::vector<int32_t> PathTree::collect(std::span<const int32_t> paths, int64_t count) {
  std::vector<int32_t> moved(size_);
  for (const int32_t path : paths) moved[path] = 1;
  for (int64_t i = size_ - 1; i > 0; --i) moved[nodes_[i].previous] |= moved[i];
  moved[0] = 0;
  int32_t size = 1;
  for (int64_t i = 1; i < size_; ++i) {
    // A dead node is written too, and then overwritten, since a branch here could not be predicted.
    const Emission node = nodes_[i];
    nodes_[size] = {moved[node.previous], node.label, node.frame};
    size += std::exchange(moved[i], size);
  }
  truncate(size, count);
  return moved;
}

Hypothesis PathTree::spell(int32_t path, double score) const {
  Hypothesis hypothesis{.tokens = {}, .score = score, .frames = {}};
  for (; path != 0; path = nodes_[path].previous) {
    hypothesis.tokens.push_back(nodes_[path].label);
    hypothesis.frames.push_back(nodes_[path].frame);
  }
  std::reverse(hypothesis.tokens.begin(), hypothesis.tokens.end());
  std::reverse(hypothesis.frames.begin(), hypothesis.frames.end());
  return hypothesis;
}

}  // namespace sternway::search

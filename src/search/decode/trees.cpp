#include "search/decode/trees.h"

#include "base/check.h"

namespace sternway::search {
namespace {

constexpr int64_t kLeastSpareNodes = 8192;

/// Fills an empty vector with `count` zeros.
template <class T>
Steps fill_with_zeros(std::vector<T>& values, int64_t count) {
  values.reserve(count);
  return in_steps(count, [&values](int64_t /*begin*/, int64_t end) { values.resize(end); });
}

}  // namespace

template <class Node>
void NodePool<Node>::clear() {
  size_ = 0;
  if (!nodes_) nodes_.reset(new Node[kLeastSpareNodes]);
  capacity_ = std::max(capacity_, kLeastSpareNodes);
}

template <class Node>
Steps NodePool<Node>::reserve(int64_t count) {
  const int64_t wanted = size_ + std::max({size_, 2 * count, kLeastSpareNodes});
  if (wanted > INT32_MAX) {
    fail<MemoryError>("ctc_beam_decode", "the beam holds ", size_,
                      " tokens, which is too many; lower beam_width");
  }
  if (wanted <= capacity_) co_return;
  std::unique_ptr<Node[]> larger(new Node[wanted]);
  co_yield in_steps(
      size_, [&](int64_t begin, int64_t end) { std::copy_n(&nodes_[begin], end - begin, &larger[begin]); });
  nodes_ = std::move(larger);
  capacity_ = wanted;
}

int32_t PrefixTree::reset() {
  clear();
  add(0, kNone, kNone);
  return add(0, kNone, 0);
}

int32_t PrefixTree::enter_group(int32_t parent, int32_t label, int32_t slot) {
  int32_t* link = &nodes_[parent].first_child;
  while (((nodes_[*link].label ^ label) & 31) != 0) link = &nodes_[*link].siblings[0];
  // The lowest bit of `turns` picks the next link: first 1, and then the label's bits from bit 5 on.
  for (int32_t turns = label >> 4 | 1; *link != 0; turns >>= 1) {
    if (nodes_[*link].label == label) {
      nodes_[*link].slot = slot;
      return *link;
    }
    link = &nodes_[*link].siblings[turns & 1];
  }
  return *link = add(parent, label, slot);
}

Steps PrefixTree::collect(int64_t count, std::vector<int32_t>& moved) {
  const int64_t old_size = size_;
  co_yield fill_with_zeros(moved, old_size);
  // Marks with 1 the prefixes of the beam and their ancestors.
  co_yield in_steps(old_size - 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = old_size - 1 - begin, stop = old_size - 1 - end; i > stop; --i) {
      moved[i] |= nodes_[i].slot != kNone ? 1 : 0;
      moved[nodes_[i].parent] |= moved[i];
    }
  });
  moved[0] = 0;
  size_ = 1;
  // Adds those again that are in the beam or have an ancestor in it, and replaces each mark by the new index.
  co_yield in_steps(old_size - 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin + 1; i <= end; ++i) {
      const PrefixNode node = nodes_[i];
      const int32_t parent = moved[node.parent];
      if (moved[i] == 0) continue;
      if (parent != 0) {
        moved[i] = enter(parent, node.label, node.slot);
      } else {
        moved[i] = node.slot != kNone ? add(0, node.label, node.slot) : 0;
      }
    }
  });
  co_yield reserve(count);
}

void PathTree::reset() {
  clear();
  add(0, kNone, kNone);
}

Steps PathTree::collect(int64_t count, std::vector<int32_t>& paths) {
  const int64_t old_size = size_;
  std::vector<int32_t> moved;
  co_yield fill_with_zeros(moved, old_size);
  // Marks with 1 the nodes of the paths.
  for (const int32_t path : paths) moved[path] = 1;
  co_yield in_steps(old_size - 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = old_size - 1 - begin, stop = old_size - 1 - end; i > stop; --i) {
      moved[nodes_[i].previous] |= moved[i];
    }
  });
  moved[0] = 0;
  size_ = 1;
  // Moves them together, and replaces each mark by the new index. A dead node is written too, and then
  // overwritten, since a branch here could not be predicted.
  co_yield in_steps(old_size - 1, [&](int64_t begin, int64_t end) {
    int64_t size = size_;
    for (int64_t i = begin + 1; i <= end; ++i) {
      const PathNode node = nodes_[i];
      nodes_[size] = {.previous = moved[node.previous], .label = node.label, .frame = node.frame};
      size += std::exchange(moved[i], static_cast<int32_t>(size));
    }
    size_ = size;
  });
  for (int32_t& path : paths) path = moved[path];
  co_yield reserve(count);
}

Steps PathTree::trace_back(int32_t path, Hypothesis& hypothesis) const {
  int64_t length = 0;
  for (int32_t node = path; node != 0; node = nodes_[node].previous) {
    if (++length % kItemsPerStep == 0) co_yield kPause;
  }
  co_yield fill_with_zeros(hypothesis.tokens, length);
  co_yield fill_with_zeros(hypothesis.frames, length);
  for (; path != 0; path = nodes_[path].previous) {
    if (length-- % kItemsPerStep == 0) co_yield kPause;
    hypothesis.tokens[length] = nodes_[path].label;
    hypothesis.frames[length] = nodes_[path].frame;
  }
}

}  // namespace sternway::search

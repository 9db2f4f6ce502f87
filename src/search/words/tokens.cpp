#include "search/words/tokens.h"

#include <cmath>

namespace sternway::search {

void TranscriptBuilder::add(const Token& token) {
  for (const Piece& piece : spelling_->pieces(token.label)) {
    if (!piece.text.empty()) {
      if (word_.text.empty()) word_.start = token.start;
      word_.text += piece.text;
      word_.end = token.end;
      word_.confidence = std::min(word_.confidence, token.peak);
    }
    if (piece.ending != Piece::Ending::none) end_word();
    if (piece.ending == Piece::Ending::space) word_follows_space_ = true;
  }
}

void TranscriptBuilder::end_word() {
  if (word_.text.empty()) return;
  if (word_follows_space_ && !transcript_.text.empty()) transcript_.text += ' ';
  transcript_.text += word_.text;
  word_.confidence = std::exp(word_.confidence);
  transcript_.words.push_back(std::move(word_));
  word_ = {};
  word_follows_space_ = false;
}

TranscriptBuilder TranscriptBuilder::without_ended_words() const {
  TranscriptBuilder rest(*spelling_);
  rest.word_ = word_;
  rest.word_follows_space_ = word_follows_space_;
  return rest;
}

PathId TokenTree::cut_at(PathId path, std::int64_t frame) const {
  while (path != kEmpty && nodes_[path].token.end > frame) path = nodes_[path].previous;
  return path;
}

std::vector<bool> TokenTree::paths_through(PathId start) const {
  std::vector<bool> passes(nodes_.size());
  passes[start] = true;
  for (PathId path = start + 1; path < std::ssize(nodes_); ++path) {
    passes[path] = nodes_[path].previous != kEmpty && passes[nodes_[path].previous];
  }
  return passes;
}

void TokenTree::trace(PathId path, TranscriptBuilder& builder) const {
  std::vector<PathId> backwards;
  for (; path != kEmpty; path = nodes_[path].previous) backwards.push_back(path);
  for (auto step = backwards.rbegin(); step != backwards.rend(); ++step) builder.add(nodes_[*step].token);
}

void TokenTree::keep_only(std::span<PathId* const> live, TranscriptBuilder& settled) {
  // A sweep backwards counts the live paths through each node. One forwards replaces that by its new index.
  std::vector<std::int32_t> marks(nodes_.size());
  for (const PathId* const path : live) {
    if (*path != kEmpty) ++marks[*path];
  }
  for (std::size_t i = nodes_.size(); i-- > 0;) {
    if (nodes_[i].previous != kEmpty) marks[nodes_[i].previous] += marks[i];
  }
  PathId count = 0;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (marks[i] == 0) continue;
    const auto [token, previous] = nodes_[i];
    if (marks[i] == std::ssize(live)) {
      settled.add(token);
      marks[i] = kEmpty;
    } else {
      nodes_[count] = {token, previous == kEmpty ? kEmpty : marks[previous]};
      marks[i] = count++;
    }
  }
  nodes_.resize(count);
  for (PathId* const path : live) {
    if (*path != kEmpty) *path = marks[*path];
  }
}

}  // namespace sternway::search

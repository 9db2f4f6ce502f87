// CTC on ragged sequences with no padding, and gradients that stay row-sparse on the tape.
// It exits with 1 if anything that it prints is untrue.
#include <sternway/sternway.h>

#include <cmath>
#include <iostream>

#include "embedding.h"

namespace {

using namespace sternway;
using Integers = std::vector<std::int64_t>;

constexpr std::int64_t kClasses = 4;  // a blank and three labels

bool claim(bool holds, const char* statement) {
  std::cout << (holds ? "yes  " : "NO   ") << statement << '\n';
  return holds;
}

Ragged sequences(const Integers& values, const Integers& lengths) {
  return Ragged::from_lengths(Tensor::from_values(values), {lengths});
}

bool show_ragged_ctc() {
  // Sequences of 5, 2 and 3 frames take 10 rows, where padding would take 15.
  const Integers frames{5, 2, 3};
  std::vector<float> scores(10 * kClasses);
  for (std::size_t i = 0; i < scores.size(); ++i) scores[i] = std::sin(static_cast<float>(i));
  const Ragged logits = Ragged::from_lengths(Tensor::from_values(scores, {10, kClasses}), {frames});
  const Ragged targets = sequences({1, 2, 2, 3, 1, 3}, {3, 1, 2});

  logits.set_requires_grad();
  const Tensor loss = ctc_loss(logits, targets);
  loss.backward();

  const Tensor padded_loss =
      ctc_loss(logits.to_padded(), targets, Tensor::from_values(frames), {}, {.batch_first = true});
  return claim(loss.to_vector<float>() == padded_loss.to_vector<float>(),
               "ragged logits give the losses of padded ones") &&
         claim(Ragged(logits.grad()).lengths() == frames, "their gradient is ragged, with the same lengths");
}

bool show_row_sparse_gradients() {
  // A model that looks up each frame's logits by a token, in a table of a million rows.
  const Tensor table = Tensor::zeros({1'000'000, kClasses}).set_requires_grad();
  const Tensor first = embedding(table, sequences({7, 999'999, 7, 42}, {3, 1}));
  const Tensor second = embedding(table, sequences({42, 500}, {2}));
  ctc_loss(concat({first, second}), sequences({1, 2, 3, 1}, {2, 1, 1})).backward();

  const SelectedRows grad(table.grad());
  const SelectedRows merged = grad.merge();
  // All classes are equally likely, so the single frame of the second sequence gets 1/4 - 1 for its label 3,
  // and the same token in the third sequence, whose target lacks that label, gets 1/4.
  const float token_42_label_3 = merged.values().to_vector<float>()[1 * kClasses + 3];
  return claim(grad.rows().size() == 6, "the tape added both lookups' gradients in 6 rows, not a million") &&
         claim(merged.rows() == Integers{7, 42, 500, 999'999}, "merged, they hold each token once") &&
         claim(std::abs(token_42_label_3 + 0.5f) < 1e-5f, "a token that came twice has the sum of both");
}

}  // namespace

int main() { return show_ragged_ctc() && show_row_sparse_gradients() ? 0 : 1; }

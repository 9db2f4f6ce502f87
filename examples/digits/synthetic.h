// Recordings for a machine that has none.
#pragma once

#include "corpus.h"

namespace digits {

/// The ten digits as espeak-ng speaks them, in several accents, speeds and pitches. No voice of the test set
/// is in the training set.
Corpus synthesise_corpus();

}  // namespace digits

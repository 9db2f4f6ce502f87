#pragma once

// Runs a grid with a fiber for each thread. Blocks run one after another; a warp runs until all its threads
// wait at a block barrier, which lets it get as far ahead of the others as a GPU ever could.
//
// STERNWAY_SHIM_ORDER is forward, reverse or a seed, for the order of blocks, warps and lanes.
// STERNWAY_SHIM_DROP_BARRIERS names a source file whose barriers do nothing, to show that the tests notice.
#include <cstddef>
#include <cstdint>
#include <functional>

namespace cuda_shim {

inline constexpr int kSharedLimit = 64 << 10;

struct Position {
  unsigned block;
  unsigned thread;
  unsigned threads;
};

/// Of the fiber that is running.
extern Position position;

/// False if threads waited for each other in vain, or wrote outside their shared memory.
bool run_grid(unsigned blocks, unsigned threads, std::size_t shared_bytes,
              const std::function<void()>& kernel);

/// Poisoned at the start of each block.
void* shared_memory();

/// Waits for `threads` threads, or with 0 for all that have not returned. Returns whether any of them voted.
int block_barrier(const char* file, unsigned threads, bool vote = false);

/// Waits for all 32 lanes, and returns the value of lane `source`.
std::uint64_t shuffle(std::uint64_t value, unsigned source);

/// The 16 bytes arrive only in `finish_copies`.
void start_copy(void* shared, const void* global);
void finish_copies();

}  // namespace cuda_shim

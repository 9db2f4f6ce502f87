#pragma once

// Writing a large result past the cache. That saves reading it first, but takes whole, aligned cache lines,
// and pays only if the lines go out a few at a time, between arithmetic and loads.
#include "cpu/simd/memory.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Copies one cache line to an aligned `target` without reading that first or keeping it in the cache.
STERNWAY_INLINE void stream_line(char* target, const char* source) {
#if defined(__AVX512F__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(target), load_bits<__m512i>(source));
#elif defined(__AVX2__)
  STERNWAY_UNROLL
  for (int i = 0; i < kCacheLineBytes; i += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(target + i), load_bits<__m256i>(source + i));
  }
#elif defined(__SSE2__)
  STERNWAY_UNROLL
  for (int i = 0; i < kCacheLineBytes; i += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + i), load_bits<__m128i>(source + i));
  }
#else
  std::memcpy(target, source, kCacheLineBytes);
#endif
}

/// Orders streamed lines before later stores, so that another thread sees them.
STERNWAY_INLINE void finish_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

STERNWAY_INLINE int64_t bytes_to_next_line(const void* address) {
  return static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(address) % kCacheLineBytes);
}

/// Whether rows of `count` elements, `stride` apart, are whole cache lines.
template <class T>
STERNWAY_INLINE bool fills_lines(const T* first, int64_t count, int64_t stride) {
  return bytes_to_next_line(first) == 0 && (count | stride) * int64_t{sizeof(T)} % kCacheLineBytes == 0;
}

/// Whether such rows are long enough for their ends not to matter.
template <class T>
STERNWAY_INLINE bool suits_streaming(const T* first, int64_t count, int64_t stride) {
  return count * int64_t{sizeof(T)} >= (fills_lines(first, count, stride) ? 512 : 2048);
}

/// Asks for the line in which a row ends, `end` elements from `base`, unless the row fills it.
template <class T>
STERNWAY_INLINE void prefetch_shared_line(const T* base, int64_t end) {
  if ((bytes_to_next_line(base) - end * int64_t{sizeof(T)}) % kCacheLineBytes != 0) prefetch(base, end);
}

/// Streams a row of at least a cache line, whose elements from `at` on are the `Stored<T>` of `source(at)`.
/// The parts of lines at its ends are written at once, through the cache.
template <class T, class Source>
class RowStream {
 public:
  /// A null `target` is a row with nothing to write.
  STERNWAY_INLINE RowStream(T* target, int64_t count, const Source& source)
      : target_(target), source_(source) {
    if (target == nullptr) return;
    done_ = bytes_to_next_line(target) / kSize;
    end_ = count - (count - done_) % kLineElements;
    if (done_ > 0) write_part(0, 0, done_);
    if (end_ < count) write_part(count - kLineElements, end_, count);
  }

  /// Writes at least the elements before `element`.
  STERNWAY_INLINE void write_up_to(int64_t element) {
    for (const int64_t end = min(element, end_); done_ < end;) write_lines<1>();
  }

  /// `write_up_to(at + Count)`, in fewer steps, for a caller that has had those before `at` written.
  template <int Count>
  STERNWAY_INLINE void keep_ahead(int64_t at) {
    if (Count % kLineElements == 0 && done_ + Count <= end_) [[likely]] {
      write_lines<Count / kLineElements>();
    } else {
      write_up_to(at + Count);
    }
  }

  /// Writes as much as it can `N` vectors at a time, for a source that is quicker so: `fill(at, vectors)`.
  template <int N, class Fill>
  STERNWAY_INLINE void write_spans(const Fill& fill) {
    static_assert(sizeof(Stored<T>[N]) % kCacheLineBytes == 0);
    for (; done_ + N * kLanesFor<T> <= end_; done_ += N * kLanesFor<T>) {
      Stored<T> span[N];
      fill(done_, span);
      STERNWAY_UNROLL
      for (unsigned i = 0; i < sizeof(span); i += kCacheLineBytes)
        stream_line(reinterpret_cast<char*>(target_ + done_) + i, reinterpret_cast<const char*>(span) + i);
    }
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int kLineElements = kCacheLineBytes / kSize;
  using Line = Stored<T>[kLineElements / kLanesFor<T>];

  template <int Lines>
  STERNWAY_INLINE void write_lines() {
    STERNWAY_UNROLL
    for (int i = 0; i < Lines; ++i, done_ += kLineElements) {
      Line line;
      make_line(done_, line);
      stream_line(reinterpret_cast<char*>(target_ + done_), reinterpret_cast<const char*>(line));
    }
  }

  STERNWAY_INLINE void make_line(int64_t at, Line& line) const {
    STERNWAY_UNROLL
    for (int i = 0; i < kLineElements / kLanesFor<T>; ++i) line[i] = source_(at + i * kLanesFor<T>);
  }

  STERNWAY_INLINE void write_part(int64_t at, int64_t first, int64_t end) const {
    Line line;
    make_line(at, line);
    copy_few_bytes<kCacheLineBytes / 2, kSize>(reinterpret_cast<char*>(target_ + first),
                                               reinterpret_cast<const char*>(line) + (first - at) * kSize,
                                               (end - first) * kSize);
  }

  T* target_;
  Source source_;
  int64_t done_ = 0;
  int64_t end_ = 0;
};

/// Streams a contiguous result that is made in blocks, whose rows are too short to stream by themselves. A
/// block is written to one half of a buffer in the cache, and goes out from there while the next is being
/// made.
class StagedStream {
 public:
  /// The buffer's size for blocks of up to `block_bytes`, each of which may spill by less than a line.
  static constexpr int64_t buffer_bytes(int64_t block_bytes) {
    return 2 * (block_bytes / kCacheLineBytes + 3) * kCacheLineBytes;
  }

  /// `buffer` starts on a cache line. Each byte has the same place in a line there as in `target`.
  STERNWAY_INLINE StagedStream(void* target, char* buffer, int64_t size)
      : target_(static_cast<char*>(target)),
        filling_(buffer),
        draining_(buffer + size / 2),
        filled_((kCacheLineBytes - bytes_to_next_line(target)) % kCacheLineBytes),
        foreign_(filled_) {
    std::memset(filling_, 0, kCacheLineBytes);
  }

  /// Where to write the next `count` elements. The block before them starts to go out.
  template <class T>
  STERNWAY_INLINE T* next_block(int64_t count) {
    drain(end_);
    char* const full = filling_;
    filling_ = draining_;
    draining_ = full;
    done_ = due_ = 0;
    end_ = filled_ / kCacheLineBytes * kCacheLineBytes;
    if (foreign_ > 0 && end_ > 0) {
      done_ = kCacheLineBytes;
      write_through_cache(draining_, kCacheLineBytes);
    }
    if (filled_ > end_) std::memcpy(filling_, draining_ + end_, kCacheLineBytes);
    char* const block = filling_ + filled_ - end_;
    filled_ += count * int64_t{sizeof(T)} - end_;
    return reinterpret_cast<T*>(block);
  }

  /// Writes out that much more of the block before, in whole lines.
  STERNWAY_INLINE void drain(int64_t bytes) {
    due_ = min(due_ + bytes, end_);
    for (; done_ < due_; done_ += kCacheLineBytes) {
      stream_line(target_, draining_ + done_);
      target_ += kCacheLineBytes;
    }
  }

  STERNWAY_INLINE void finish() {
    next_block<char>(0);
    drain(end_);
    write_through_cache(filling_, filled_);
    finish_streaming();
  }

 private:
  /// For the result's first and last lines, which it shares with its neighbours.
  STERNWAY_INLINE void write_through_cache(const char* line, int64_t end) {
    copy_few_bytes<kCacheLineBytes / 2, 1>(target_, line + foreign_, end - foreign_);
    target_ += end - foreign_;
    foreign_ = 0;
  }

  char* target_;
  char* filling_;
  char* draining_;
  /// Bytes in use in `filling_`.
  int64_t filled_;
  /// Bytes of `draining_` that have gone out, that `drain` has asked for, and that are in whole lines.
  int64_t done_ = 0;
  int64_t due_ = 0;
  int64_t end_ = 0;
  /// The bytes of the first line that lie before the result, until that line is written.
  int64_t foreign_;
};

/// Stands for a `RowStream` where no row waits to be written.
struct NoStream {
  template <int Count>
  STERNWAY_INLINE void keep_ahead(int64_t /*at*/) {}
  STERNWAY_INLINE void write_up_to(int64_t /*element*/) {}
};

}  // namespace sternway::cpu::STERNWAY_ISA

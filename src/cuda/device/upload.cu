#include "cuda/device/upload.h"

#include <cstring>

#include "cuda/device/launch.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 64;

template <int Bytes>
struct alignas(16) Parcel {
  unsigned char bytes[Bytes];
};

template <int Bytes>
__global__ void unpack(unsigned char* target, int bytes,
                       const __grid_constant__ GridParameter<Parcel<Bytes>> parcel) {
  const auto first = static_cast<int>(block_index() * kThreads + thread_index()) * 16;
  if (first + 16 <= bytes) {
    *reinterpret_cast<Parcel<16>*>(target + first) =
        *reinterpret_cast<const Parcel<16>*>(parcel.bytes + first);
  } else {
    for (int i = first; i < bytes; ++i) target[i] = parcel.bytes[i];
  }
}

/// Sends as much as one parcel holds, and returns how much that was.
template <int Bytes>
std::size_t send(const Context& context, unsigned char* target, const unsigned char* source,
                 std::size_t left) {
  const std::size_t bytes = smaller<std::size_t>(left, Bytes);
  Parcel<Bytes> parcel{};
  std::memcpy(parcel.bytes, source, bytes);
  launch(context, "the upload kernel", unpack<Bytes>,
         {ceil_div(static_cast<int64_t>(bytes), 16 * kThreads), kThreads}, target, static_cast<int>(bytes),
         parcel);
  return bytes;
}

}  // namespace

void upload(const Context& context, void* target, const void* source, std::size_t bytes) {
  // A launch costs more the larger its arguments are; CUDA allows 32,764 bytes.
  constexpr int kSmall = 1024;
  constexpr int kMedium = 8 << 10;
  constexpr int kLarge = 31 << 10;
  for (std::size_t sent = 0; sent < bytes;) {
    const std::size_t left = bytes - sent;
    const auto sender = left <= kSmall ? send<kSmall> : left <= kMedium ? send<kMedium> : send<kLarge>;
    sent += sender(context, static_cast<unsigned char*>(target) + sent,
                   static_cast<const unsigned char*>(source) + sent, left);
  }
}

}  // namespace sternway::cuda

#pragma once

#include <cuda_bf16.h>

#include <type_traits>

#include "lib/engine/backend/cuda/kernels/prepare.h"
#include "lib/engine/math/scalar.h"

// How kernels reach memory: 16 bytes at a time, in a type that is fixed when they are compiled.
namespace trainctl::cuda {

struct Bfloat16 {
  uint16_t bits;
};

/// Elements in 16 bytes.
template <class T>
constexpr int kLanes = 16 / sizeof(T);

/// Calls `make` with a float or a Bfloat16, as the activations are.
template <class Make>
Kernel for_type(DType type, Make make) {
  return type == DType::bf16 ? make(Bfloat16{}) : make(float{});
}

/// Consecutive elements of float, Bfloat16 or uint8_t, as they lie in memory. They are unpacked only where
/// they are used, so that a thread need not wait for one load before it starts the next.
template <class T, int N = kLanes<T>>
struct Pack {
  static constexpr int kBits = 8 * sizeof(T);
  static constexpr int kPerWord = 32 / kBits;
  static constexpr uint32_t kMask = ~uint32_t{0} >> (32 - kBits);

  __device__ uint32_t bits(int lane) const {
    return words[lane / kPerWord] >> (lane % kPerWord * kBits) & kMask;
  }
  __device__ void set_bits(int lane, uint32_t value) {
    const int shift = lane % kPerWord * kBits;
    words[lane / kPerWord] = (words[lane / kPerWord] & ~(kMask << shift)) | value << shift;
  }
  __device__ float operator[](int lane) const {
    const uint32_t word = words[lane / kPerWord];
    return __uint_as_float(kPerWord == 1 ? word : lane % 2 == 0 ? word << 16 : word & 0xffff0000);
  }
  __device__ void set(int lane, float value) requires std::is_same_v<T, float> {
    words[lane] = __float_as_uint(value);
  }

  uint32_t words[N / kPerWord] = {};
};

/// `count` elements in a row. A pack that is aligned moves in one instruction for each 16 bytes, and any
/// other, such as one of a narrow slice of a concatenation, element by element.
template <class T>
struct Strip {
  using Raw =
      std::conditional_t<sizeof(T) == 4, uint32_t, std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>;

  T* data = nullptr;
  int count = 0;

  /// Lanes past the end hold anything, but those of an empty strip are zero.
  template <int N = kLanes<T>>
  __device__ Pack<T, N> load(int first) const {
    Pack<T, N> pack;
#pragma unroll
    for (int lane = 0; lane < N; lane += Chunk<N>::kElements) {
      if (first + lane >= count) continue;
      const auto* from = reinterpret_cast<const Raw*>(data) + first + lane;
      if (Chunk<N>::is_aligned(from)) {
        const Chunk<N> chunk = *reinterpret_cast<const Chunk<N>*>(from);
#pragma unroll
        for (int word = 0; word < Chunk<N>::kWords; ++word)
          pack.words[lane / pack.kPerWord + word] = chunk.words[word];
        continue;
      }
#pragma unroll
      for (int i = 0; i < Chunk<N>::kElements; ++i) {
        if (first + lane + i < count) pack.set_bits(lane + i, from[i]);
      }
    }
    return pack;
  }

  /// Leaves out the lanes past the end.
  template <int N>
  __device__ void store(int first, const Pack<T, N>& pack) const {
#pragma unroll
    for (int lane = 0; lane < N; lane += Chunk<N>::kElements) {
      auto* to = reinterpret_cast<Raw*>(data) + first + lane;
      if (first + lane + Chunk<N>::kElements <= count && Chunk<N>::is_aligned(to)) {
        Chunk<N> chunk;
#pragma unroll
        for (int word = 0; word < Chunk<N>::kWords; ++word)
          chunk.words[word] = pack.words[lane / pack.kPerWord + word];
        *reinterpret_cast<Chunk<N>*>(to) = chunk;
        continue;
      }
#pragma unroll
      for (int i = 0; i < Chunk<N>::kElements; ++i) {
        if (first + lane + i < count) to[i] = static_cast<Raw>(pack.bits(lane + i));
      }
    }
  }

  __device__ float at(int index) const {
    return __uint_as_float(uint32_t{reinterpret_cast<const Raw*>(data)[index]} << (32 - 8 * sizeof(T)));
  }

 private:
  /// What one instruction moves of a pack of N.
  template <int N, int Bytes = (N < kLanes<T> ? N * sizeof(T) : 16)>
  struct alignas(Bytes) Chunk {
    static constexpr int kWords = Bytes / 4;
    static constexpr int kElements = Bytes / sizeof(T);
    __device__ static bool is_aligned(const void* address) {
      return reinterpret_cast<uintptr_t>(address) % Bytes == 0;
    }

    uint32_t words[kWords];
  };
};

/// A channels-last tensor as a row for each pixel. An empty one has empty rows.
template <class T>
struct Matrix {
  Matrix(const View& view, const Memory& memory)
      : data(memory.at<T>(view)), channels(view ? view.shape.c : 0), stride(view.stride) {}

  __device__ explicit operator bool() const { return channels > 0; }
  __device__ Strip<T> operator[](uint32_t row) const { return {data + uint64_t{row} * stride, channels}; }

  T* data;
  int channels;
  uint32_t stride;
};

/// `count` floats from `first` on, or none where there is no buffer.
__device__ inline Strip<float> strip_of(float* buffer, int64_t first, int count) {
  return buffer == nullptr ? Strip<float>{} : Strip<float>{buffer + first, count};
}

template <int N, class Visit>
__device__ void for_lanes(Visit visit) {
#pragma unroll
  for (int lane = 0; lane < N; ++lane) visit(lane);
}

/// The pack of value(lane).
template <class T, int N = kLanes<T>, class Value>
__device__ Pack<T, N> pack_of(Value value) {
  Pack<T, N> pack;
  if constexpr (std::is_same_v<T, float>) {
    for_lanes<N>([&](int lane) { pack.set(lane, value(lane)); });
  } else {
    for_lanes<N / 2>([&](int word) {
      const float first = value(2 * word);
      const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, value(2 * word + 1));
      pack.words[word] = pair.x | uint32_t{pair.y} << 16;
    });
  }
  return pack;
}

static_assert(kActivations.size() == 5, "pack_of must name every activation");

/// The pack of value(lane, activation). Each call has a constant, so the choice is made once for the pack.
template <class T, int N = kLanes<T>, class Value>
__device__ Pack<T, N> pack_of(Activation activation, Value value) {
  const auto under = [&](Activation known) {
    return pack_of<T, N>([&](int lane) { return value(lane, known); });
  };
  if (activation == Activation::relu) return under(Activation::relu);
  if (activation == Activation::identity) return under(Activation::identity);
  if (activation == Activation::silu) return under(Activation::silu);
  return activation == Activation::gelu ? under(Activation::gelu) : under(Activation::hardswish);
}

/// The indices that one thread visits.
struct Stride {
  uint32_t first, end, step;
};

/// Calls use(index, load(index)) for each, with `Depth` loads under way at once. That many bytes in flight
/// are what hides the memory's latency, and a compiler may not move a load ahead of a store by itself.
template <int Depth, class Load, class Use>
__device__ void stream_over(const Stride& indices, Load load, Use use) {
  for (uint32_t first = indices.first; first < indices.end; first += Depth * indices.step) {
    decltype(load(first)) loaded[Depth];
    for_lanes<Depth>([&](int i) {
      if (first + i * indices.step < indices.end) loaded[i] = load(first + i * indices.step);
    });
    for_lanes<Depth>([&](int i) {
      if (first + i * indices.step < indices.end) use(first + i * indices.step, loaded[i]);
    });
  }
}

/// What a thread loads for one index.
template <class T, int Count, int N = kLanes<T>>
struct Packs {
  __device__ const Pack<T, N>& operator[](int index) const { return packs[index]; }

  Pack<T, N> packs[Count];
};

/// Divides numbers below 2^31 by a multiplication and a shift. A GPU has no instruction that divides.
class Divisor {
 public:
  explicit Divisor(int64_t divisor) : value(static_cast<uint32_t>(divisor)) {
    while ((uint64_t{1} << shift_) < value) ++shift_;
    factor_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1);
  }

  __device__ uint32_t quotient(uint32_t number) const {
    return (static_cast<uint32_t>(uint64_t{number} * factor_ >> 32) + number) >> shift_;
  }

  /// Returns the remainder, and leaves the quotient in `number`.
  __device__ uint32_t peel(uint32_t& number) const {
    const uint32_t whole = number;
    number = quotient(whole);
    return whole - number * value;
  }

  uint32_t value;

 private:
  uint32_t factor_ = 0;
  int shift_ = 0;
};

}  // namespace trainctl::cuda

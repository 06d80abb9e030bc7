#include "lib/engine/backend/cuda/kernels/blocks.h"
#include "lib/engine/math/narrow.h"

// Element by element over flat buffers.
namespace trainctl::cuda {
namespace {

using Eight = Pack<float, kThreadElements>;
using Halves = Pack<uint16_t, kThreadElements>;
using Bytes8 = Pack<uint8_t, kThreadElements>;

// A warp takes one block of int8, and each of its threads two words of that.
constexpr int kInt8Block = block_elements(NarrowType::int8);
constexpr int kInt8Words = block_words(NarrowType::int8);
static_assert(kInt8Block == kWarpThreads * kThreadElements);

Strip<float> strip(const View& view, const Memory& memory) {
  return {memory.at(view), view ? view.shape.c : 0};
}

/// Calls visit(this thread's first element). All threads of a block call it alike, even past the end.
template <class Visit>
__device__ void for_eights(int count, Visit visit) {
  for (uint32_t run = blockIdx.x; run * kRunElements < static_cast<uint32_t>(count); run += gridDim.x)
    visit(static_cast<int>(run * kRunElements + threadIdx.x * kThreadElements));
}

struct Narrow {
  Strip<float> values, residuals;
  const uint64_t* key;
  uint32_t* codes;
  NarrowType type;
  int64_t first_index;

  __device__ Eight as_halves(int first, const Eight& e) const {
    Halves halves;
    for_lanes<kThreadElements>([&](int i) { halves.set_bits(i, math::to_half(type, e[i])); });
    Strip<uint16_t>{reinterpret_cast<uint16_t*>(codes), values.count}.store(first, halves);
    return pack_of<float, kThreadElements>(
        [&](int i) { return e[i] - math::from_half(type, static_cast<uint16_t>(halves.bits(i))); });
  }

  __device__ Eight as_int8(int first, const Eight& e) const {
    uint32_t largest = 0;
    for_lanes<kThreadElements>([&](int i) {
      if (math::magnitude_key(e[i]) > largest) largest = math::magnitude_key(e[i]);
    });
    for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
      const uint32_t other = __shfl_xor_sync(kWholeWarp, largest, distance);
      if (other > largest) largest = other;
    }
    if (first - warp_lane() * kThreadElements >= values.count) return e;
    const float scale = math::int8_scale(largest);
    const Random random(*key);
    Bytes8 bytes;
    const Eight left = pack_of<float, kThreadElements>([&](int i) {
      const int8_t code = math::to_int8(e[i], scale, random.uniform_at(first_index + first + i));
      bytes.set_bits(i, static_cast<uint8_t>(code));
      return e[i] - static_cast<float>(code) * scale;
    });
    uint32_t* block = codes + first / kInt8Block * kInt8Words;
    if (warp_lane() == 0) block[0] = __float_as_uint(scale);
    for_lanes<2>([&](int word) { block[1 + 2 * warp_lane() + word] = bytes.words[word]; });
    return left;
  }

  __device__ void operator()() const {
    for_eights(values.count, [&](int first) {
      const Eight given = values.load<kThreadElements>(first);
      const Eight left = residuals.load<kThreadElements>(first);
      const Eight e = pack_of<float, kThreadElements>(
          [&](int i) { return first + i < values.count ? left[i] + given[i] : 0; });
      residuals.store(first, type == NarrowType::int8 ? as_int8(first, e) : as_halves(first, e));
    });
  }
};

struct Widen {
  Matrix<uint32_t> codes;
  int rows;
  Strip<float> values;
  NarrowType type;

  __device__ Eight widened(uint32_t* row, int first) const {
    if (type != NarrowType::int8) {
      const Halves halves =
          Strip<uint16_t>{reinterpret_cast<uint16_t*>(row), values.count}.load<kThreadElements>(first);
      return pack_of<float, kThreadElements>(
          [&](int i) { return math::from_half(type, static_cast<uint16_t>(halves.bits(i))); });
    }
    const uint32_t* block = row + first / kInt8Block * kInt8Words;
    Bytes8 bytes;
    for_lanes<2>([&](int word) { bytes.words[word] = block[1 + 2 * warp_lane() + word]; });
    const float scale = __uint_as_float(block[0]);
    return pack_of<float, kThreadElements>(
        [&](int i) { return static_cast<float>(static_cast<int8_t>(bytes.bits(i))) * scale; });
  }

  __device__ void operator()() const {
    for_eights(values.count, [&](int first) {
      if (first >= values.count) return;
      Eight sum;
      for (int row = 0; row < rows; ++row) {
        const Eight more = widened(codes[row].data, first);
        sum = pack_of<float, kThreadElements>([&](int i) { return sum[i] + more[i]; });
      }
      values.store(first, sum);
    });
  }
};

struct SumSquares {
  Strip<float> x, velocity, residuals;
  float momentum;
  float *of_blocks, *sum;
  unsigned* counter;

  __device__ void operator()() const {
    float own = 0;
    for_eights(x.count, [&](int first) {
      const Packs<float, 3, kThreadElements> in{x.load<kThreadElements>(first),
                                                velocity.load<kThreadElements>(first),
                                                residuals.load<kThreadElements>(first)};
      for_lanes<kThreadElements>([&](int i) {
        const float e = in[0][i] + momentum * in[1][i] + in[2][i];
        if (first + i < x.count) own += e * e;
      });
    });
    const float of_block = block_scan(own).total;
    if (threadIdx.x == 0) of_blocks[blockIdx.x] = of_block;
    if (!is_last_block(counter)) return;
    own = 0;
    for_each_of({threadIdx.x, gridDim.x, kBlockThreads},
                [&](uint32_t block) { own += __ldcg(of_blocks + block); });
    const float total = block_scan(own).total;
    if (threadIdx.x == 0) *sum = total;
  }
};

struct Subtract {
  Strip<float> x, subtrahend, y;

  __device__ void operator()() const {
    for_eights(x.count, [&](int first) {
      const Packs<float, 2, kThreadElements> in{x.load<kThreadElements>(first),
                                                subtrahend.load<kThreadElements>(first)};
      y.store(first, pack_of<float, kThreadElements>([&](int i) { return in[0][i] - in[1][i]; }));
    });
  }
};

struct MoveAverage {
  Strip<float> x, average;
  float share;

  __device__ void operator()() const {
    for_eights(average.count, [&](int first) {
      const Packs<float, 2, kThreadElements> in{average.load<kThreadElements>(first),
                                                x.load<kThreadElements>(first)};
      average.store(first, pack_of<float, kThreadElements>(
                               [&](int i) { return math::moved_average(in[0][i], in[1][i], share); }));
    });
  }
};

int runs_in(const View& vector) { return ceil_div(vector.shape.c, kRunElements); }

}  // namespace

Kernel prepare_kernel(Stream& stream, const op::Narrow& op, const Memory& m) {
  return over_blocks(stream, runs_in(op.values),
                     Narrow{strip(op.values, m), strip(op.residuals, m), m.at<uint64_t>(op.key),
                            m.at<uint32_t>(op.codes), op.type, op.first_index});
}

Kernel prepare_kernel(Stream& stream, const op::Widen& op, const Memory& m) {
  return over_blocks(stream, runs_in(op.values),
                     Widen{{op.codes, m}, op.codes.shape.n, strip(op.values, m), op.type});
}

Kernel prepare_kernel(Stream& stream, const op::SumSquares& op, const Memory& m) {
  return over_blocks(
      stream, runs_in(op.x),
      SumSquares{strip(op.x, m), strip(op.velocity, m), strip(op.residuals, m), op.momentum,
                 stream.keep(std::vector<float>(runs_in(op.x))), m.at(op.sum), stream.counters()});
}

Kernel prepare_kernel(Stream& stream, const op::Subtract& op, const Memory& m) {
  return over_blocks(stream, runs_in(op.x),
                     Subtract{strip(op.x, m), strip(op.subtrahend, m), strip(op.y, m)});
}

Kernel prepare_kernel(Stream& stream, const op::MoveAverage& op, const Memory& m) {
  return over_blocks(stream, runs_in(op.average),
                     MoveAverage{strip(op.x, m), strip(op.average, m), op.share});
}

}  // namespace trainctl::cuda

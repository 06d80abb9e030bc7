#include <map>
#include <utility>

#include "lib/engine/backend/cuda/kernels/blocks.h"
#include "lib/engine/backend/cuda/matrix_products.h"

// Muon. Each of our launches serves all filters of a bucket, and each call of cuBLAS all those of one shape.
namespace trainctl::cuda {
namespace {

struct Filter : op::Updated {
  int first_run = 0, runs = 0;
  int64_t to_direction = 0;  ///< From an element of the weights to the same of the direction.
};

struct Squares {
  double direction, weights;
};

/// In `direction` filters of one shape lie together, and `squares` has an entry for each run.
struct MuonBuffers {
  float *weights, *gradients, *momentum, *direction;
  Squares* squares;
  const StepControl* control;
  int32_t* first_bad_step;
  UpdateRule rule;

  /// The same bits on every thread.
  __device__ Squares total(const Filter& filter) const {
    Squares sum{};
    for (int run = warp_lane(); run < filter.runs; run += kWarpThreads) {
      sum.direction += squares[filter.first_run + run].direction;
      sum.weights += squares[filter.first_run + run].weights;
    }
    return {warp_sum(sum.direction), warp_sum(sum.weights)};
  }
};

/// Calls visit(first element, elements left) for this thread's packs of a run.
template <class Visit>
__device__ void for_filter_packs(const Filter& filter, const Run& run, Visit visit) {
  for (int i = static_cast<int>(threadIdx.x) * 4; i < run.count; i += kBlockThreads * 4)
    visit(filter.offset + run.first + i, run.count - i);
}

struct MuonDirection {
  Runs<Filter> runs;
  MuonBuffers b;

  __device__ void operator()() const {
    const UpdateRule rule = math::with_norm_clipped(b.rule, *b.control);
    runs.for_each([&](const Filter& filter, const Run& run, uint32_t index) {
      Squares sum{};
      for_filter_packs(filter, run, [&](int64_t at, int count) {
        const Pack<float> gradient = strip_of(b.gradients, at, count).load(0);
        const Pack<float> w = strip_of(b.weights, at, count).load(0);
        Pack<float> m = strip_of(b.momentum, at, count).load(0);
        Pack<float> x;
        for_lanes<4>([&](int i) {
          if (i >= count) return;
          if (gradient[i] * 0.0F != 0.0F && *b.first_bad_step == 0) *b.first_bad_step = b.control->step;
          float moved = m[i];
          x.set(i, math::nesterov_direction(rule.momentum, math::clipped_mean(rule, gradient[i]), moved));
          m.set(i, moved);
          sum.direction += double{x[i]} * x[i];
          sum.weights += double{w[i]} * w[i];
        });
        strip_of(b.momentum, at, count).store(0, m);
        strip_of(b.direction, at + filter.to_direction, count).store(0, x);
      });
      sum = {block_scan(sum.direction).total, block_scan(sum.weights).total};
      if (threadIdx.x == 0) b.squares[index] = sum;
    });
  }
};

struct MuonScale {
  Runs<Filter> runs;
  MuonBuffers b;

  __device__ void operator()() const {
    runs.for_each([&](const Filter& filter, const Run& run, uint32_t) {
      const float scale = math::muon_direction_scale(b.total(filter).direction, b.rule);
      for_filter_packs(filter, run, [&](int64_t at, int count) {
        const Strip<float> strip = strip_of(b.direction, at + filter.to_direction, count);
        const Pack<float> x = strip.load(0);
        strip.store(0, pack_of<float>([&](int i) { return scale * x[i]; }));
      });
    });
  }
};

struct MuonStep {
  Runs<Filter> runs;
  MuonBuffers b;

  __device__ void operator()() const {
    runs.for_each([&](const Filter& filter, const Run& run, uint32_t) {
      const float scale = math::muon_weight_scale(b.total(filter).weights, filter.rows);
      const float rate = filter.group.own(*b.control).rate;
      for_filter_packs(filter, run, [&](int64_t at, int count) {
        const Strip<float> strip = strip_of(b.weights, at, count);
        const Pack<float> w = strip.load(0);
        const Pack<float> x = strip_of(b.direction, at + filter.to_direction, count).load(0);
        strip.store(0, pack_of<float>([&](int i) { return scale * w[i] - rate * x[i]; }));
      });
    });
  }
};

/// Starts each a I + b G + c G G with its first two terms, to which cuBLAS adds the third.
struct MuonLowTerms {
  float *grams, *scaled_identities, *mixes;
  uint32_t packs;

  __device__ void operator()() const {
    for_each_of(thread_stride(packs), [&](uint32_t index) {
      const int64_t at = int64_t{index} * 4;
      const Pack<float> gram = strip_of(grams, at, 4).load(0);
      const Pack<float> identity = strip_of(scaled_identities, at, 4).load(0);
      strip_of(mixes, at, 4).store(0, pack_of<float>([&](int i) { return identity[i] + kMuonB * gram[i]; }));
    });
  }
};

/// The filters of one shape, and the places of the first one's direction and Gram matrix.
struct Alike {
  int rows, columns, count;
  int64_t direction, square;

  /// The result is the same for the transpose, so the Gram matrix is of the shorter side.
  int side() const { return std::min(rows, columns); }
  static int64_t room(int height, int width) { return round_up<int64_t>(int64_t{height} * width, 4); }
  Matrices filters(float* buffer, bool transposed = false) const {
    return {buffer + direction, columns, room(rows, columns), transposed};
  }
  Matrices squares(float* buffer) const { return {buffer + square, side(), room(side(), side())}; }
};

struct MuonLayout {
  explicit MuonLayout(const op::Muon& op) {
    std::map<std::pair<int, int>, std::vector<op::Updated>> by_shape;
    for (const op::Updated& slice : op.slices)
      by_shape[{slice.rows, static_cast<int>(slice.count / slice.rows)}].push_back(slice);
    int runs = 0;
    for (const auto& [shape, slices] : by_shape) {
      shapes.push_back({shape.first, shape.second, static_cast<int>(slices.size()), directions,
                        std::ssize(scaled_identities)});
      const int side = shapes.back().side();
      for (const op::Updated& slice : slices) {
        filters.push_back({slice, runs, static_cast<int>(ceil_div<int64_t>(slice.count, kRunElements)),
                           directions - slice.offset});
        runs += filters.back().runs;
        directions += Alike::room(shape.first, shape.second);
        const size_t square = scaled_identities.size();
        scaled_identities.resize(square + Alike::room(side, side));
        for (size_t i = 0; i < static_cast<size_t>(side); ++i)
          scaled_identities[square + i * (side + 1)] = kMuonA;
      }
    }
  }

  std::vector<Filter> filters;
  std::vector<Alike> shapes;
  int64_t directions = 0;
  std::vector<float> scaled_identities;
};

}  // namespace

Kernel prepare_muon(Stream& stream, const op::Muon& op, const Memory& m, const MatrixProducts& products) {
  const MuonLayout layout(op);
  const auto room = [&](int64_t floats) { return stream.keep(std::vector<float>(floats)); };
  const Runs<Filter> runs(stream, layout.filters, kRunElements);
  MuonBuffers b{m.at(op.weights),
                m.at(op.gradients),
                m.at(op.first_moment),
                room(layout.directions),
                stream.keep(std::vector<Squares>(runs.count)),
                m.at<StepControl>(op.control),
                m.at<int32_t>(op.first_bad_step),
                op.rule};
  float* next_direction = room(layout.directions);
  const int64_t squares = std::ssize(layout.scaled_identities);
  const MuonLowTerms low{room(squares), stream.keep(layout.scaled_identities), room(squares),
                         counted_pieces(squares / 4)};
  std::vector launches{over_blocks(stream, runs.count, MuonDirection{runs, b}),
                       over_blocks(stream, runs.count, MuonScale{runs, b})};
  for (int iteration = 0; iteration < kMuonIterations; ++iteration) {
    for (const Alike& s : layout.shapes) {
      const bool is_tall = s.rows > s.columns;
      launches.push_back(
          products.prepare({s.filters(b.direction, is_tall), s.filters(b.direction, !is_tall),
                            s.squares(low.grams), s.side(), s.side(), std::max(s.rows, s.columns), s.count}));
    }
    launches.push_back(over_threads(stream, low.packs, low));
    for (const Alike& s : layout.shapes) {
      const Matrices gram = s.squares(low.grams), mix = s.squares(low.mixes), x = s.filters(b.direction);
      const bool is_tall = s.rows > s.columns;
      launches.push_back(
          products.prepare({gram, gram, mix, s.side(), s.side(), s.side(), s.count, kMuonC, 1}));
      launches.push_back(products.prepare({is_tall ? x : mix, is_tall ? mix : x, s.filters(next_direction),
                                           s.rows, s.columns, s.side(), s.count}));
    }
    std::swap(b.direction, next_direction);
  }
  launches.push_back(over_blocks(stream, runs.count, MuonStep{runs, b}));
  return in_sequence(std::move(launches));
}

}  // namespace trainctl::cuda

#include "lib/engine/backend/cuda/kernels/blocks.h"

namespace trainctl::cuda {
namespace {

struct Score {
  float loss;
  int ahead;  // Classes that beat the label. Negative for padding.
};

/// Softmax cross-entropy. A team of so many warps takes each example: one warp, or all of a block.
template <int Warps>
struct Loss {
  static constexpr int kTeamThreads = Warps * kWarpThreads;
  static constexpr int kBlockTeams = kBlockWarps / Warps;

  Matrix<float> logits, dlogits;
  const ExampleInfo* examples;
  uint32_t batch;
  float smoothing;
  int top_k;
  const float* class_weights;
  float mean_weight;
  ClassTally* tallies;
  Score* scores;
  Metrics* totals;
  unsigned* counter;

  __device__ static int member() { return static_cast<int>(threadIdx.x % kTeamThreads); }

  /// Joins the values of a team's threads in a fixed order, and gives each the result.
  template <class T, class Join>
  __device__ static T of_team(T value, Join join) {
    for (int distance = kWarpThreads / 2; distance > 0; distance /= 2)
      value = join(value, __shfl_xor_sync(kWholeWarp, value, distance));
    if constexpr (Warps > 1) {
      __shared__ T of_warps[Warps];
      __syncthreads();  // The call before may still be reading.
      if (warp_lane() == 0) of_warps[block_warp()] = value;
      __syncthreads();
      value = of_warps[0];
      for (int warp = 1; warp < Warps; ++warp) value = join(value, of_warps[warp]);
    }
    return value;
  }

  template <class T>
  __device__ static T team_sum(T value) {
    return of_team(value, [](T a, T b) { return a + b; });
  }

  /// Calls visit(class, logit) for this thread's classes.
  template <class Visit>
  __device__ static void for_classes(const Strip<float>& row, Visit visit) {
    for (int c = member() * 4; c < row.count; c += kTeamThreads * 4) {
      const Pack<float> pack = row.load(c);
      for_lanes<4>([&](int i) {
        if (c + i < row.count) visit(c + i, pack[i]);
      });
    }
  }

  __device__ Score score(uint32_t n) const {
    const Strip<float> row = logits[n];
    const int label = examples[n].label;
    const float labelled = label < 0 ? 0 : row.at(label);
    const float of_partner = row.at(examples[n].partner_label);
    float largest = -INFINITY;
    int ahead = 0;
    for_classes(row, [&](int c, float logit) {
      largest = fmaxf(largest, logit);
      ahead += math::is_ahead(c, logit, label, labelled) ? 1 : 0;
    });
    largest = of_team(largest, [](float a, float b) { return fmaxf(a, b); });
    const math::LossTarget target(class_weights, mean_weight, row.count, smoothing, examples[n]);
    float exponentials = 0;
    float shifted_sum = 0;
    int likeliest = row.count - 1;
    for_classes(row, [&](int c, float logit) {
      exponentials += expf(logit - largest);
      shifted_sum += (logit - largest) * target.weight(c);
      if (logit == largest && c < likeliest) likeliest = c;
    });
    exponentials = team_sum(exponentials);
    for (int c = member() * 4; c < dlogits.channels; c += kTeamThreads * 4) {
      const Pack<float> pack = row.load(c);
      dlogits[n].store(c, pack_of<float>([&](int i) {
                         if (label < 0 || c + i >= row.count) return 0.0F;
                         const float wanted = target.spread * target.weight(c + i) +
                                              (c + i == label ? target.at_label : 0) +
                                              (c + i == target.partner ? target.at_partner : 0);
                         return expf(pack[i] - largest) * target.total / exponentials - wanted;
                       }));
    }
    float loss = target.total * logf(exponentials) - target.at_label * (labelled - largest) -
                 target.spread * team_sum(shifted_sum);
    if (target.at_partner != 0) loss -= target.at_partner * (of_partner - largest);
    ahead = team_sum(ahead);
    if (tallies != nullptr && label >= 0) tally(label, likeliest, ahead == 0);
    return {loss, label < 0 ? -1 : ahead};
  }

  /// Atomics that only count give the same result in any order.
  __device__ void tally(int label, int likeliest, bool is_right) const {
    likeliest = of_team(likeliest, [](int a, int b) { return a < b ? a : b; });
    if (member() != 0) return;
    atomicAdd(&tallies[label].examples, 1U);
    atomicAdd(&tallies[label].correct, is_right ? 1U : 0U);
    atomicAdd(&tallies[likeliest].predicted, 1U);
  }

  __device__ void operator()() const {
    for (uint32_t n = blockIdx.x * kBlockTeams + block_warp() / Warps; n < batch;
         n += gridDim.x * kBlockTeams) {
      const Score own = score(n);
      if (member() == 0) scores[n] = own;
    }
    if (!is_last_block(counter) || block_warp() > 0) return;
    Metrics sum;
    for (uint32_t n = threadIdx.x; n < batch; n += kWarpThreads) {
      const int ahead = __ldcg(&scores[n].ahead);
      if (ahead >= 0)
        sum += {__ldcg(&scores[n].loss), ahead == 0 ? 1.0 : 0.0, ahead < top_k ? 1.0 : 0.0, 1.0};
    }
    sum = {warp_sum(sum.loss), warp_sum(sum.correct), warp_sum(sum.correct_top_k), warp_sum(sum.examples)};
    if (threadIdx.x == 0) *totals += sum;
  }
};

template <int Warps>
Kernel prepare_loss(Stream& stream, const op::Loss& op, const Memory& m) {
  const auto batch = static_cast<uint32_t>(op.logits.shape.n);
  return over_blocks(stream, ceil_div<uint32_t>(batch, Loss<Warps>::kBlockTeams),
                     Loss<Warps>{{op.logits, m},
                                 {op.dlogits, m},
                                 m.at<ExampleInfo>(op.examples),
                                 batch,
                                 op.smoothing,
                                 op.top_k,
                                 op.class_weights.empty() ? nullptr : stream.keep(op.class_weights),
                                 op.mean_weight(),
                                 m.at<ClassTally>(op.tallies),
                                 stream.keep(std::vector<Score>(batch)),
                                 m.at<Metrics>(op.metrics),
                                 stream.counters()});
}

}  // namespace

Kernel prepare_kernel(Stream& stream, const op::Loss& op, const Memory& m) {
  // With a warp for each example, a batch of 128 is 16 blocks however many classes it has.
  const bool fills_a_block = op.logits.shape.c >= 4 * kBlockThreads;
  return fills_a_block ? prepare_loss<kBlockWarps>(stream, op, m) : prepare_loss<1>(stream, op, m);
}

}  // namespace trainctl::cuda

#include "lib/compress/low_rank_codec.h"

#include "lib/compress/codec_parts.h"
#include "lib/core/error.h"
#include "lib/core/random.h"

namespace trainctl {
namespace {

using Phase = op::LowRank::Phase;

class LowRankCodec final : public Codec {
 public:
  LowRankCodec(const CodecConfig& config, Memory& memory, const std::vector<Bucket>& buckets, Peers* peers)
      : memory_(memory) {
    Placement placement;
    for (const Bucket& bucket : buckets) {
      Lane& lane =
          lanes_.emplace_back(Lane{low_rank_op(config, bucket, placement), CodecTimers(memory.device())});
      for (const View& factor : {lane.op.left, lane.op.right}) {
        if (!factor) continue;
        Round& round = lane.rounds.emplace_back(Round{factor});
        if (peers != nullptr) round.route.emplace(*peers).sum(factor, factor, placement);
      }
    }
    placement.allocate(memory);
    Random random(config.seed, Purpose::factors);
    for (Lane& lane : lanes_) {
      prepare(lane);
      std::vector<float> factors(count_factors(lane));
      for (float& value : factors) value = random.uniform(-1, 1);
      memory.upload(lane.op.factors, bytes_of(factors));
    }
  }

  void start(int bucket, bool /*first_step*/) override {
    Lane& lane = lanes_[bucket];
    lane.round = 0;
    lane.timers.encode->start();
    lane.encode.launch();
    lane.rounds.front().readback->start();
    lane.timers.encode->stop();
  }

  Payload payload(int bucket) override {
    return {{}, lanes_[bucket].rounds[lanes_[bucket].round].readback->wait()};
  }

  bool accept(int bucket, const PayloadSum& sum) override {
    Lane& lane = lanes_[bucket];
    const Round& round = lane.rounds.at(lane.round++);
    if (sum.floats.size() != round.factor.extent())
      fail("a sum of {} bytes came for factors of {}", sum.floats.size(), round.factor.extent());
    const bool is_last = lane.round == lane.rounds.size();
    lane.timers.decode->start();
    memory_.upload(round.factor, sum.floats);
    round.after_sum.launch();
    if (!is_last) lane.rounds[lane.round].readback->start();
    lane.timers.decode->stop();
    return is_last;
  }

  void reduce(int bucket, bool /*first_step*/) override {
    const Lane& lane = lanes_[bucket];
    launch_timed(lane.encode, *lane.timers.encode);
    for (const Round& round : lane.rounds) {
      round.route->launch();
      launch_timed(round.after_sum, *lane.timers.decode);
    }
  }

  double take_seconds() override { return take_seconds_of(lanes_); }

  CodecState state() const override {
    CodecState state;
    for (const Lane& lane : lanes_) {
      save_feedback(memory_, lane.op, state);
      const std::vector<float> factors = memory_.download<float>(lane.op.factors);
      state.factors.insert(state.factors.end(), factors.begin(), factors.end());
    }
    return state;
  }

  void restore(const CodecState& state) override {
    std::span<const float> factors = state.factors;
    for (const Lane& lane : lanes_) {
      restore_feedback(memory_, lane.op, state);
      if (state.factors.empty()) continue;
      if (factors.size() < count_factors(lane))
        refuse("the saved factors of PowerSGD do not fit the model. Start again with --init-weights");
      memory_.upload(lane.op.factors, bytes_of(factors.first(count_factors(lane))));
      factors = factors.subspan(count_factors(lane));
    }
  }

 private:
  /// The sum of P, or of Q. A bucket whose tensors all travel whole has only the first.
  struct Round {
    View factor;
    std::optional<Route> route;
    std::unique_ptr<Readback> readback;
    Executable after_sum;
  };

  struct Lane {
    op::LowRank op;
    CodecTimers timers;
    Executable encode;
    std::vector<Round> rounds;
    size_t round = 0;
  };

  static size_t count_factors(const Lane& lane) { return lane.op.factors ? lane.op.factors.shape.c : 0; }

  void prepare(Lane& lane) const {
    const auto phases = [&](std::initializer_list<Phase> list) {
      std::vector<Op> ops;
      for (const Phase phase : list) std::get<op::LowRank>(ops.emplace_back(lane.op)).phase = phase;
      return Executable(ops, memory_);
    };
    lane.encode = phases({Phase::left});
    if (lane.op.right) lane.rounds.front().after_sum = phases({Phase::orthonormalize, Phase::right});
    lane.rounds.back().after_sum = phases({Phase::expand});
    for (Round& round : lane.rounds) {
      if (round.route) {
        round.route->prepare(memory_);
      } else {
        round.readback = memory_.make_readback(round.factor);
      }
    }
  }

  const Memory& memory_;
  std::vector<Lane> lanes_;
};

std::vector<RoundSize> low_rank_rounds(const CodecConfig& config, const Bucket& bucket) {
  Placement unused;
  const op::LowRank op = low_rank_op(config, bucket, unused);
  std::vector<RoundSize> rounds{{.floats = op.left.extent()}};
  if (op.right) rounds.push_back({.floats = op.right.extent()});
  return rounds;
}

}  // namespace

op::LowRank low_rank_op(const CodecConfig& config, const Bucket& bucket, Placement& placement) {
  std::vector<op::FactoredTensor> tensors;
  int64_t left = 0;
  int64_t right = 0;
  for (const op::Slice& slice : bucket.slices) {
    const int64_t columns = slice.count / slice.rows;
    const int rank = config.rank * (slice.rows + columns) < slice.count ? config.rank : 0;
    tensors.push_back({slice.offset, slice.count, slice.rows, rank, left, right});
    left += rank == 0 ? slice.count : int64_t{rank} * slice.rows;
    right += rank * columns;
  }
  return {Phase::left,
          bucket.in(Space::gradients),
          placement.state(bucket.count),
          placement.wire(left),
          placement.wire(right),
          placement.state(right),
          1.0F / static_cast<float>(config.workers),
          tensors};
}

const CodecType kLowRankCodec{construct<LowRankCodec>, low_rank_rounds, make_exact_summation};

}  // namespace trainctl

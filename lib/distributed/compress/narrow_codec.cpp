#include "lib/distributed/compress/narrow_codec.h"

#include "lib/base/core/error.h"
#include "lib/distributed/compress/codec_parts.h"
#include "lib/distributed/compress/feedback.h"
#include "lib/engine/backend/narrow_blocks.h"

namespace trainctl {
namespace {

NarrowType narrow_type(const CodecConfig& config) {
  return config.kind == CodecKind::float16    ? NarrowType::float16
         : config.kind == CodecKind::bfloat16 ? NarrowType::bfloat16
                                              : NarrowType::int8;
}

/// The adders together draw as one more worker, so that their number changes nothing.
uint64_t rounding_key(const CodecConfig& config, int step, int worker) {
  return Random(config.seed, Purpose::rounding).fork(step).at(worker);
}

/// An adder's whole blocks, in elements of the bucket.
Cut elements_of(NarrowType type, int64_t elements, Share share) {
  return ragged_cut_of(elements, block_elements(type), share.index, share.adders);
}

class NarrowCodec final : public Codec {
 public:
  NarrowCodec(const CodecConfig& config, Memory& memory, const std::vector<Bucket>& buckets, Peers* peers)
      : config_(config), memory_(memory) {
    const NarrowType type = narrow_type(config);
    Placement placement;
    keys_ = placement.state(4);
    for (const Bucket& bucket : buckets) {
      const View codes =
          placement.wire(static_cast<int64_t>(narrow_bytes(type, bucket.count) / sizeof(float)));
      NarrowBucket& narrowed =
          narrowed_.emplace_back(NarrowBucket{{bucket.in(Space::gradients), placement.state(bucket.count),
                                               keys_.channels(0, 2), codes, type, bucket.first},
                                              CodecTimers(memory.device())});
      if (peers != nullptr) add_route(narrowed, *peers, placement);
    }
    placement.allocate(memory);
    for (NarrowBucket& narrowed : narrowed_) {
      narrowed.encode = Executable({narrowed.op}, memory);
      narrowed.decode = Executable({op::Widen{narrowed.op.codes, narrowed.op.values, type}}, memory);
      if (narrowed.route) {
        narrowed.route->prepare(memory);
      } else {
        narrowed.readback = memory.make_readback(narrowed.op.codes);
      }
    }
  }

  void begin_step(int step) override {
    memory_.upload(keys_, bytes_of(std::array{rounding_key(config_, step, config_.worker),
                                              rounding_key(config_, step, config_.workers)}));
  }

  void start(int bucket) override {
    const NarrowBucket& narrowed = narrowed_[bucket];
    launch_timed(narrowed.encode, *narrowed.timers.encode);
    narrowed.readback->start();
  }

  Payload payload(int bucket) override { return {narrowed_[bucket].readback->wait(), {}}; }

  bool accept(int bucket, const PayloadSum& sum) override {
    const NarrowBucket& narrowed = narrowed_[bucket];
    memory_.upload(narrowed.op.codes, sum.counts);
    launch_timed(narrowed.decode, *narrowed.timers.decode);
    return true;
  }

  void reduce(int bucket) override {
    const NarrowBucket& narrowed = narrowed_[bucket];
    launch_timed(narrowed.encode, *narrowed.timers.encode);
    narrowed.route->launch();
    launch_timed(narrowed.decode, *narrowed.timers.decode);
  }

  Feedback feedback(int bucket) const override {
    return {narrowed_[bucket].op.residuals, {}, narrowed_[bucket].pull_residuals};
  }

  double take_seconds() override { return take_seconds_of(narrowed_); }

  void declare(State& state) override {
    if (!config_.keeps_residuals() || !narrowed_.front().route) return;
    std::vector<View> pulled, owned;
    for (const NarrowBucket& narrowed : narrowed_) {
      pulled.push_back(narrowed.pull_residuals);
      if (narrowed.own_values) owned.push_back(narrowed.own_values);
    }
    declare_views(state, kPullResidualKey, memory_, pulled, narrowed_.front().op.values.offset);
    shard(state.back(), owned);
  }

 private:
  struct NarrowBucket {
    op::Narrow op;
    CodecTimers timers;
    Executable encode, decode;
    std::unique_ptr<Readback> readback;
    std::optional<Route> route;
    View pull_residuals, own_values;  // Of a device that adds.
  };

  void add_route(NarrowBucket& narrowed, Peers& peers, Placement& placement) const {
    const op::Narrow& whole = narrowed.op;
    Route& route = narrowed.route.emplace(peers);
    narrowed.pull_residuals = placement.state(whole.values.shape.c);
    const Cuts cuts = route.even_cuts(whole.codes.shape.c / block_words(whole.type), block_words(whole.type));
    if (const View rows = route.push(whole.codes, cuts, placement)) {
      const Cut own = elements_of(whole.type, whole.values.shape.c, peers.share());
      const auto part = [&](const View& all) {
        return all.channels(static_cast<int>(own.first), static_cast<int>(own.count));
      };
      narrowed.own_values = part(whole.values);
      route.run(op::Widen{rows, narrowed.own_values, whole.type});
      route.run(op::Narrow{narrowed.own_values, part(narrowed.pull_residuals), keys_.channels(2, 2),
                           route.own_part(whole.codes, cuts), whole.type,
                           whole.first_index + static_cast<int64_t>(own.first)});
    }
    route.pull(whole.codes, cuts);
  }

  CodecConfig config_;
  const Memory& memory_;
  View keys_;  // This worker's, and the adders'.
  std::vector<NarrowBucket> narrowed_;
};

class NarrowSummation final : public Summation {
 public:
  NarrowSummation(const CodecConfig& config, const std::vector<Bucket>& buckets, Share share)
      : config_(config),
        type_(narrow_type(config)),
        share_(share),
        flat_size_(buckets.back().first + buckets.back().count) {
    for (const Bucket& bucket : buckets) {
      const Cut own = elements_of(type_, bucket.count, share);
      owned_.push_back({bucket.first + static_cast<int64_t>(own.first), std::vector<float>(own.count),
                        round_sizes(config, bucket)});
    }
  }

  Payload part(int /*bucket*/, const Payload& payload, int adder) const override {
    const Cut cut = cut_of(payload.codes.size(), narrow_bytes(type_, 1), adder, share_.adders);
    return {payload.codes.subspan(cut.first, cut.count), {}};
  }

  std::optional<size_t> sum_bytes(int /*bucket*/, const Payload& part) const override {
    return part.codes.size();
  }
  size_t rounds(int /*bucket*/) const override { return 1; }
  void enter_step(int step) override { step_ = step; }

  PayloadSum add(int bucket, size_t round, const std::vector<Payload>& parts) override {
    auto& [first, residuals, rounds] = owned_[bucket];
    Bytes codes(narrow_bytes(type_, std::ssize(residuals)));
    check_sizes(bucket, round, parts, rounds, codes.size(), share_);
    std::vector<float> sums(residuals.size());
    for (const Payload& part : parts) add_widened(type_, part.codes.data(), sums);
    narrow(type_, Random(rounding_key(config_, step_, config_.workers)), first, sums, residuals.data(),
           codes.data());
    fade(residuals, config_.feedback);
    return {std::move(codes), {}};
  }

  void declare(State& state) override {
    const auto save = [this] {
      std::vector<float> flat(flat_size_);
      for (const Owned& own : owned_)
        std::copy(own.residuals.begin(), own.residuals.end(), flat.begin() + own.first);
      return flat;
    };
    const auto restore = [this](const std::vector<float>& flat) {
      for (Owned& own : owned_)
        std::copy_n(flat.begin() + own.first, own.residuals.size(), own.residuals.begin());
    };
    if (config_.keeps_residuals()) state.push_back({kPullResidualKey, save, restore});
  }

 private:
  /// This adder's part of a bucket.
  struct Owned {
    int64_t first;
    std::vector<float> residuals;
    std::vector<RoundSize> rounds;
  };

  CodecConfig config_;
  NarrowType type_;
  Share share_;
  int64_t flat_size_;
  std::vector<Owned> owned_;
  int step_ = 1;
};

std::vector<RoundSize> narrow_rounds(const CodecConfig& config, const Bucket& bucket) {
  const size_t bytes = narrow_bytes(narrow_type(config), bucket.count);
  return {{bytes, bytes}};
}

std::unique_ptr<Summation> make_narrow_summation(const CodecConfig& config,
                                                 const std::vector<Bucket>& buckets, Share share) {
  return std::make_unique<NarrowSummation>(config, buckets, share);
}

}  // namespace

const CodecType kNarrowCodec{construct<NarrowCodec>, narrow_rounds, make_narrow_summation};

}  // namespace trainctl

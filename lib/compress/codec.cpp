#include "lib/compress/codec.h"

#include "lib/compress/low_rank_codec.h"
#include "lib/compress/sign_codec.h"
#include "lib/compress/sparse_codec.h"

namespace trainctl {
namespace {

class PlainCodec final : public Codec {
 public:
  PlainCodec(const Memory& memory, const std::vector<Bucket>& buckets) : memory_(memory) {
    for (const Bucket& bucket : buckets) {
      gradients_.push_back(bucket.in(Space::gradients));
      readbacks_.push_back(memory.make_readback(gradients_.back()));
    }
  }

  void start(int bucket, bool /*first_step*/) override { readbacks_[bucket]->start(); }
  Payload payload(int bucket) override { return {{}, readbacks_[bucket]->wait()}; }
  bool accept(int bucket, const PayloadSum& sum) override {
    memory_.upload(gradients_[bucket], sum.floats);
    return true;
  }
  double take_seconds() override { return 0; }

 private:
  const Memory& memory_;
  std::vector<View> gradients_;
  std::vector<std::unique_ptr<Readback>> readbacks_;
};

}  // namespace

void move_momentum_into_codec(CodecConfig& codec, UpdateRule& rule) {
  const bool gains =
      codec.kind == CodecKind::sparse || (codec.kind == CodecKind::one_bit && !codec.threshold);
  // Clipping is defined on the gradient, which the workers would no longer see apart from its momentum.
  if (!gains || rule.kind != OptimizerKind::sgd || rule.clip > 0) return;
  codec.momentum_first = rule.momentum;
  rule.decay /= 1 - rule.momentum;
  rule.momentum = 0;
}

std::unique_ptr<Codec> make_codec(const CodecConfig& config, Memory& memory,
                                  const std::vector<Bucket>& buckets) {
  if (config.kind == CodecKind::none) return std::make_unique<PlainCodec>(memory, buckets);
  if (config.kind == CodecKind::low_rank) return make_low_rank_codec(config, memory, buckets);
  if (config.kind == CodecKind::sparse) return make_sparse_codec(config, memory, buckets);
  return make_sign_codec(config, memory, buckets);
}

std::vector<RoundSize> round_sizes(const CodecConfig& config, const Bucket& bucket) {
  if (config.kind == CodecKind::none) return {{.floats = bucket.count * sizeof(float)}};
  if (config.kind == CodecKind::sparse) return {sparse_round(bucket, config.ratio, config.workers)};
  if (config.kind != CodecKind::low_rank) return sign_rounds(config, bucket);
  Placement unused;
  const op::LowRank op = low_rank_op(config, bucket, unused);
  std::vector<RoundSize> rounds{{.floats = op.left.extent()}};
  if (op.right) rounds.push_back({.floats = op.right.extent()});
  return rounds;
}

}  // namespace trainctl

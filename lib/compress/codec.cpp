#include "lib/compress/codec.h"

#include "lib/compress/sign_codec.h"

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
  // Clipping is defined on the gradient, which the workers would no longer see apart from its momentum.
  if (codec.kind != CodecKind::one_bit || codec.threshold || rule.kind != OptimizerKind::sgd || rule.clip > 0)
    return;
  codec.momentum_first = rule.momentum;
  rule.decay /= 1 - rule.momentum;
  rule.momentum = 0;
}

std::unique_ptr<Codec> make_codec(const CodecConfig& config, Memory& memory,
                                  const std::vector<Bucket>& buckets) {
  if (config.kind == CodecKind::none) return std::make_unique<PlainCodec>(memory, buckets);
  return make_sign_codec(config, memory, buckets);
}

}  // namespace trainctl

#include "lib/compress/summation.h"

#include "lib/compress/requantize.h"
#include "lib/compress/sparse_codec.h"
#include "lib/core/error.h"

namespace trainctl {
namespace {

/// Counts codes and adds floats, and so loses nothing.
class ExactSummation final : public Summation {
 public:
  ExactSummation(const CodecConfig& config, const std::vector<Bucket>& buckets, Share share)
      : format_(config.format()), share_(share) {
    for (const Bucket& bucket : buckets) rounds_.push_back(round_sizes(config, bucket, true));
  }

  Payload part(int /*bucket*/, const Payload& payload, int adder) const override {
    return part_of(payload, format_, adder, share_.adders);
  }

  std::optional<size_t> sum_bytes(const Payload& part) const override {
    return part.codes.size() / format_.push_word_bytes() * format_.pull_word_bytes() + part.floats.size();
  }

  PayloadSum add(int bucket, const std::vector<Payload>& parts) override {
    std::vector<PartSize> due;
    for (const RoundSize& round : rounds_[bucket]) {
      due.push_back({cut_of(round.pushed_codes, format_.push_word_bytes(), share_.index, share_.adders).count,
                     cut_of(round.floats, sizeof(float), share_.index, share_.adders).count});
    }
    check_sizes(bucket, parts, due);
    return add_payloads(parts, format_);
  }

 private:
  WireFormat format_;
  Share share_;
  std::vector<std::vector<RoundSize>> rounds_;
};

}  // namespace

std::unique_ptr<Summation> make_summation(const CodecConfig& config, const std::vector<Bucket>& buckets,
                                          Share share) {
  if (config.kind == CodecKind::sparse) return make_sparse_summation(buckets, share);
  if (config.pull == Pull::requantize) return make_requantizer(config, buckets, share);
  return std::make_unique<ExactSummation>(config, buckets, share);
}

}  // namespace trainctl

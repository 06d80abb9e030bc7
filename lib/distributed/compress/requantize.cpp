#include "lib/distributed/compress/requantize.h"

#include <array>

#include "lib/base/core/error.h"
#include "lib/distributed/compress/feedback.h"
#include "lib/distributed/compress/sign_codec.h"
#include "lib/engine/backend/runs.h"
#include "lib/engine/math/scalar.h"

namespace trainctl {
namespace {

class Requantizer final : public Summation {
 public:
  Requantizer(const CodecConfig& config, const std::vector<Bucket>& buckets, Share share)
      : format_(config.format()),
        pulled_{.bits = format_.bits, .automatic = true, .takes_rms = config.takes_rms},
        share_(share),
        flat_size_(buckets.back().first + buckets.back().count),
        feedback_(config.feedback) {
    for (const Bucket& bucket : buckets) {
      Placement unused;
      BlockedBucket& blocked = blocked_.emplace_back(BlockedBucket{
          bucket.first, sign_codec_ops(config, bucket, unused).blocks, round_sizes(config, bucket)});
      for (const Block& block : blocks(blocked, share.index)) blocked.residuals.emplace_back(block.count);
    }
  }

  Payload part(int bucket, const Payload& payload, int adder) const override {
    const BlockedBucket& blocked = blocked_[bucket];
    Payload part = part_of({{}, payload.floats}, format_, adder, share_.adders);
    const std::span<const Block> theirs = blocks(blocked, adder);
    if (!payload.codes.empty()) {
      part.codes =
          payload.codes.subspan(bytes_of_blocks({blocked.blocks.data(), theirs.data()}, format_.bits),
                                bytes_of_blocks(theirs, format_.bits));
    }
    return part;
  }

  std::optional<size_t> sum_bytes(int /*bucket*/, const Payload& part) const override {
    return part.codes.size() + part.floats.size();
  }

  size_t rounds(int bucket) const override { return blocked_[bucket].rounds.size(); }

  PayloadSum add(int bucket, size_t round, const std::vector<Payload>& parts) override {
    BlockedBucket& blocked = blocked_[bucket];
    const std::span<const Block> own = blocks(blocked, share_.index);
    check_sizes(bucket, round, parts, blocked.rounds, bytes_of_blocks(own, format_.bits), share_);
    std::vector<Payload> pieces(parts.size());
    for (size_t worker = 0; worker < parts.size(); ++worker) pieces[worker].floats = parts[worker].floats;
    PayloadSum sum = add_payloads(pieces, format_);
    for (size_t index = 0; sum.counts.size() < parts.front().codes.size(); ++index) {
      const size_t at = sum.counts.size();
      float level = load<float>(parts.front().codes, at);
      for (size_t worker = 0; worker < parts.size(); ++worker) {
        level += 0.0F * load<float>(parts[worker].codes, at);  // Any worker's NaN shows.
        pieces[worker] = {
            parts[worker].codes.subspan(at + sizeof(float), own[index].code_bytes(format_.bits)), {}};
      }
      add_to_residual(add_payloads(pieces, {format_.bits, format_.workers, true}).counts, level,
                      blocked.residuals[index]);
      quantize(blocked.residuals[index], sum.counts);
      fade(blocked.residuals[index], feedback_);
    }
    return sum;
  }

  void declare(State& state) override {
    if (feedback_ == 0) return;
    state.push_back(
        {kPullResidualKey, [this] { return residuals(); }, [this](const auto& flat) { restore(flat); }});
  }

 private:
  std::vector<float> residuals() const {
    std::vector<float> flat(flat_size_);
    for (const BlockedBucket& blocked : blocked_) {
      auto residual = blocked.residuals.begin();
      for (const Block& block : blocks(blocked, share_.index))
        std::copy_n((residual++)->begin(), block.count, flat.begin() + blocked.first + block.offset);
    }
    return flat;
  }

  void restore(const std::vector<float>& flat) {
    for (BlockedBucket& blocked : blocked_) {
      auto residual = blocked.residuals.begin();
      for (const Block& block : blocks(blocked, share_.index))
        std::copy_n(flat.begin() + blocked.first + block.offset, block.count, (residual++)->begin());
    }
  }

  struct BlockedBucket {
    int64_t first;
    std::vector<Block> blocks;
    std::vector<RoundSize> rounds;
    std::vector<std::vector<float>> residuals;  // Of this adder's blocks.
  };

  std::span<const Block> blocks(const BlockedBucket& blocked, int adder) const {
    const Cut cut = cut_of(blocked.blocks.size(), 1, adder, share_.adders);
    return std::span(blocked.blocks).subspan(cut.first, cut.count);
  }

  void add_to_residual(ByteSpan counts, float level, std::vector<float>& residual) const {
    const Quantizer pushed{.bits = format_.bits, .workers = format_.workers};
    for (size_t i = 0; i < residual.size(); ++i)
      residual[i] += math::dequantized(pushed, load<float>(counts, i * sizeof(float)), level);
  }

  /// Appends a block as one worker's counts, by the rule of `auto`, and leaves the error in the residual.
  void quantize(std::vector<float>& residual, Bytes& out) const {
    const int bits = format_.bits;
    const auto count = static_cast<int>(residual.size());
    std::array<float, kWordElements> terms{};
    for (int first = 0; first < count; first += kWordElements) {
      for (int i = 0; i < std::min(kWordElements, count - first); ++i)
        terms[i] += math::statistic_term(pulled_, residual[first + i]);
    }
    double total = 0;
    for (const float term : terms) total += term;
    const float statistic = math::tensor_statistic(pulled_, total, count);
    const math::Level level = math::level_of(pulled_, statistic);
    append(out, bytes_of_value(statistic));
    for (int first = 0; first < count; first += kWordElements) {
      uint32_t zeros = 0;
      uint32_t pluses = 0;
      float* e = residual.data() + first;
      for (int i = 0; i < std::min(kWordElements, count - first); ++i) {
        const float sign = math::quantized_sign(bits, e[i], level.threshold);
        e[i] -= sign * level.value;
        zeros |= kElementBits[i] & -static_cast<uint32_t>(sign == 0);
        pluses |= kElementBits[i] & -static_cast<uint32_t>(sign > 0);
      }
      if (bits == 2) append(out, bytes_of_value(zeros));
      append(out, bytes_of_value(pluses));
    }
  }

  WireFormat format_;
  Quantizer pulled_;
  Share share_;
  int64_t flat_size_;
  double feedback_;
  std::vector<BlockedBucket> blocked_;
};

}  // namespace

std::vector<Block> blocks_of(const std::vector<op::CodedTensor>& tensors) {
  std::vector<Block> blocks;
  for (const Run& run : split_into_runs(tensors, op::Requantize::kBlockElements)) {
    if (const op::CodedTensor& tensor = tensors[run.tensor]; !tensor.plain)
      blocks.push_back({tensor.offset + run.first, run.count, tensor.position + run.first / kWordElements,
                        tensor.statistic});
  }
  return blocks;
}

size_t bytes_of_blocks(std::span<const Block> blocks, int bits) {
  size_t bytes = 0;
  for (const Block& block : blocks) bytes += block.bytes(bits);
  return bytes;
}

void pack_blocks(const std::vector<Block>& blocks, int bits, ByteSpan codes, std::span<const float> levels,
                 Bytes& into) {
  into.clear();
  for (const Block& block : blocks) {
    append(into, bytes_of_value(levels[block.statistic]));
    append(into, codes.subspan(block.word * bits * sizeof(uint32_t), block.code_bytes(bits)));
  }
}

PayloadSum unpack_blocks(const std::vector<Block>& blocks, int bits, ByteSpan packed) {
  if (packed.size() != bytes_of_blocks(blocks, bits))
    fail("a sum of {} bytes came for blocks of {}", packed.size(), bytes_of_blocks(blocks, bits));
  PayloadSum apart;
  for (const Block& block : blocks) {
    append(apart.floats, packed.first(sizeof(float)));
    append(apart.counts, packed.subspan(sizeof(float), block.code_bytes(bits)));
    packed = packed.subspan(block.bytes(bits));
  }
  return apart;
}

std::unique_ptr<Summation> make_requantizer(const CodecConfig& config, const std::vector<Bucket>& buckets,
                                            Share share) {
  return std::make_unique<Requantizer>(config, buckets, share);
}

}  // namespace trainctl

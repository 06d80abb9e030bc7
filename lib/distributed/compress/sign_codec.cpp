#include "lib/distributed/compress/sign_codec.h"

#include <utility>

#include "lib/distributed/compress/codec_parts.h"
#include "lib/distributed/compress/sign_routes.h"

namespace trainctl {
namespace {

/// Under `auto`, tensors up to this size travel as floats: they cost few bytes and suffer most from rounding.
constexpr int kLargestPlainTensor = 1024;

size_t bytes_in(const View& view) { return view ? view.extent() : 0; }

class SignCodec final : public Codec {
 public:
  SignCodec(const CodecConfig& config, Memory& memory, const std::vector<Bucket>& buckets, Peers* peers)
      : memory_(memory),
        automatic_(!config.threshold),
        has_fresh_levels_(config.has_fresh_levels),
        keeps_residuals_(config.keeps_residuals()) {
    Placement placement;
    for (const Bucket& bucket : buckets) {
      CodedBucket& coded = coded_.emplace_back(
          CodedBucket{sign_codec_ops(config, bucket, placement), CodecTimers(memory.device())});
      if (peers != nullptr) coded.routes = sign_routes(config, coded.ops, *peers, placement);
    }
    placement.allocate(memory);
    for (CodedBucket& coded : coded_) prepare(coded);
  }

  void begin_step(int /*step*/) override { is_first_step_ = !std::exchange(has_levels_, true); }

  void start(int bucket) override { encode(bucket, must_measure(coded_[bucket])); }

  Payload payload(int bucket) override {
    CodedBucket& coded = coded_[bucket];
    if (coded.measuring) return {{}, coded.floats->wait().first(coded.ops.encode.levels.extent())};
    const Payload payload{coded.codes->wait(), coded.floats->wait()};
    if (coded.ops.blocks.empty()) return payload;
    const Quantizer& quantizer = coded.ops.encode.quantizer;
    std::vector<float> levels = values_of<float>(coded.levels->wait());
    for (size_t i = 0; i < levels.size(); ++i)
      levels[i] = math::decoding_level(quantizer, levels[i], load<float>(payload.floats, i * sizeof(float)));
    pack_blocks(coded.ops.blocks, quantizer.bits, payload.codes, levels, coded.packed);
    return {coded.packed, payload.floats};
  }

  bool accept(int bucket, const PayloadSum& sum) override {
    const CodedBucket& coded = coded_[bucket];
    if (coded.measuring) {
      memory_.upload(coded.ops.encode.levels, sum.floats);
      encode(bucket, false);
      return false;
    }
    coded.timers.decode->start();
    if (coded.ops.blocks.empty()) {
      memory_.upload(coded.ops.decode.counts, sum.counts);
      memory_.upload(coded.ops.decode.floats, sum.floats);
    } else {
      PayloadSum blocks = unpack_blocks(coded.ops.blocks, coded.ops.decode.quantizer.bits, sum.counts);
      blocks.floats.insert(blocks.floats.begin(), sum.floats.begin(), sum.floats.end());
      memory_.upload(coded.ops.decode.counts, blocks.counts);
      memory_.upload(coded.ops.decode.floats, blocks.floats);
    }
    coded.decode.launch();
    coded.timers.decode->stop();
    return true;
  }

  void reduce(int bucket) override {
    const CodedBucket& coded = coded_[bucket];
    if (must_measure(coded)) {
      launch_timed(coded.measure, *coded.timers.encode);
      coded.routes->levels.launch();
    }
    launch_timed(coded.encode, *coded.timers.encode);
    coded.routes->payloads.launch();
    launch_timed(coded.decode, *coded.timers.decode);
  }

  double take_seconds() override { return take_seconds_of(coded_); }

  Feedback feedback(int bucket) const override {
    const CodedBucket& coded = coded_[bucket];
    return {coded.ops.encode.residuals, coded.ops.encode.velocity,
            coded.routes ? coded.routes->residuals : View{}};
  }

  void declare(State& state) override {
    // Levels were measured on batches of one size.
    if (automatic_ && !has_fresh_levels_) {
      state.push_back({{.name = "level", .layout = StateKey::Layout::one_a_tensor, .is_of_one_layout = true},
                       [this] { return save_levels(); },
                       [this](const auto& all) { restore_levels(all); }});
    }
    std::vector<View> pulled, owned;
    for (const CodedBucket& coded : coded_) {
      if (!keeps_residuals_ || !coded.routes || !coded.routes->residuals) return;
      pulled.push_back(coded.routes->residuals);
      for (const op::CodedTensor& block : coded.routes->own_blocks)
        owned.push_back(coded.ops.encode.gradients.channels(static_cast<int>(block.offset),
                                                            static_cast<int>(block.count)));
    }
    declare_views(state, kPullResidualKey, memory_, pulled, coded_.front().ops.encode.gradients.offset);
    shard(state.back(), owned);
  }

 private:
  struct CodedBucket {
    SignCodecOps ops;
    CodecTimers timers;
    Executable measure, encode, decode;
    std::unique_ptr<Readback> codes, floats, levels;
    std::optional<SignRoutes> routes;
    Bytes packed;
    bool measuring = false;
  };

  /// Where levels come from the step before, only the first has a round of its own to share them.
  bool must_measure(const CodedBucket& coded) const {
    return (is_first_step_ || has_fresh_levels_) && automatic_ && coded.ops.encode.levels;
  }

  void encode(int bucket, bool only_measures) {
    CodedBucket& coded = coded_[bucket];
    coded.measuring = only_measures;
    coded.timers.encode->start();
    (coded.measuring ? coded.measure : coded.encode).launch();
    coded.codes->start();
    coded.floats->start();
    if (coded.levels) coded.levels->start();
    coded.timers.encode->stop();
  }

  /// One for each tensor, in the gradients' order.
  std::vector<float> save_levels() const {
    std::vector<float> all;
    if (!has_levels_) return all;
    for (const CodedBucket& coded : coded_) {
      const std::vector<float> levels = memory_.download<float>(coded.ops.encode.levels);
      for (const op::CodedTensor& tensor : coded.ops.encode.tensors)
        all.push_back(tensor.plain ? 0 : levels[tensor.statistic]);
    }
    return all;
  }

  void restore_levels(const std::vector<float>& all) {
    size_t next = 0;
    for (const CodedBucket& coded : coded_) {
      std::vector<float> levels;
      for (const op::CodedTensor& tensor : coded.ops.encode.tensors) {
        if (const float level = all.at(next++); !tensor.plain) levels.push_back(level);
      }
      memory_.upload(coded.ops.encode.levels, bytes_of(levels));
    }
    has_levels_ = true;
  }

  void prepare(CodedBucket& coded) const {
    op::Encode measure = coded.ops.encode;
    measure.measure_only = true;
    coded.measure = Executable({measure}, memory_);
    coded.encode = Executable({coded.ops.encode}, memory_);
    std::vector<Op> decode{coded.ops.decode};
    if (const View& levels = coded.ops.encode.levels) {
      // The summed statistics lead the floats, and are the next step's levels.
      decode.emplace_back(
          op::Pointwise{.x = coded.ops.decode.floats.channels(0, levels.shape.c), .y = levels});
    }
    coded.decode = Executable(decode, memory_);
    if (coded.routes) {
      coded.routes->levels.prepare(memory_);
      coded.routes->payloads.prepare(memory_);
      return;
    }
    coded.codes = memory_.make_readback(coded.ops.encode.codes);
    coded.floats = memory_.make_readback(coded.ops.encode.floats);
    if (!coded.ops.blocks.empty()) coded.levels = memory_.make_readback(coded.ops.encode.levels);
  }

  const Memory& memory_;
  bool automatic_, has_fresh_levels_, keeps_residuals_;
  bool has_levels_ = false;
  bool is_first_step_ = false;
  std::vector<CodedBucket> coded_;
};

std::vector<RoundSize> sign_rounds(const CodecConfig& config, const Bucket& bucket) {
  Placement unused;
  const SignCodecOps ops = sign_codec_ops(config, bucket, unused);
  std::vector<RoundSize> rounds;
  if (!config.threshold && ops.encode.levels)
    rounds.push_back({.floats = ops.encode.levels.extent(), .is_optional = !config.has_fresh_levels});
  const size_t block_levels = ops.blocks.size() * sizeof(float);
  rounds.push_back({bytes_in(ops.encode.codes) + block_levels, bytes_in(ops.decode.counts) + block_levels,
                    bytes_in(ops.encode.floats)});
  return rounds;
}

std::unique_ptr<Summation> make_sign_summation(const CodecConfig& config, const std::vector<Bucket>& buckets,
                                               Share share) {
  return (config.pull == Pull::requantize ? make_requantizer : make_exact_summation)(config, buckets, share);
}

}  // namespace

SignCodecOps sign_codec_ops(const CodecConfig& config, const Bucket& bucket, Placement& placement) {
  const WireFormat format = config.format();
  const Quantizer quantizer{format.bits,           !config.threshold, config.threshold.value_or(0),
                            config.momentum_first, config.workers,    config.takes_rms};
  std::vector<op::CodedTensor> tensors;
  int64_t words = 0;
  int64_t statistics = 0;
  for (const op::Slice& slice : bucket.slices) {
    const bool plain = quantizer.automatic && slice.count <= config.whole.value_or(kLargestPlainTensor);
    tensors.push_back({slice.offset, slice.count, plain, words, plain ? 0 : statistics++});
    if (!plain) words += ceil_div<int64_t>(slice.count, kWordElements);
  }
  int64_t floats = statistics;
  for (op::CodedTensor& tensor : tensors) {
    if (!tensor.plain) continue;
    tensor.position = floats;
    floats += tensor.count;
  }

  const View gradients = bucket.in(Space::gradients);
  const View levels = placement.state(statistics);
  SignCodecOps ops;
  ops.encode = {gradients,
                placement.state(bucket.count),
                placement.state(quantizer.momentum > 0 ? bucket.count : 0),
                levels,
                placement.wire(words * format.bits),
                placement.wire(floats),
                quantizer,
                false,
                tensors};
  if (config.pull != Pull::requantize) {
    ops.decode = {placement.wire(words * static_cast<int64_t>(format.pull_word_bytes() / sizeof(float))),
                  placement.wire(floats),
                  levels,
                  gradients,
                  quantizer,
                  format.full_pull,
                  tensors};
    return ops;
  }
  // Each block is decoded as one worker's tensor, whose level follows the summed floats.
  ops.blocks = blocks_of(tensors);
  std::erase_if(tensors, [](const op::CodedTensor& tensor) { return !tensor.plain; });
  for (const Block& block : ops.blocks)
    tensors.push_back({block.offset, block.count, false, block.word, floats++});
  const View pulled = placement.wire(floats);
  ops.decode = {
      placement.wire(words * format.bits), pulled, pulled, gradients, {format.bits, true}, false, tensors};
  return ops;
}

const CodecType kSignCodec{
    construct<SignCodec>, sign_rounds, make_sign_summation,
    [](const CodecConfig& config) { return config.kind == CodecKind::one_bit && !config.threshold; }};

}  // namespace trainctl

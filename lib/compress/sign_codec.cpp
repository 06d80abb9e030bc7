#include "lib/compress/sign_codec.h"

#include "lib/compress/codec_parts.h"
#include "lib/compress/sign_routes.h"

namespace trainctl {
namespace {

/// Under `auto`, tensors up to this size travel as floats: they cost few bytes and suffer most from rounding.
constexpr int64_t kLargestPlainTensor = 1024;

size_t bytes_in(const View& view) { return view ? view.extent() : 0; }

class SignCodec final : public Codec {
 public:
  SignCodec(const CodecConfig& config, Memory& memory, const std::vector<Bucket>& buckets, Peers* peers)
      : memory_(memory), automatic_(!config.threshold) {
    Placement placement;
    for (const Bucket& bucket : buckets) {
      Lane& lane =
          lanes_.emplace_back(Lane{sign_codec_ops(config, bucket, placement), CodecTimers(memory.device())});
      if (peers != nullptr) lane.routes = sign_routes(config, lane.ops, *peers, placement);
    }
    placement.allocate(memory);
    for (Lane& lane : lanes_) prepare(lane);
  }

  void start(int bucket, bool first_step) override {
    Lane& lane = lanes_[bucket];
    // Levels come from the step before, so the first step has a round of its own to share them.
    lane.measuring = first_step && automatic_ && lane.ops.encode.levels;
    lane.timers.encode->start();
    (lane.measuring ? lane.measure : lane.encode).launch();
    lane.codes->start();
    lane.floats->start();
    if (lane.levels) lane.levels->start();
    lane.timers.encode->stop();
  }

  Payload payload(int bucket) override {
    Lane& lane = lanes_[bucket];
    if (lane.measuring) return {{}, lane.floats->wait().first(lane.ops.encode.levels.extent())};
    const Payload payload{lane.codes->wait(), lane.floats->wait()};
    if (lane.ops.blocks.empty()) return payload;
    const Quantizer& quantizer = lane.ops.encode.quantizer;
    std::vector<float> levels = values_of<float>(lane.levels->wait());
    for (size_t i = 0; i < levels.size(); ++i)
      levels[i] = math::decoding_level(quantizer, levels[i], load<float>(payload.floats, i * sizeof(float)));
    pack_blocks(lane.ops.blocks, quantizer.bits, payload.codes, levels, lane.packed);
    return {lane.packed, payload.floats};
  }

  bool accept(int bucket, const PayloadSum& sum) override {
    const Lane& lane = lanes_[bucket];
    if (lane.measuring) {
      memory_.upload(lane.ops.encode.levels, sum.floats);
      start(bucket, false);
      return false;
    }
    lane.timers.decode->start();
    if (lane.ops.blocks.empty()) {
      memory_.upload(lane.ops.decode.counts, sum.counts);
      memory_.upload(lane.ops.decode.floats, sum.floats);
    } else {
      PayloadSum blocks = unpack_blocks(lane.ops.blocks, lane.ops.decode.quantizer.bits, sum.counts);
      blocks.floats.insert(blocks.floats.begin(), sum.floats.begin(), sum.floats.end());
      memory_.upload(lane.ops.decode.counts, blocks.counts);
      memory_.upload(lane.ops.decode.floats, blocks.floats);
    }
    lane.decode.launch();
    lane.timers.decode->stop();
    return true;
  }

  void reduce(int bucket, bool first_step) override {
    const Lane& lane = lanes_[bucket];
    if (first_step && automatic_ && lane.ops.encode.levels) {
      launch_timed(lane.measure, *lane.timers.encode);
      lane.routes->levels.launch();
    }
    launch_timed(lane.encode, *lane.timers.encode);
    lane.routes->payloads.launch();
    launch_timed(lane.decode, *lane.timers.decode);
  }

  double take_seconds() override { return take_seconds_of(lanes_); }

  CodecState state() const override {
    CodecState state;
    for (const Lane& lane : lanes_) {
      const op::Encode& op = lane.ops.encode;
      save_feedback(memory_, op, state);
      if (lane.routes) lane.routes->save(memory_, state.pull_residuals);
      if (!automatic_) continue;
      const std::vector<float> levels = memory_.download<float>(op.levels);
      for (const op::CodedTensor& tensor : op.tensors)
        state.levels.push_back(tensor.plain ? 0 : levels[tensor.statistic]);
    }
    return state;
  }

  void restore(const CodecState& state) override {
    size_t next_level = 0;
    for (const Lane& lane : lanes_) {
      const op::Encode& op = lane.ops.encode;
      restore_feedback(memory_, op, state);
      if (lane.routes) lane.routes->restore(memory_, state.pull_residuals);
      if (state.levels.empty()) continue;
      std::vector<float> levels;
      for (const op::CodedTensor& tensor : op.tensors) {
        if (const float level = state.levels.at(next_level++); !tensor.plain) levels.push_back(level);
      }
      memory_.upload(op.levels, bytes_of(levels));
    }
  }

 private:
  struct Lane {
    SignCodecOps ops;
    CodecTimers timers;
    Executable measure, encode, decode;
    std::unique_ptr<Readback> codes, floats, levels;
    std::optional<SignRoutes> routes;
    Bytes packed;
    bool measuring = false;
  };

  void prepare(Lane& lane) const {
    op::Encode measure = lane.ops.encode;
    measure.measure_only = true;
    lane.measure = Executable({measure}, memory_);
    lane.encode = Executable({lane.ops.encode}, memory_);
    std::vector<Op> decode{lane.ops.decode};
    if (const View& levels = lane.ops.encode.levels) {
      // The summed statistics lead the floats, and are the next step's levels.
      decode.emplace_back(
          op::Pointwise{.x = lane.ops.decode.floats.channels(0, levels.shape.c), .y = levels});
    }
    lane.decode = Executable(decode, memory_);
    if (lane.routes) {
      lane.routes->levels.prepare(memory_);
      lane.routes->payloads.prepare(memory_);
      return;
    }
    lane.codes = memory_.make_readback(lane.ops.encode.codes);
    lane.floats = memory_.make_readback(lane.ops.encode.floats);
    if (!lane.ops.blocks.empty()) lane.levels = memory_.make_readback(lane.ops.encode.levels);
  }

  const Memory& memory_;
  bool automatic_;
  std::vector<Lane> lanes_;
};

std::vector<RoundSize> sign_rounds(const CodecConfig& config, const Bucket& bucket) {
  Placement unused;
  const SignCodecOps ops = sign_codec_ops(config, bucket, unused);
  std::vector<RoundSize> rounds;
  if (!config.threshold && ops.encode.levels)
    rounds.push_back({.floats = ops.encode.levels.extent(), .is_optional = true});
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
  const Quantizer quantizer{format.bits, !config.threshold, config.threshold.value_or(0),
                            config.momentum_first, config.workers};
  std::vector<op::CodedTensor> tensors;
  int64_t words = 0;
  int64_t statistics = 0;
  for (const op::Slice& slice : bucket.slices) {
    const bool plain = quantizer.automatic && slice.count <= kLargestPlainTensor;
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

const CodecType kSignCodec{construct<SignCodec>, sign_rounds, make_sign_summation};

}  // namespace trainctl

#include "lib/compress/sign_codec.h"

namespace trainctl {
namespace {

/// Under `auto`, tensors up to this size travel as floats: they cost few bytes and suffer most from rounding.
constexpr int64_t kLargestPlainTensor = 1024;

View take_floats(Space space, size_t& end, int64_t count) {
  if (count == 0) return {};
  const View view = View::dense(space, end, vector_shape(count));
  end += round_up<size_t>(view.extent(), 64);
  return view;
}

class SignCodec final : public Codec {
 public:
  SignCodec(const CodecConfig& config, Memory& memory, const std::vector<Bucket>& buckets)
      : memory_(memory), automatic_(!config.threshold) {
    SignCodecOps ops;
    for (const Bucket& bucket : buckets) lanes_.push_back({.ops = ops = sign_codec_ops(config, bucket, ops)});
    memory.allocate(Space::wire, ops.wire_end);
    memory.allocate(Space::codec, ops.state_end);
    for (Lane& lane : lanes_) prepare(lane);
  }

  void start(int bucket, bool first_step) override {
    Lane& lane = lanes_[bucket];
    // Levels come from the step before, so the first step has a round of its own to share them.
    lane.measuring = first_step && automatic_ && lane.ops.encode.levels;
    lane.encode_timer->start();
    (lane.measuring ? lane.measure : lane.encode).launch();
    lane.codes->start();
    lane.floats->start();
    lane.encode_timer->stop();
  }

  Payload payload(int bucket) override {
    const Lane& lane = lanes_[bucket];
    if (lane.measuring) return {{}, lane.floats->wait().first(lane.ops.encode.levels.extent())};
    return {lane.codes->wait(), lane.floats->wait()};
  }

  bool accept(int bucket, const PayloadSum& sum) override {
    const Lane& lane = lanes_[bucket];
    if (lane.measuring) {
      memory_.upload(lane.ops.encode.levels, sum.floats);
      start(bucket, false);
      return false;
    }
    lane.decode_timer->start();
    memory_.upload(lane.ops.decode.counts, sum.counts);
    memory_.upload(lane.ops.decode.floats, sum.floats);
    lane.decode.launch();
    lane.decode_timer->stop();
    return true;
  }

  double take_seconds() override {
    double seconds = 0;
    for (const Lane& lane : lanes_)
      seconds += lane.encode_timer->take_seconds() + lane.decode_timer->take_seconds();
    return seconds;
  }

  CodecState state() const override {
    CodecState state;
    for (const Lane& lane : lanes_) {
      const op::Encode& op = lane.ops.encode;
      for (const float value : memory_.download<float>(op.residuals)) state.residuals.push_back(value);
      for (const float value : memory_.download<float>(op.velocity)) state.velocity.push_back(value);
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
      for (const auto& [view, values] :
           {std::pair{op.residuals, &state.residuals}, {op.velocity, &state.velocity}}) {
        if (view && !values->empty())
          memory_.upload(view, bytes_of(*values).subspan(op.gradients.offset, view.extent()));
      }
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
    Executable measure, encode, decode;
    std::unique_ptr<Readback> codes, floats;
    std::unique_ptr<DeviceTimer> encode_timer, decode_timer;
    bool measuring = false;
  };

  void prepare(Lane& lane) const {
    op::Encode measure = lane.ops.encode;
    measure.measure_only = true;
    lane.measure = Executable({measure}, memory_);
    lane.encode = Executable({lane.ops.encode}, memory_);
    std::vector<Op> decode{lane.ops.decode};
    if (const View& levels = lane.ops.decode.levels) {
      // The summed statistics lead the floats, and are the next step's levels.
      decode.emplace_back(
          op::Pointwise{.x = lane.ops.decode.floats.channels(0, levels.shape.c), .y = levels});
    }
    lane.decode = Executable(decode, memory_);
    lane.codes = memory_.make_readback(lane.ops.encode.codes);
    lane.floats = memory_.make_readback(lane.ops.encode.floats);
    lane.encode_timer = memory_.device().make_timer();
    lane.decode_timer = memory_.device().make_timer();
  }

  const Memory& memory_;
  bool automatic_;
  std::vector<Lane> lanes_;
};

}  // namespace

SignCodecOps sign_codec_ops(const CodecConfig& config, const Bucket& bucket, const SignCodecOps& previous) {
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

  SignCodecOps ops{.wire_end = previous.wire_end, .state_end = previous.state_end};
  const auto state = [&](int64_t count) { return take_floats(Space::codec, ops.state_end, count); };
  const auto wire = [&](int64_t count) { return take_floats(Space::wire, ops.wire_end, count); };
  const View gradients = bucket.in(Space::gradients);
  const View levels = state(statistics);
  ops.encode = {gradients,
                state(bucket.count),
                state(quantizer.momentum > 0 ? bucket.count : 0),
                levels,
                wire(words * format.bits),
                wire(floats),
                quantizer,
                false,
                tensors};
  ops.decode = {wire(words * static_cast<int64_t>(format.pull_word_bytes() / sizeof(float))),
                wire(floats),
                levels,
                gradients,
                quantizer,
                format.full_pull,
                tensors};
  return ops;
}

std::unique_ptr<Codec> make_sign_codec(const CodecConfig& config, Memory& memory,
                                       const std::vector<Bucket>& buckets) {
  return std::make_unique<SignCodec>(config, memory, buckets);
}

}  // namespace trainctl

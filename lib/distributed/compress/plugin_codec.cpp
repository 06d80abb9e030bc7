#include "lib/distributed/compress/plugin_codec.h"

#include <cmath>
#include <utility>

#include "lib/base/core/error.h"
#include "lib/base/core/stopwatch.h"
#include "lib/base/text/terminal.h"
#include "lib/distributed/compress/plugin_trial.h"

namespace trainctl {
namespace {

/// Unlike processors may round a plugin's arithmetic differently.
constexpr float kMostDisagreement = 1e-4F;

/// Each adder passes on its piece of every worker's payload, after the piece's length.
class Relay final : public Summation {
 public:
  explicit Relay(int adders) : adders_(adders) {}

  Payload part(int /*bucket*/, const Payload& payload, int adder) const override {
    const Cut cut = cut_of(payload.codes.size(), 1, adder, adders_);
    return {payload.codes.subspan(cut.first, cut.count), {}};
  }
  std::optional<size_t> sum_bytes(int /*bucket*/, const Payload& /*part*/) const override {
    return std::nullopt;
  }
  size_t rounds(int /*bucket*/) const override { return 1; }

  PayloadSum add(int /*bucket*/, size_t /*round*/, const std::vector<Payload>& parts) override {
    PayloadSum all;
    for (const Payload& part : parts) {
      append(all.counts, bytes_of_value(static_cast<uint32_t>(part.codes.size())));
      append(all.counts, part.codes);
    }
    return all;
  }

 private:
  int adders_;
};

std::vector<Bytes> payloads_in(ByteSpan relayed, int workers) {
  std::vector<Bytes> payloads(workers);
  const auto take = [&](size_t count) {
    if (count > relayed.size()) fail("the workers' payloads arrived cut short");
    return std::exchange(relayed, relayed.subspan(count)).first(count);
  };
  for (size_t piece = 0; !relayed.empty(); ++piece) {
    const auto length = load<uint32_t>(take(sizeof(uint32_t)));
    append(payloads[piece % workers], take(length));
  }
  return payloads;
}

float length_of(ByteSpan floats) {
  double squares = 0;
  for (const double value : values_of<float>(floats)) squares += value * value;
  return static_cast<float>(std::sqrt(squares));
}

class PluginCodec final : public Codec {
 public:
  PluginCodec(const CodecConfig& config, Memory& memory, const std::vector<Bucket>& buckets, Peers* /*peers*/)
      : config_(config), memory_(memory), process_(config.plugin) {
    process_.open(joined(buckets), config.feedback);
    if (config.worker == 0) check_resumes(config, buckets);
    Placement placement;
    for (const Bucket& bucket : buckets) {
      given_.push_back({bucket, placement.state(bucket.count), tensors_});
      tensors_ += bucket.slices.size();
    }
    placement.allocate(memory);
    for (GivenBucket& given : given_) {
      const View gradients = given.bucket.in(Space::gradients);
      given.add = Executable({op::Pointwise{.x = gradients, .addend = given.residuals, .y = given.residuals}},
                             memory);
      given.take_out = Executable({op::Subtract{given.residuals, gradients, given.residuals}}, memory);
      given.readback = memory.make_readback(given.residuals);
    }
  }

  void begin_step(int step) override { step_ = step; }

  void start(int bucket) override {
    given_[bucket].add.launch();
    given_[bucket].readback->start();
  }

  Payload payload(int bucket) override {
    GivenBucket& given = given_[bucket];
    const ByteSpan values = given.readback->wait();
    const ScopedTimer timer(seconds_);
    given.payload = packed(given.last_length);
    append(given.payload, process_.encode(given.bucket, values, step_of(given)));
    return {given.payload, {}};
  }

  bool accept(int bucket, const PayloadSum& sum) override {
    GivenBucket& given = given_[bucket];
    const ScopedTimer timer(seconds_);
    const std::vector<Bytes> all = payloads_in(sum.counts, config_.workers);
    std::vector<ByteSpan> payloads;
    for (int worker = 0; worker < config_.workers; ++worker) {
      check_agreement(given, all[worker]);
      payloads.push_back(ByteSpan(all[worker]).subspan(sizeof(float)));
    }
    const PluginProcess::Decoded decoded = process_.decode(given.bucket, payloads, step_of(given));
    memory_.upload(given.bucket.in(Space::gradients), decoded.own);
    given.take_out.launch();
    memory_.upload(given.bucket.in(Space::gradients), decoded.sum);
    given.last_length = length_of(decoded.sum);
    return true;
  }

  void reduce(int /*bucket*/) override { fail("a plugin's payloads cannot stay on the devices"); }
  Feedback feedback(int bucket) const override { return {given_[bucket].residuals}; }
  double take_seconds() override { return std::exchange(seconds_, 0); }

  void declare(State& state) override {
    const auto restore = [this](const std::vector<float>& saved) {
      const std::string strays = process_.restore(bytes_of(saved));
      if (strays.empty() || config_.worker != 0) return;
      print_note(
          fmt::format("the plugin {} had changed its {}, which no save holds. If a payload depends on that, "
                      "this resume is inexact. A class Codec has its attributes saved",
                      config_.plugin.path, strays));
    };
    state.push_back({{"plugin", StateKey::Sharing::unshared, StateKey::Layout::opaque},
                     [this] { return values_of<float>(process_.save()); },
                     restore});
  }

 private:
  struct GivenBucket {
    Bucket bucket;
    View residuals;
    size_t first_tensor;
    Executable add, take_out;
    std::unique_ptr<Readback> readback;
    Bytes payload;
    float last_length = 0;  // Of the sum in the step before. It leads the payload.
  };

  PluginStep step_of(const GivenBucket& given) const {
    return PluginStep::of(config_, step_, given.first_tensor, given.bucket.slices.size(), tensors_);
  }

  /// Otherwise the workers' weights would drift apart, and nothing would show it.
  void check_agreement(const GivenBucket& given, ByteSpan payload) const {
    if (payload.size() < sizeof(float)) fail("the workers' payloads arrived cut short");
    if (std::abs(load<float>(payload) - given.last_length) > kMostDisagreement * given.last_length) {
      give_up(
          "the plugin {} decodes one payload differently on two workers. Make decode and combine depend "
          "only on what all workers know, and draw from its seed",
          config_.plugin.path);
    }
  }

  CodecConfig config_;
  const Memory& memory_;
  PluginProcess process_;
  std::vector<GivenBucket> given_;
  size_t tensors_ = 0;
  int step_ = 1;
  double seconds_ = 0;
};

/// Only a run can tell a plugin's sizes, so these are of one that sends floats.
std::vector<RoundSize> plugin_rounds(const CodecConfig& config, const Bucket& bucket) {
  const size_t bytes = bucket.count * sizeof(float);
  return {{bytes, bytes * config.workers}};
}

std::unique_ptr<Summation> make_relay(const CodecConfig& /*config*/, const std::vector<Bucket>& /*buckets*/,
                                      Share share) {
  return std::make_unique<Relay>(share.adders);
}

}  // namespace

const CodecType kPluginCodec{.make_codec = construct<PluginCodec>,
                             .rounds = plugin_rounds,
                             .make_summation = make_relay,
                             .needs_host = true,
                             .sizes_vary = true};

}  // namespace trainctl

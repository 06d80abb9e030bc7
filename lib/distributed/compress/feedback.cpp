#include "lib/distributed/compress/feedback.h"

#include <cmath>
#include <utility>

#include "lib/distributed/compress/codec_parts.h"
#include "lib/engine/math/scalar.h"

namespace trainctl {
namespace {

/// Reading a GPU stalls it, so the sums of this many steps wait there.
constexpr int kStepsKept = 256;

float share_lost(double feedback) { return static_cast<float>(1 - feedback); }

class WatchedCodec final : public Codec {
 public:
  WatchedCodec(std::unique_ptr<Codec> codec, const CodecConfig& config, Memory& memory,
               const std::vector<Bucket>& buckets)
      : codec_(std::move(codec)),
        memory_(memory),
        keeps_residuals_(config.keeps_residuals()),
        width_(2 * std::ssize(buckets)),
        lead_(buckets.front().first * sizeof(float)),
        closing_timer_(memory.device().make_timer()) {
    memory.allocate(Space::errors, (1 + kStepsKept) * width_ * sizeof(float));
    std::vector<Op> closing;
    for (int bucket = 0; bucket < std::ssize(buckets); ++bucket) {
      const auto [residuals, velocity, pull_residuals] = codec_->feedback(bucket);
      const auto sum = [&](int side) { return row(0).channels(2 * bucket + side, 1); };
      Opening& opening = openings_.emplace_back(Opening{{}, memory.device().make_timer()});
      if (!residuals) continue;
      opening.ops = Executable({op::SumSquares{buckets[bucket].in(Space::gradients), velocity, residuals,
                                               sum(0), config.momentum_first}},
                               memory);
      closing.emplace_back(op::SumSquares{.x = residuals, .sum = sum(1)});
      for (const View& kept : {residuals, pull_residuals}) {
        if (kept && config.feedback < 1)
          closing.emplace_back(op::MoveAverage{.average = kept, .share = share_lost(config.feedback)});
      }
    }
    closing_ = Executable(closing, memory);
  }

  void begin_step(int step) override { codec_->begin_step(step); }
  void start(int bucket) override {
    launch_timed(openings_[bucket].ops, *openings_[bucket].timer);
    codec_->start(bucket);
  }
  Payload payload(int bucket) override { return codec_->payload(bucket); }
  bool accept(int bucket, const PayloadSum& sum) override { return codec_->accept(bucket, sum); }
  void reduce(int bucket) override {
    launch_timed(openings_[bucket].ops, *openings_[bucket].timer);
    codec_->reduce(bucket);
  }

  void end_step() override {
    codec_->end_step();
    launch_timed(closing_, *closing_timer_);
    memory_.copy(row(++kept_), memory_, row(0));
    if (kept_ == kStepsKept) tally_kept();
  }

  ErrorTally take_errors() override {
    tally_kept();
    return std::exchange(tally_, {});
  }

  double take_seconds() override {
    double seconds = codec_->take_seconds() + closing_timer_->take_seconds();
    for (const Opening& opening : openings_) seconds += opening.timer->take_seconds();
    return seconds;
  }

  void declare(State& state) override {
    std::vector<View> residuals, velocities;
    for (int bucket = 0; bucket < std::ssize(openings_); ++bucket) {
      if (keeps_residuals_) residuals.push_back(codec_->feedback(bucket).residuals);
      velocities.push_back(codec_->feedback(bucket).velocity);
    }
    declare_views(state, {"residual", StateKey::Sharing::summed, StateKey::Layout::as_buckets}, memory_,
                  residuals, lead_);
    declare_views(state, {"velocity", StateKey::Sharing::summed, StateKey::Layout::as_buckets}, memory_,
                  velocities, lead_);
    codec_->declare(state);
  }

 private:
  struct Opening {
    Executable ops;
    std::unique_ptr<DeviceTimer> timer;
  };

  /// For each bucket, the squares of what the codec was given and of what it left. Row 0 is this step's.
  View row(int index) const { return View::floats(Space::errors, index * width_, width_); }

  void tally_kept() {
    const auto sums = memory_.download<float>(View::floats(Space::errors, width_, kept_ * width_));
    for (auto next = sums.begin(); kept_ > 0; --kept_, ++tally_.steps) {
      std::array<double, 2> squares{};
      for (int64_t i = 0; i < width_; ++i) squares[i % 2] += *next++;
      if (squares[0] != 0) tally_.sum += std::sqrt(squares[1] / squares[0]);
    }
  }

  std::unique_ptr<Codec> codec_;
  const Memory& memory_;
  bool keeps_residuals_;
  int64_t width_;
  size_t lead_;
  std::vector<Opening> openings_;
  Executable closing_;
  std::unique_ptr<DeviceTimer> closing_timer_;
  int kept_ = 0;
  ErrorTally tally_;
};

}  // namespace

std::unique_ptr<Codec> watch_feedback(std::unique_ptr<Codec> codec, const CodecConfig& config, Memory& memory,
                                      const std::vector<Bucket>& buckets) {
  return std::make_unique<WatchedCodec>(std::move(codec), config, memory, buckets);
}

void fade(std::span<float> residuals, double feedback) {
  if (feedback == 1) return;
  for (float& residual : residuals) residual = math::moved_average(residual, 0, share_lost(feedback));
}

}  // namespace trainctl

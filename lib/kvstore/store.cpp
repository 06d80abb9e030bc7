#include "lib/kvstore/store.h"

#include <deque>
#include <utility>

#include "lib/core/stopwatch.h"

namespace trainctl {
namespace {

class SoloStore final : public Store {
 public:
  explicit SoloStore(const StoreSite& site) : optimizer_(site.memory, {joined(site.buckets)}, site.rule) {}

  std::vector<Op> closing_ops() const override { return {optimizer_.op(0)}; }
  void begin_step(const StepInfo& step) override {
    stop_ = step.request_stop;
    optimizer_.begin_step(step.number, step.rate);
  }
  void bucket_ready(int /*bucket*/) override {}
  bool finish_step() override { return stop_; }
  int first_bad_step(Reading reading) const override { return optimizer_.first_bad_step(reading); }
  StoreReport end_epoch() override { return {}; }

 private:
  Optimizer optimizer_;
  bool stop_ = false;
};

class ExchangeStore final : public Store {
 public:
  ExchangeStore(const StoreSite& site, const CodecConfig& codec, std::unique_ptr<Exchange> exchange)
      : optimizer_(site.memory, site.buckets, site.rule),
        codec_(make_codec(codec, site.memory, site.buckets)),
        exchange_(std::move(exchange)),
        track_(site.track),
        // Waiting for the newest bucket would idle a GPU; waiting for the one before leaves it a segment to
        // run.
        lag_(site.memory.device().info().asynchronous ? 1 : 0) {}

  void begin_step(const StepInfo& step) override {
    step_ = step;
    stop_ = false;
    codec_->begin_step(step.number);
    optimizer_.begin_step(step.number, step.rate);
  }

  void bucket_ready(int bucket) override {
    {
      const Span span(track_, Activity::encode, bucket);
      codec_->start(bucket, step_.is_first);
    }
    encoded_.push_back(bucket);
    ++unfinished_;
    push_encoded(encoded_, lag_);
    const bool any_order = !exchange_->needs_order();
    if (any_order) push_encoded(later_rounds_, 0);
    while (apply_a_sum(false)) {
      if (any_order && lag_ == 0) push_encoded(later_rounds_, 0);
    }
  }

  bool finish_step() override {
    while (unfinished_ > 0) {
      push_encoded(encoded_, 0);
      push_encoded(later_rounds_, 0);
      apply_a_sum(true);
    }
    return stop_;
  }

  int first_bad_step(Reading reading) const override { return optimizer_.first_bad_step(reading); }

  Codec* codec() override { return codec_.get(); }
  Summation* summation() override { return exchange_->summation(); }
  double seconds_waited() const override { return wait_seconds_; }

  StoreReport end_epoch() override {
    return {codec_->take_seconds(), std::exchange(wait_seconds_, 0), exchange_->end_epoch()};
  }

 private:
  void push_encoded(std::deque<int>& buckets, size_t leave) {
    for (; buckets.size() > leave; buckets.pop_front()) {
      const Payload payload = codec_->payload(buckets.front());
      const ScopedTimer timer(wait_seconds_);
      const Span span(track_, Activity::push, buckets.front(), payload.codes.size() + payload.floats.size());
      exchange_->push(push_header(step_, buckets.front()), payload);
    }
  }

  std::optional<Pulled> pull(bool wait) {
    const ScopedTimer timer(wait_seconds_);
    const Span span(wait ? track_ : nullptr, Activity::wait);
    return exchange_->pull(wait);
  }

  bool apply_a_sum(bool wait) {
    const std::optional<Pulled> pulled = pull(wait);
    if (!pulled) return false;
    const Span span(track_, Activity::apply, pulled->bucket,
                    pulled->sum.counts.size() + pulled->sum.floats.size());
    stop_ = stop_ || pulled->stop;
    if (codec_->accept(pulled->bucket, pulled->sum)) {
      optimizer_.update(pulled->bucket);
      --unfinished_;
    } else {
      later_rounds_.push_back(pulled->bucket);
    }
    return true;
  }

  Optimizer optimizer_;
  std::unique_ptr<Codec> codec_;
  std::unique_ptr<Exchange> exchange_;
  Track* track_;
  size_t lag_;
  StepInfo step_;
  std::deque<int> encoded_;
  // Under all-reduce these wait for the last first round, so that every worker pushes in the same order.
  std::deque<int> later_rounds_;
  int unfinished_ = 0;
  bool stop_ = false;
  double wait_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Store> make_solo_store(const StoreSite& site) { return std::make_unique<SoloStore>(site); }

std::unique_ptr<Store> make_exchange_store(StoreSite site, CodecConfig codec,
                                           std::unique_ptr<Exchange> exchange) {
  move_momentum_into_codec(codec, site.rule);
  return std::make_unique<ExchangeStore>(site, codec, std::move(exchange));
}

}  // namespace trainctl

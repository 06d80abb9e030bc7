#include "lib/distributed/kvstore/store.h"

#include <deque>
#include <utility>

#include "lib/base/core/stopwatch.h"

namespace trainctl {
namespace {

class SoloStore final : public Store {
 public:
  Sums sums() const override { return Sums::at_once; }
  void begin_step(const StepInfo& step) override { stop_ = step.request_stop; }
  bool finish_step() override { return stop_; }

 private:
  bool stop_ = false;
};

class ExchangeStore final : public Store {
 public:
  ExchangeStore(const StoreSite& site, const CodecConfig& codec, std::unique_ptr<Exchange> exchange)
      : codec_(make_codec(codec, site.memory, site.buckets)),
        exchange_(std::move(exchange)),
        track_(site.track),
        buckets_(static_cast<int>(site.buckets.size())),
        // Waiting for the newest bucket would idle a GPU; waiting for the one before leaves it a segment to
        // run.
        lag_(site.memory.device().info().asynchronous ? 1 : 0) {}

  Sums sums() const override { return Sums::pulled; }

  void begin_step(const StepInfo& step) override {
    step_ = step;
    stop_ = is_all_pushed_ = false;
    codec_->begin_step(step.number);
  }

  void push(int bucket) override {
    {
      const Span span(track_, Activity::encode, bucket);
      codec_->start(bucket);
    }
    encoded_.push_back(bucket);
    ++unfinished_;
    is_all_pushed_ = bucket + 1 == buckets_;
    push_encoded(encoded_, lag_);
    if (!exchange_->needs_order()) push_encoded(later_rounds_, 0);
  }

  std::optional<int> pull(bool wait) override {
    while (unfinished_ > 0) {
      if (is_all_pushed_) push_encoded(encoded_, 0);
      if (is_all_pushed_ || (lag_ == 0 && !exchange_->needs_order())) push_encoded(later_rounds_, 0);
      const std::optional<Pulled> pulled = receive(wait);
      if (!pulled) break;
      const Span span(track_, Activity::apply, pulled->bucket,
                      pulled->sum.counts.size() + pulled->sum.floats.size());
      stop_ = stop_ || pulled->stop;
      if (codec_->accept(pulled->bucket, pulled->sum)) {
        --unfinished_;
        return pulled->bucket;
      }
      later_rounds_.push_back(pulled->bucket);
    }
    return std::nullopt;
  }

  bool finish_step() override {
    codec_->end_step();
    return stop_;
  }

  void declare(State& state) override {
    codec_->declare(state);
    if (Summation* summation = exchange_->summation()) summation->declare(state);
  }

  double seconds_waited() const override { return wait_seconds_; }

  StoreReport end_epoch() override {
    return {codec_->take_seconds(), std::exchange(wait_seconds_, 0), exchange_->end_epoch(),
            codec_->take_errors()};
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

  std::optional<Pulled> receive(bool wait) {
    const ScopedTimer timer(wait_seconds_);
    const Span span(wait ? track_ : nullptr, Activity::wait);
    return exchange_->pull(wait);
  }

  std::unique_ptr<Codec> codec_;
  std::unique_ptr<Exchange> exchange_;
  Track* track_;
  int buckets_;
  size_t lag_;
  StepInfo step_;
  std::deque<int> encoded_;
  // Under all-reduce these wait for the last first round, so that every worker pushes in the same order.
  std::deque<int> later_rounds_;
  int unfinished_ = 0;
  bool is_all_pushed_ = false;
  bool stop_ = false;
  double wait_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Store> make_solo_store() { return std::make_unique<SoloStore>(); }

std::unique_ptr<Store> make_exchange_store(const StoreSite& site, const CodecConfig& codec,
                                           std::unique_ptr<Exchange> exchange) {
  return std::make_unique<ExchangeStore>(site, codec, std::move(exchange));
}

}  // namespace trainctl

#include "lib/kvstore/peer_store.h"

namespace trainctl {
namespace {

class PeerStore final : public Store {
 public:
  PeerStore(const StoreSite& site, const CodecConfig& codec, std::unique_ptr<PeerGroup> peers)
      : peers_(std::move(peers)),
        optimizer_(site.memory, site.buckets, site.rule),
        codec_(make_codec(codec, site.memory, site.buckets, peers_.get())),
        track_(site.track),
        overlaps_(site.memory.device().info().asynchronous) {}

  void begin_step(const StepInfo& step) override {
    step_ = step;
    step_.request_stop = peers_->agree(step.request_stop);
    ready_ = applied_ = 0;
    codec_->begin_step(step.number);
    optimizer_.begin_step(step.number, step.rate);
  }

  void bucket_ready(int bucket) override {
    ready_ = bucket + 1;
    // On the CPU nothing runs beside backward, and meeting here would only make each replica wait for the
    // slowest.
    if (overlaps_) apply_what_is_ready();
  }

  bool finish_step() override {
    apply_what_is_ready();
    return step_.request_stop;
  }

  int first_bad_step(Reading reading) const override {
    const int step = optimizer_.first_bad_step(reading);
    peers_->check();
    return step;
  }

  StoreReport end_epoch() override {
    StoreReport report = peers_->take_report();
    report.codec_seconds = codec_->take_seconds();
    return report;
  }

  void abandon(const std::exception& cause) noexcept override { peers_->abandon(cause); }
  Codec* codec() override { return codec_.get(); }

 private:
  void apply_what_is_ready() {
    for (; applied_ < ready_; ++applied_) {
      const Span span(track_, Activity::apply, applied_);
      codec_->reduce(applied_, step_.is_first);
      optimizer_.update(applied_);
    }
  }

  std::unique_ptr<PeerGroup> peers_;
  Optimizer optimizer_;
  std::unique_ptr<Codec> codec_;
  Track* track_;
  bool overlaps_;
  StepInfo step_;
  int ready_ = 0;
  int applied_ = 0;
};

/// The inner store of every replica but the first.
class IdleStore final : public Store {
 public:
  void begin_step(const StepInfo& /*step*/) override {}
  void bucket_ready(int /*bucket*/) override {}
  bool finish_step() override { return false; }
  int first_bad_step(Reading /*reading*/) const override { return 0; }
  StoreReport end_epoch() override { return {}; }
};

class GatheringStore final : public Store {
 public:
  GatheringStore(const StoreSite& site, std::unique_ptr<PeerGroup> peers, std::unique_ptr<Store> inner)
      : peers_(std::move(peers)), inner_(std::move(inner)), weights_(*peers_) {
    Placement placement;
    for (const Bucket& bucket : site.buckets) {
      const View gradient = bucket.in(Space::gradients);
      sums_.emplace_back(*peers_).sum(gradient, gradient, placement, true);
    }
    placement.allocate(site.memory);
    for (Route& sum : sums_) sum.prepare(site.memory);
    weights_.broadcast(site.memory.whole(Space::weights));
  }

  void begin_step(const StepInfo& step) override { inner_->begin_step(step); }

  void bucket_ready(int bucket) override {
    sums_[bucket].launch();
    inner_->bucket_ready(bucket);
  }

  bool finish_step() override {
    const bool stop = peers_->agree(inner_->finish_step());
    weights_.launch();
    return stop;
  }

  /// The traffic is that between ranks alone.
  StoreReport end_epoch() override {
    StoreReport report = inner_->end_epoch();
    weights_.launch();  // The inner store may have replaced them with the epoch's.
    report.wait_seconds += peers_->take_report().wait_seconds;
    return report;
  }

  int first_bad_step(Reading reading) const override { return inner_->first_bad_step(reading); }
  Codec* codec() override { return inner_->codec(); }
  Summation* summation() override { return inner_->summation(); }
  double seconds_waited() const override { return inner_->seconds_waited(); }

 private:
  std::unique_ptr<PeerGroup> peers_;
  std::unique_ptr<Store> inner_;
  std::vector<Route> sums_;
  Route weights_;
};

}  // namespace

Stores make_peer_stores(const std::vector<StoreSite>& sites, const Links& links, const CodecConfig& codec,
                        std::vector<std::unique_ptr<Collective>> collectives) {
  Stores stores;
  for (auto& peers : PeerGroup::join(sites, links, std::move(collectives))) {
    StoreSite site = sites[stores.size()];
    CodecConfig own = codec;
    move_momentum_into_codec(own, site.rule);
    stores.push_back(std::make_unique<PeerStore>(site, own, std::move(peers)));
  }
  return stores;
}

Stores make_stores_behind(std::unique_ptr<Store> inner, const std::vector<StoreSite>& sites,
                          const Links& links) {
  Stores stores;
  stores.push_back(std::move(inner));
  if (sites.size() == 1) return stores;
  while (stores.size() < sites.size()) stores.push_back(std::make_unique<IdleStore>());
  auto peers = PeerGroup::join(sites, links, {});
  for (size_t i = 0; i < sites.size(); ++i)
    stores[i] = std::make_unique<GatheringStore>(sites[i], std::move(peers[i]), std::move(stores[i]));
  return stores;
}

}  // namespace trainctl

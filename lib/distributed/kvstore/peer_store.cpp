#include "lib/distributed/kvstore/peer_store.h"

namespace trainctl {
namespace {

class PeerStore final : public Store {
 public:
  PeerStore(const StoreSite& site, const CodecConfig& codec, std::unique_ptr<PeerGroup> peers)
      : peers_(std::move(peers)),
        codec_(make_codec(codec, site.memory, site.buckets, peers_.get())),
        track_(site.track),
        overlaps_(site.memory.device().info().asynchronous) {}

  Sums sums() const override { return Sums::pulled; }

  void begin_step(const StepInfo& step) override {
    stop_ = peers_->agree(step.request_stop);
    pushed_ = summed_ = 0;
    codec_->begin_step(step.number);
  }

  void push(int bucket) override { pushed_ = bucket + 1; }

  std::optional<int> pull(bool wait) override {
    // On the CPU nothing runs beside backward, and meeting early would only make each replica wait for the
    // slowest.
    if (summed_ == pushed_ || !(wait || overlaps_)) return std::nullopt;
    const Span span(track_, Activity::apply, summed_);
    codec_->reduce(summed_);
    return summed_++;
  }

  bool finish_step() override {
    codec_->end_step();
    return stop_;
  }

  void check() const override { peers_->check(); }

  StoreReport end_epoch() override {
    StoreReport report = peers_->take_report();
    report.codec_seconds = codec_->take_seconds();
    report.errors = codec_->take_errors();
    return report;
  }

  void abandon(const std::exception& cause) noexcept override { peers_->abandon(cause); }
  void declare(State& state) override { codec_->declare(state); }

 private:
  std::unique_ptr<PeerGroup> peers_;
  std::unique_ptr<Codec> codec_;
  Track* track_;
  bool overlaps_;
  bool stop_ = false;
  int pushed_ = 0;
  int summed_ = 0;
};

/// The inner store of every replica but the first.
class IdleStore final : public Store {
 public:
  Sums sums() const override { return Sums::elsewhere; }
  bool finish_step() override { return false; }
};

class GatheringStore final : public Store {
 public:
  GatheringStore(const StoreSite& site, std::unique_ptr<PeerGroup> peers, std::unique_ptr<Store> inner)
      : peers_(std::move(peers)),
        inner_(std::move(inner)),
        weights_(*peers_),
        trained_(*peers_),
        sampled_(*peers_) {
    Placement placement;
    for (const Bucket& bucket : site.buckets) {
      const View gradient = bucket.in(Space::gradients);
      sums_.emplace_back(*peers_).sum(gradient, gradient, placement, true);
    }
    placement.allocate(site.memory);
    for (Route& sum : sums_) sum.prepare(site.memory);
    weights_.broadcast(site.memory.whole(Space::weights));
    const bool samples = site.buckets.front().is_sampled();
    if (samples) sampled_.broadcast(site.buckets.front().in(Space::weights));
    if (const std::vector dense(site.buckets.begin() + (samples ? 1 : 0), site.buckets.end()); !dense.empty())
      trained_.broadcast(joined(dense).in(Space::weights));
  }

  Sums sums() const override { return inner_->sums(); }
  /// Within a round of local steps, the inner store gives the first replica its own weights back.
  void begin_epoch() override {
    inner_->begin_epoch();
    weights_.launch();
  }
  void share_sampled_rows() override { sampled_.launch(); }
  void begin_step(const StepInfo& step) override { inner_->begin_step(step); }

  void push(int bucket) override {
    sums_[bucket].launch();
    inner_->push(bucket);
  }

  std::optional<int> pull(bool wait) override { return inner_->pull(wait); }

  bool finish_step() override {
    const bool stop = peers_->agree(inner_->finish_step());
    trained_.launch();
    return stop;
  }

  /// The traffic is that between ranks alone.
  StoreReport end_epoch() override {
    StoreReport report = inner_->end_epoch();
    weights_.launch();  // The inner store may have replaced them with the epoch's.
    report.wait_seconds += peers_->take_report().wait_seconds;
    return report;
  }

  void declare(State& state) override { inner_->declare(state); }
  double seconds_waited() const override { return inner_->seconds_waited(); }

 private:
  std::unique_ptr<PeerGroup> peers_;
  std::unique_ptr<Store> inner_;
  std::vector<Route> sums_;
  Route weights_, trained_, sampled_;  // All of them, and what changes with a step.
};

}  // namespace

Stores make_peer_stores(const std::vector<StoreSite>& sites, const Links& links, CodecConfig codec,
                        std::vector<std::unique_ptr<Collective>> collectives) {
  Stores stores;
  for (auto& peers : PeerGroup::join(sites, links, std::move(collectives))) {
    codec.worker = peers->share().index;
    stores.push_back(std::make_unique<PeerStore>(sites[codec.worker], codec, std::move(peers)));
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

#include "lib/dist/peer_store.h"

#include <utility>

#include "lib/core/stopwatch.h"

namespace trainctl {
namespace {

/// A fence orders the devices' work. A message on the link tells a thread that the fence has been recorded,
/// which must happen before it is waited for.
struct Peer {
  explicit Peer(const StoreSite& site) : memory(site.memory), updated(memory.device().make_fence()) {
    for (size_t bucket = 0; bucket < site.buckets.size(); ++bucket)
      ready.push_back(memory.device().make_fence());
  }

  const Memory& memory;
  std::unique_ptr<Fence> updated;
  std::vector<std::unique_ptr<Fence>> ready;
};

using Peers = std::shared_ptr<const std::vector<Peer>>;

class Leader final : public Store {
 public:
  Leader(const StoreSite& site, Peers peers, Transport& link, std::unique_ptr<Store> inner)
      : memory_(site.memory),
        buckets_(site.buckets),
        peers_(std::move(peers)),
        link_(link),
        inner_(std::move(inner)),
        announced_(link.size()) {
    int64_t largest = 0;
    for (const Bucket& bucket : buckets_) largest = std::max(largest, bucket.count);
    site.memory.allocate(Space::inbox, largest * sizeof(float));
    for (const Bucket& bucket : buckets_) {
      const View gradient = bucket.as_rows(Space::gradients);
      additions_.emplace_back(std::vector<Op>{op::Pointwise{
                                  View::dense(Space::inbox, 0, gradient.shape), {}, gradient, gradient}},
                              memory_);
    }
  }

  void begin_step(const StepInfo& step) override {
    std::fill(announced_.begin(), announced_.end(), 0);
    summed_ = 0;
    inner_->begin_step(step);
  }

  void bucket_ready(int bucket) override {
    announced_[0] = bucket + 1;
    while (hear(false)) {
    }
    sum_what_is_ready();
  }

  bool finish_step() override {
    while (summed_ < std::ssize(buckets_)) {
      hear(true);
      sum_what_is_ready();
    }
    const bool stop = inner_->finish_step();
    publish_weights(stop);
    return stop;
  }

  int first_bad_step() const override { return inner_->first_bad_step(); }
  Codec* codec() override { return inner_->codec(); }
  Summation* summation() override { return inner_->summation(); }
  double seconds_waited() const override { return inner_->seconds_waited(); }

  StoreReport end_epoch() override {
    // Once the others have copied the step's weights, the inner store may replace them with the epoch's.
    for (int peer = 1; peer < link_.size(); ++peer) {
      link_.receive(Channel::control, peer, true);
      memory_.device().wait_for(*peers_->at(peer).updated);
    }
    StoreReport report = inner_->end_epoch();
    publish_weights(false);
    report.wait_seconds += std::exchange(wait_seconds_, 0);
    return report;
  }

 private:
  bool hear(bool wait) {
    const ScopedTimer timer(wait_seconds_);
    const std::optional<Message> message = link_.receive(Channel::push, kAnyRank, wait);
    if (message) ++announced_[message->source];
    return message.has_value();
  }

  void sum_what_is_ready() {
    for (; summed_ < *std::min_element(announced_.begin(), announced_.end()); ++summed_) {
      const View gradient = buckets_[summed_].in(Space::gradients);
      for (auto peer = peers_->begin() + 1; peer != peers_->end(); ++peer) {
        memory_.device().wait_for(*peer->ready[summed_]);
        memory_.copy(View::dense(Space::inbox, 0, gradient.shape), peer->memory, gradient);
        additions_[summed_].launch();
      }
      inner_->bucket_ready(summed_);
    }
  }

  void publish_weights(bool stop) {
    peers_->front().updated->record();
    for (int peer = 1; peer < link_.size(); ++peer) link_.send(peer, Channel::pull, share(packed(stop)));
  }

  const Memory& memory_;
  std::vector<Bucket> buckets_;
  Peers peers_;
  Transport& link_;
  std::unique_ptr<Store> inner_;
  std::vector<Executable> additions_;
  std::vector<int> announced_;  // Buckets that each replica has finished in this step.
  int summed_ = 0;
  double wait_seconds_ = 0;
};

class Follower final : public Store {
 public:
  Follower(Peers peers, Transport& link)
      : peers_(std::move(peers)), self_(peers_->at(link.rank())), link_(link) {}

  void begin_step(const StepInfo& /*step*/) override {}

  void bucket_ready(int bucket) override {
    self_.ready[bucket]->record();
    link_.send(0, Channel::push, share({}));
  }

  bool finish_step() override {
    const auto bytes = static_cast<int64_t>(self_.memory.size(Space::weights));
    report_.traffic.pushed += bytes;
    report_.traffic.pulled += bytes;
    return take_weights();
  }

  int first_bad_step() const override { return 0; }  // The leader sees it.

  StoreReport end_epoch() override {
    self_.updated->record();
    link_.send(0, Channel::control, share({}));
    take_weights();
    return std::exchange(report_, {});
  }

 private:
  bool take_weights() {
    const ScopedTimer timer(report_.wait_seconds);
    const bool stop = load<bool>(link_.receive(Channel::pull, 0, true)->bytes);
    const View weights = self_.memory.whole(Space::weights);
    self_.memory.device().wait_for(*peers_->front().updated);
    self_.memory.copy(weights, peers_->front().memory, weights);
    return stop;
  }

  Peers peers_;
  const Peer& self_;
  Transport& link_;
  StoreReport report_;
};

class CollectiveStore final : public Store {
 public:
  CollectiveStore(const StoreSite& site, Transport& link, std::unique_ptr<Collective> collective)
      : site_(site), replicas_(link, 0), collective_(std::move(collective)), inner_(make_solo_store(site)) {}

  void begin_step(const StepInfo& step) override {
    StepInfo agreed = step;
    const ScopedTimer timer(wait_seconds_);
    agreed.request_stop = load<bool>(replicas_.broadcast(packed(step.request_stop)));
    inner_->begin_step(agreed);
  }

  /// The threads launch a collective together or not at all. Were one to fail before joining it, the others'
  /// devices would wait for ever; were one to go on and load a kernel, it might hold up the others' launches.
  void bucket_ready(int bucket) override {
    replicas_.barrier();
    collective_->all_reduce(site_.memory.at(site_.buckets[bucket].in(Space::gradients)),
                            site_.buckets[bucket].count);
    replicas_.barrier();
    inner_->bucket_ready(bucket);
  }

  bool finish_step() override { return inner_->finish_step(); }
  int first_bad_step() const override { return inner_->first_bad_step(); }
  StoreReport end_epoch() override { return {.wait_seconds = std::exchange(wait_seconds_, 0)}; }

 private:
  StoreSite site_;
  Group replicas_;
  std::unique_ptr<Collective> collective_;
  std::unique_ptr<Store> inner_;
  double wait_seconds_ = 0;
};

}  // namespace

Stores make_peer_stores(const std::vector<StoreSite>& sites, const Links& links,
                        std::unique_ptr<Store> inner) {
  Stores stores;
  if (sites.size() == 1) {
    stores.push_back(std::move(inner));
    return stores;
  }
  const auto peers = std::make_shared<const std::vector<Peer>>(sites.begin(), sites.end());
  stores.push_back(std::make_unique<Leader>(sites.front(), peers, *links.front(), std::move(inner)));
  for (size_t replica = 1; replica < sites.size(); ++replica) {
    sites.front().memory.device().connect(sites[replica].memory.device());
    sites[replica].memory.device().connect(sites.front().memory.device());
    stores.push_back(std::make_unique<Follower>(peers, *links[replica]));
  }
  return stores;
}

Stores make_collective_stores(const std::vector<StoreSite>& sites, const Links& links,
                              std::vector<std::unique_ptr<Collective>> collectives) {
  Stores stores(sites.size());
  for (size_t i = 0; i < sites.size(); ++i)
    stores[i] = std::make_unique<CollectiveStore>(sites[i], *links[i], std::move(collectives[i]));
  return stores;
}

}  // namespace trainctl

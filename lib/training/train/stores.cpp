#include "lib/training/train/stores.h"

#include "lib/distributed/kvstore/async.h"
#include "lib/distributed/kvstore/local_store.h"

namespace trainctl {
namespace {

std::unique_ptr<Store> exchanging(const StoreSite& site, CodecConfig codec, const Group& among) {
  codec.worker = among.worker_index();
  return make_exchange_store(site, codec, make_exchange(among, codec, site.buckets));
}

/// For replicas that are each a worker of their own.
Stores among_devices(const RunConfig& config, const std::vector<StoreSite>& sites, const Links& links,
                     const Hardware& hardware) {
  const Layout& layout = config.layout;
  const CodecConfig& codec = config.compression.codec;
  if (layout.store == StoreKind::nccl) {
    std::vector<Device*> devices(sites.size());
    for (size_t i = 0; i < sites.size(); ++i) devices[i] = &sites[i].memory.device();
    return make_peer_stores(sites, links, codec, hardware.nccl(devices));
  }
  if (sites.size() == 1) return make_stores_behind(make_solo_store(), sites, links);
  // The CPU's devices are the host, where codes have a faster way to be added.
  const bool adds_on_devices =
      layout.uses_gpus() ? !type_of(codec).needs_host : codec.kind == CodecKind::none;
  if (layout.store == StoreKind::device && adds_on_devices) return make_peer_stores(sites, links, codec);
  Stores stores(sites.size());
  for (size_t i = 0; i < sites.size(); ++i) stores[i] = exchanging(sites[i], codec, Group(*links[i], 0));
  return stores;
}

/// The stores that `make` gives for these sites. Under local steps these stores sum the changes of rounds,
/// and each site meets the other workers in its group.
Stores in_any_rounds(const LocalSteps& steps, const std::vector<StoreSite>& sites,
                     const std::vector<Group>& groups, Store::Sums sums,
                     const std::function<Stores(const std::vector<StoreSite>&)>& make) {
  if (!steps.are_taken()) return make(sites);
  std::vector<std::unique_ptr<OuterOptimizer>> outers;
  std::vector<StoreSite> of_changes;
  for (const StoreSite& site : sites) {
    outers.push_back(std::make_unique<OuterOptimizer>(site.memory, site.buckets, steps, groups[0].workers()));
    of_changes.push_back({outers.back()->memory(), site.buckets, site.track});
  }
  Stores stores = make(of_changes);
  for (size_t i = 0; i < sites.size(); ++i)
    stores[i] =
        make_local_store(std::move(outers[i]), std::move(stores[i]), sites[i], steps, groups[i], sums);
  return stores;
}

}  // namespace

Stores make_stores(const RunConfig& config, const std::vector<StoreSite>& sites, const Group& group,
                   const Links& links, const Hardware& hardware) {
  const CodecConfig& codec = config.compression.codec;
  const LocalSteps& local = config.compression.local;
  if (config.layout.is_asynchronous())
    return make_stores_behind(make_async_store(sites.front(), codec, group), sites, links);
  if (!config.layout.is_distributed()) {
    const auto among = [&](const std::vector<StoreSite>& where) {
      return among_devices(config, where, links, hardware);
    };
    std::vector<Group> threads;
    for (const auto& link : links) threads.emplace_back(*link, 0);
    return in_any_rounds(local, sites, threads, Store::Sums::at_once, among);
  }
  const auto among_ranks = [&](const std::vector<StoreSite>& where) {
    Stores one;
    one.push_back(exchanging(where.front(), codec, group));
    return one;
  };
  const Store::Sums sums = sites.size() == 1 ? Store::Sums::at_once : Store::Sums::pulled;
  return make_stores_behind(
      std::move(in_any_rounds(local, {sites.front()}, {group}, sums, among_ranks).front()), sites, links);
}

}  // namespace trainctl

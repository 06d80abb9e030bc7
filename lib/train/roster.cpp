#include "lib/train/roster.h"

#include "lib/dist/host.h"
#include "lib/dist/mpi_transport.h"
#include "lib/train/version.h"

namespace trainctl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSummary, name, train_examples, val_examples, class_names, fingerprint,
                                   notices, skipped_images, large_images, streams)

namespace {

/// On rank 0, an array with each rank's value.
Json gather_json(const Group& group, const Json& mine) {
  Json all = Json::array();
  for (const Bytes& bytes : group.gather(copy_of(bytes_of(json_text(mine)))))
    all.push_back(Json::parse(text_of(bytes)));
  return all;
}

Json merge_roster(const Group& group, const Json& ranks) {
  const Json& first = ranks.at(group.servers());
  Json roster{{"data", first.at("data")}, {"workers_in_pool", Json::object()}};
  for (size_t rank = group.servers(); rank < ranks.size(); ++rank) {
    const Json& worker = ranks[rank];
    if (worker.at("data").at("fingerprint") != first.at("data").at("fingerprint")) {
      refuse(
          "the data of rank {} on {} differs from that of rank {} on {}. Put the same files at --data-dir on "
          "every worker",
          rank, worker.at("host").get<std::string>(), group.servers(), first.at("host").get<std::string>());
    }
    const auto pool = worker.at("pool").get<std::string>();
    roster["workers_in_pool"][pool] = roster["workers_in_pool"].value(pool, 0) + 1;
  }
  return roster;
}

}  // namespace

Roster exchange_roster(const Group& group, const Data* data) {
  const CorePool pool = core_pool();
  Json mine{{"host", host_name()}, {"pool", pool.identity}};
  if (data != nullptr) mine["data"] = nlohmann::json(summarize(*data));
  const Json ranks = gather_json(group, mine);
  const Bytes merged =
      group.broadcast(group.is_root() ? copy_of(bytes_of(json_text(merge_roster(group, ranks)))) : Bytes{});
  const auto roster = nlohmann::json::parse(text_of(merged));
  const int neighbours = roster.at("workers_in_pool").value(pool.identity, 1);
  return {roster.at("data").get<DataSummary>(), std::max(1, pool.cores / neighbours), neighbours};
}

Json gather_system(const Group& group, const std::vector<DeviceInfo>& devices, bool uses_mpi) {
  Json mine{{"host", host_name()}, {"devices", Json::array()}};
  for (const DeviceInfo& device : devices) {
    mine["backend"] = device.backend;
    mine["devices"].push_back(device.name);
    mine["threads"] = mine.value("threads", 0) + device.threads;
    mine["libraries"] = device.libraries;
  }
  const Json ranks = gather_json(group, mine);
  if (!group.is_root()) return {};
  const Json& first = ranks.at(group.servers());
  Json system{
      {"version", version()},           {"backend", first.at("backend")},     {"devices", Json::array()},
      {"threads", first.at("threads")}, {"libraries", first.at("libraries")}, {"hosts", Json::array()}};
  if (uses_mpi) system["libraries"]["mpi"] = mpi_version();
  for (const Json& rank : ranks) {
    system["hosts"].push_back(rank.at("host"));
    for (const Json& device : rank.at("devices")) system["devices"].push_back(device);
  }
  return system;
}

}  // namespace trainctl

#include "lib/training/train/roster.h"

#include "lib/base/core/version.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/units.h"
#include "lib/distributed/comm/host.h"
#include "lib/distributed/comm/measure_link.h"
#include "lib/distributed/compress/plugin_process.h"
#include "lib/engine/layers/stored_graph.h"
#include "lib/training/config/options.h"
#include "lib/training/config/recorded.h"

namespace trainctl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSummary, name, train_examples, val_examples, class_names, fingerprint,
                                   notices, skipped_images, large_images, streams, class_counts, aspect,
                                   held_out, content, val_fingerprint, test_examples, validates_on_test,
                                   holds_nothing_out, has_seen_images, trained_on, pixel_range,
                                   test_fingerprint)

namespace {

Json merge_roster(const Group& group, const Json& ranks) {
  const Json& first = ranks.at(group.servers());
  Json roster{{"data", first.at("data")}, {"notices", Json::array()}};
  roster["has_one_host"] = std::all_of(ranks.begin(), ranks.end(),
                                       [&](const Json& rank) { return rank.at("host") == first.at("host"); });
  std::map<std::string, int> workers_on_host, workers_in_pool;
  for (size_t rank = group.servers(); rank < ranks.size(); ++rank)
    ++workers_in_pool[ranks[rank].at("pool").get<std::string>()];
  for (size_t rank = group.servers(); rank < ranks.size(); ++rank) {
    const Json& worker = ranks[rank];
    const auto differs = [&](const char* key) {
      return worker.at("data").at(key) != first.at("data").at(key);
    };
    if (differs("fingerprint") || differs("test_fingerprint")) {
      refuse(
          "the data of rank {} on {} differs from that of rank {} on {}. Put the same files at --data-dir on "
          "every worker",
          rank, worker.at("host").get<std::string>(), group.servers(), first.at("host").get<std::string>());
    }
    const auto host = worker.at("host").get<std::string>();
    if (worker.at("is_bound") == true && roster["notices"].empty()) {
      roster["notices"].push_back(fmt::format(
          "rank {} on {} is bound to one core, and trains on that alone. Give mpirun --bind-to none, or srun "
          "--cpus-per-task",
          rank, host));
    }
    roster["places"].push_back(workers_on_host[host]++);
    const auto is_beside = [&](const Json& other) { return other.at("machine") == worker.at("machine"); };
    const auto first_worker = ranks.begin() + group.servers();
    roster["servers_beside"].push_back(std::count_if(ranks.begin(), first_worker, is_beside));
    roster["workers_beside"].push_back(std::count_if(first_worker, ranks.end(), is_beside));
    roster["cores"].push_back(worker.at("cores"));
    roster["neighbours"].push_back(workers_in_pool.at(worker.at("pool").get<std::string>()));
  }
  return roster;
}

}  // namespace

Json gather_json(const Group& group, const Json& mine) {
  Json all = Json::array();
  for (const Bytes& bytes : group.gather(copy_of(bytes_of(json_text(mine)))))
    all.push_back(Json::parse(text_of(bytes)));
  return all;
}

Json broadcast_json(const Group& group, const Json& from_root) {
  return Json::parse(text_of(group.broadcast(copy_of(bytes_of(json_text(from_root))))));
}

void check_agreement(const Group& group, const Settings& typed) {
  Json config = config_of(as_given(typed));
  config["gpus"] = names_devices(typed) ? counted(std::ssize(config["gpus"]), "GPU") : "its default";
  for (const auto& item : config.items()) {
    const Meaning meaning = meaning_of(item.key());
    const bool is_of_the_host =
        meaning.is_incidental() && meaning.effect != Effect::none && item.key() != "shares";
    if (is_of_the_host || (!meaning.follows.empty() && !has(typed, item.key()))) item.value() = nullptr;
  }
  const Json ranks = gather_json(group, {{"host", host_name()}, {"version", version()}, {"config", config}});
  for (size_t rank = 1; rank < ranks.size(); ++rank) {
    const Json& other = ranks[rank];
    const std::string who = fmt::format("rank {} on {}", rank, other.at("host").get<std::string>());
    if (other.at("version") != version()) {
      refuse("{} is trainctl {}, and rank 0 is {}. Install the same version on every host", who,
             other["version"].get<std::string>(), version());
    }
    for (const auto& item : ranks[0].at("config").items()) {
      const Json theirs = other.at("config").value(item.key(), Json());
      if (theirs == item.value()) continue;
      refuse("{} has --{} {}, and rank 0 has {}. Give every rank the same options", who, item.key(),
             theirs.dump(), item.value().dump());
    }
  }
  group.broadcast();  // No rank acts on options that the others may not share.
}

std::optional<ModelCard> broadcast_card(const Group& group, const std::optional<ModelCard>& from_root) {
  const Json shared = broadcast_json(group, from_root ? Json(from_root->to_text()) : Json());
  if (shared.is_null()) return std::nullopt;
  return ModelCard::from_text(shared.get<std::string>(), "--init-weights",
                              broadcast_graph(group, from_root ? from_root->spec.graph : nullptr));
}

std::shared_ptr<const Graph> broadcast_graph(const Group& group,
                                             const std::shared_ptr<const Graph>& from_root) {
  const Bytes text = group.broadcast(from_root ? copy_of(bytes_of(graph_to_text(*from_root))) : Bytes{});
  return text.empty() ? nullptr : std::make_shared<Graph>(graph_from_text(text_of(text), "rank 0"));
}

std::string broadcast_plugin(const Group& group, const RunConfig& config) {
  const std::string& path = config.compression.codec.plugin.path;
  if (path.empty()) return "";
  return std::string(
      text_of(group.broadcast(group.is_root() ? copy_of(bytes_of(read_plugin(path))) : Bytes{})));
}

Roster exchange_roster(const Group& group, const DataSummary& data) {
  const CorePool pool = core_pool();
  Json mine{{"host", host_name()},
            {"machine", machine_identity()},
            {"pool", pool.identity},
            {"cores", pool.cores},
            {"is_bound", launched_rank() && is_bound_to_a_core()}};
  if (group.is_worker()) mine["data"] = nlohmann::json(data);
  const Json ranks = gather_json(group, mine);
  const nlohmann::json roster = broadcast_json(group, group.is_root() ? merge_roster(group, ranks) : Json());
  // A server takes the first worker's figures, which are the ones that the run records.
  const int worker = std::max(0, group.worker_index());
  const int neighbours = roster.at("neighbours").at(worker);
  return {roster.at("data").get<DataSummary>(),
          std::max(1, roster.at("cores").at(worker).get<int>() / neighbours),
          neighbours,
          roster.at("places").at(worker),
          roster.at("workers_beside").at(worker),
          roster.at("servers_beside").at(worker),
          roster.at("notices"),
          roster.at("has_one_host")};
}

Json gather_system(const Group& group, const std::vector<DeviceInfo>& devices, size_t planned_bytes) {
  Json mine{{"host", host_name()}, {"devices", Json::array()}, {"planned_bytes", planned_bytes}};
  for (const DeviceInfo& device : devices) {
    mine["backend"] = device.backend;
    mine["devices"].push_back(device.name);
    mine["threads"] = mine.value("threads", 0) + device.threads;
    mine["libraries"] = device.libraries;
    mine["bfloat16"] = device.multiplies_bfloat16;
    mine["simulated"] = device.simulated;
  }
  const Json ranks = gather_json(group, mine);
  // The probe's bytes count as the job's, so it times one link: to another host, if there is one.
  const auto elsewhere = std::find_if(ranks.begin(), ranks.end(),
                                      [&](const Json& rank) { return rank.at("host") != mine["host"]; });
  const Link link =
      glance_at_link(group, elsewhere != ranks.end() ? static_cast<int>(elsewhere - ranks.begin())
                                                     : group.transport().size() - 1);
  if (!group.is_root()) return {};
  const Json& first = ranks.at(group.servers());
  Json system{
      {"version", version()},           {"backend", first.at("backend")},     {"devices", Json::array()},
      {"threads", first.at("threads")}, {"libraries", first.at("libraries")}, {"hosts", Json::array()}};
  system["bfloat16_instructions"] = first.at("bfloat16");
  system["planned_bytes"] = first.at("planned_bytes");
  if (first.at("simulated")) system["simulated"] = true;
  if (const std::string mpi = group.transport().library(); !mpi.empty()) system["libraries"]["mpi"] = mpi;
  if (group.transport().is_sealed()) system["sealed"] = true;
  if (ranks.size() > 1)
    system["link"] = {{"bits_per_s", std::llround(8 * link.bytes_per_second)}, {"latency_s", link.latency}};
  for (const Json& rank : ranks) {
    system["hosts"].push_back(rank.at("host"));
    for (const Json& device : rank.at("devices")) system["devices"].push_back(device);
  }
  return system;
}

}  // namespace trainctl

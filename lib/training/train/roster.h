#pragma once

#include "lib/base/text/json.h"
#include "lib/distributed/comm/group.h"
#include "lib/training/config/resolve.h"

// What the ranks tell each other before training.
namespace trainctl {

struct Roster {
  DataSummary data;
  /// This rank's fair share of the cores that it competes for with other workers.
  int core_share = 1;
  /// Those workers, this one included.
  int neighbours = 1;
  /// Among the workers on this host, from 0.
  int place_on_host = 0;
  /// The ranks that share this worker's memory, whichever cores they are pinned to.
  int workers_on_machine = 1, servers_on_machine = 0;
  std::vector<std::string> notices;
  bool has_one_host = true;
};

/// On rank 0, an array with each rank's value.
Json gather_json(const Group& group, const Json& mine);
/// Rank 0's value.
Json broadcast_json(const Group& group, const Json& from_root);

/// Refuses unless all ranks are the same version and were given the same options, but for those of their
/// host.
void check_agreement(const Group& group, const Settings& typed);

/// Rank 0's graph, which may be null.
std::shared_ptr<const Graph> broadcast_graph(const Group& group,
                                             const std::shared_ptr<const Graph>& from_root);

/// Rank 0's card of --init-weights.
std::optional<ModelCard> broadcast_card(const Group& group, const std::optional<ModelCard>& from_root);

/// The text of rank 0's --gc-plugin, if the run has one. No other host needs the file.
std::string broadcast_plugin(const Group& group, const RunConfig& config);

/// Refuses if the workers' data differ. A server's is not read.
Roster exchange_roster(const Group& group, const DataSummary& data);

/// On rank 0, the `system` of result.json. Servers pass no devices.
Json gather_system(const Group& group, const std::vector<DeviceInfo>& devices, size_t planned_bytes);

}  // namespace trainctl

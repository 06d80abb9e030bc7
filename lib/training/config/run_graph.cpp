#include <fmt/ranges.h>

#include "lib/base/text/text.h"
#include "lib/engine/graph/sampling.h"
#include "lib/training/config/resolve.h"
#include "lib/training/config/run_update.h"

namespace trainctl {
namespace {

int frozen_stages(const std::string& freeze, const Graph& graph, const std::string& network) {
  const int body = static_cast<int>(graph.stages.size()) - 1;
  const int count = has_word("body all", freeze) ? body
                    : freeze == "none"           ? 0
                                                 : parse_number<int>(freeze).value_or(-1);
  if (count < 0 || count > body) {
    refuse(
        "--freeze {} does not fit {}, which has {} stages before its classifier: {}. Use 1 to {}, body, all "
        "or none",
        freeze, network, body, fmt::join(std::span(graph.stages).first(body), ", "), body);
  }
  return count;
}

}  // namespace

Graph build_graph(const RunConfig& c) {
  Graph graph = build_model(c.model.spec);
  const std::string& network = c.model.spec.network;
  if (c.tuning.freezes_statistics && graph.statistics.entries().empty())
    refuse("--freeze-statistics is for BatchNorm, which {} does not have. Drop it", network);
  graph.frozen_stages = frozen_stages(c.tuning.freeze, graph, network);
  stage_rates(c, graph);  // Factors that do not fit are refused before any long work.
  if (c.optimizer.sampled_classes == 0) return graph;
  if (!graph.has_classifier())
    refuse(
        "--sample-classes needs a last convolution or linear layer with an output for each class, which {} "
        "does not have. Drop the flag",
        network);
  if (c.compression.codec.kind != CodecKind::none && graph.frozen_stages + 1 == std::ssize(graph.stages))
    refuse("sampled rows travel as floats, so with a frozen body --gc-type has nothing to compress. Drop it");
  sample_classes(graph, c.optimizer.sampled_classes);
  return graph;
}

}  // namespace trainctl

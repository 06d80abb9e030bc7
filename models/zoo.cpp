#include "models/zoo.h"

#include "lib/core/error.h"
#include "lib/core/text.h"
#include "models/families.h"

namespace trainctl {
namespace {

constexpr int kMostLayers = 1202;

int layers_of(const std::string& network) { return parse_number<int>(network.substr(6)).value_or(0); }

}  // namespace

std::string canonical_network(const std::string& typed, int layers) {
  std::string name = lower_case(trimmed(typed));
  if (name == "resnet") name += std::to_string(layers != 0 ? layers : 110);
  const int depth = name.starts_with("resnet") ? layers_of(name) : 0;
  if (depth < 8 || depth > kMostLayers || depth % 6 != 2 || depth == 50 || depth == 152) {
    refuse("--network {} is not in the zoo: use resnet(6n+2), such as resnet20.{}", typed,
           suggestion(name, {"resnet20", "resnet56", "resnet110"}));
  }
  if (layers != 0 && layers != depth)
    refuse("--num-layers {} contradicts --network {}. Drop one", layers, typed);
  return fmt::format("resnet{}", depth);
}

Graph build_model(const ModelSpec& spec) { return preactivation_resnet(spec, layers_of(spec.network)); }

}  // namespace trainctl

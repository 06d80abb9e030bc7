#include "models/zoo.h"

#include "lib/core/error.h"
#include "lib/core/text.h"
#include "models/families.h"

namespace trainctl {
namespace {

constexpr int kMostLayers = 1202;

/// The number that a name ends in, or 0.
int layers_of(const std::string& network) {
  return parse_number<int>(network.substr(network.find_last_not_of("0123456789") + 1)).value_or(0);
}

std::optional<Family> find_family(const std::string& network) {
  if (network == "squeezenet1.0" || network == "squeezenet1.1") return Family::squeezenet;
  const int layers = layers_of(network);
  if (layers < 8 || layers > kMostLayers) return std::nullopt;
  if (network == fmt::format("densenet{}", layers) && layers % 6 == 4) return Family::densenet;
  if (network != fmt::format("resnet{}", layers)) return std::nullopt;
  if (layers == 18 || layers == 34 || layers == 50 || layers == 101 || layers == 152) return Family::resnet;
  return layers % 6 == 2 ? std::optional(Family::preactivation_resnet) : std::nullopt;
}

}  // namespace

std::string canonical_network(const std::string& typed, int layers) {
  std::string name = lower_case(trimmed(typed));
  if (name == "resnet") name += std::to_string(layers != 0 ? layers : 110);
  if (name == "densenet") name += std::to_string(layers != 0 ? layers : 100);
  if (name.starts_with("squeezenet1_")) name[name.find('_')] = '.';  // torchvision's spelling.
  if (!is_in_zoo(name)) {
    refuse(
        "--network {} is not in the zoo, which has resnet(6n+2), resnet18 to 152, densenet(6n+4), "
        "squeezenet1.0 and 1.1.{} "
        "See `trainctl models`",
        typed, suggestion(name, well_known_networks()));
  }
  if (layers != 0 && (layers != layers_of(name) || family_of(name) == Family::squeezenet)) {
    refuse("--num-layers {} contradicts --network {}. Drop one", layers, typed);
  }
  return name;
}

Family family_of(const std::string& network) { return find_family(network).value(); }

bool is_in_zoo(const std::string& network) { return find_family(network).has_value(); }

double default_dropout(const std::string& network) {
  return family_of(network) == Family::squeezenet ? 0.5 : 0;
}

Graph build_model(const ModelSpec& spec) {
  const int layers = layers_of(spec.network);
  const auto dropout = static_cast<float>(spec.dropout.value_or(default_dropout(spec.network)));
  switch (family_of(spec.network)) {
    case Family::preactivation_resnet: return preactivation_resnet(spec, layers, dropout);
    case Family::resnet: return resnet(spec, layers, dropout);
    case Family::densenet: return densenet(spec, layers, dropout);
    case Family::squeezenet: break;
  }
  return squeezenet(spec, spec.network == "squeezenet1.1", dropout);
}

std::vector<std::string> well_known_networks() {
  return {"resnet8",    "resnet20",    "resnet56",      "resnet110",    "resnet18",
          "resnet34",   "resnet50",    "resnet101",     "resnet152",    "densenet22",
          "densenet40", "densenet100", "squeezenet1.0", "squeezenet1.1"};
}

}  // namespace trainctl

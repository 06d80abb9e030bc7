#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/graph/graph.h"

namespace trainctl {

constexpr int kDefaultGrowthRate = 12;
constexpr int kMostGrowthRate = 256;

struct ModelSpec {
  std::string network = "resnet20";
  int classes = 10;
  Shape image = kSmallImage;
  int growth_rate = kDefaultGrowthRate;  ///< DenseNet's.
  std::optional<double> dropout;         ///< Nothing: the model's own.
};

enum class Family { preactivation_resnet, resnet, densenet, squeezenet };

/// The zoo's name for what the user typed. `layers` is --num-layers, or 0.
std::string canonical_network(const std::string& typed, int layers);

/// These take canonical names.
Family family_of(const std::string& network);
bool is_in_zoo(const std::string& network);
double default_dropout(const std::string& network);
Graph build_model(const ModelSpec& spec);

/// The best-known members of each family.
std::vector<std::string> well_known_networks();

}  // namespace trainctl

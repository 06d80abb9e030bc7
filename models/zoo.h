#pragma once

#include <string>

#include "lib/graph/graph.h"

namespace trainctl {

struct ModelSpec {
  std::string network = "resnet20";
  int classes = 10;
  Shape image{1, 32, 32, 3};
};

/// The zoo's name for what the user typed. `layers` is --num-layers, or 0.
std::string canonical_network(const std::string& typed, int layers);

Graph build_model(const ModelSpec& spec);

}  // namespace trainctl

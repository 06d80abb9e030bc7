#pragma once

#include "lib/graph/builder.h"
#include "models/zoo.h"

namespace trainctl {

Graph preactivation_resnet(const ModelSpec& spec, int layers);

}  // namespace trainctl

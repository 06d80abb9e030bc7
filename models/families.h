#pragma once

#include "lib/graph/builder.h"
#include "models/zoo.h"

namespace trainctl {

Graph preactivation_resnet(const ModelSpec& spec, int layers, float dropout);
Graph resnet(const ModelSpec& spec, int layers, float dropout);
Graph densenet(const ModelSpec& spec, int layers, float dropout);
Graph squeezenet(const ModelSpec& spec, bool version_1_1, float dropout);

}  // namespace trainctl

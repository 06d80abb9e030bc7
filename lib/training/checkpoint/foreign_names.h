#pragma once

#include "lib/training/checkpoint/safetensors.h"

// Weights from elsewhere may have the tensors of a network of the zoo under other names.
namespace trainctl {

/// Drops what DistributedDataParallel and torch.compile put before each name, and gives the tensors of a
/// ResNet of Transformers torchvision's names.
void take_torchvision_names(TensorFile& file, const std::string& source);

/// A module that wraps a network, as Lightning's does, puts a word such as "model." before its tensors'
/// names. Returns the first word that most names have, with its period, or "".
std::string common_prefix(const TensorFile& file);
/// The same, for a network that is known to have a tensor of this name.
std::string prefix_before(const std::string& name, const TensorFile& file);
/// Keeps the tensors whose names have the prefix, and drops it from them. Returns a notice of that.
std::string take_part_named(const std::string& prefix, TensorFile& file, const std::string& source);

/// torchvision's first DenseNets were published with names such as "norm.1", which it now spells "norm1".
void take_current_densenet_names(TensorFile& file, const std::string& source);

/// Gives the tensors of a ViT or DINOv2 of Transformers the names in a published classifier's file, and drops
/// the mask token and the pooler, which no classifier uses.
void take_published_vit_names(TensorFile& file, const std::string& source);

}  // namespace trainctl

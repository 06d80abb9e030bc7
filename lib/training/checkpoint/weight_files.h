#pragma once

#include "lib/training/checkpoint/safetensors.h"

// The files that weights come in.
namespace trainctl {

constexpr const char* kModelFile = "model.safetensors";
constexpr const char* kBestFile = "best.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";
constexpr const char* kPickledModelFile = "pytorch_model.bin";

/// The path itself, or the file that stands for the folder of a run or of a downloaded model.
fs::path weight_file_in(const fs::path& path);

/// The files that an index of shards names. They lie beside it.
std::vector<std::string> shards_named_in(const fs::path& index);

/// From a safetensors file, an index of such shards, or a file of PyTorch's.
TensorFile read_weight_file(const fs::path& file);

}  // namespace trainctl

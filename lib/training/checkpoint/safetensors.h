#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/base/os/files.h"

namespace trainctl {

struct StoredTensor {
  std::string dtype;  ///< As safetensors spells it: "F32", "I64", ...
  std::vector<int64_t> dims;
  Bytes bytes;
  /// In place of `bytes`, for a tensor that is only to be written: pieces that someone else keeps.
  std::vector<ByteSpan> borrowed;

  static StoredTensor of_floats(std::vector<int64_t> dims, std::span<const float> values);
  bool is_floating() const;
  /// The values of an F16, BF16, F32 or F64 tensor.
  std::vector<float> floats() const;
};

/// Whether tensors may point into the buffers that they are made from.
enum class Borrowing { never, to_write };

struct TensorFile {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

TensorFile read_safetensors(const fs::path& path);
/// The tensors have their types and dimensions, and no bytes.
TensorFile read_safetensors_shapes(const fs::path& path);
std::map<std::string, std::string> read_safetensors_metadata(const fs::path& path);
void write_safetensors(const fs::path& path, const TensorFile& file);

}  // namespace trainctl

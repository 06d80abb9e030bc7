#include "lib/training/record/cross_validation.h"

#include <algorithm>

#include "lib/base/core/error.h"
#include "lib/training/checkpoint/safetensors.h"

namespace trainctl {
namespace {

constexpr const char* kCrossValidationFile = "cross-validation.safetensors";

}  // namespace

void write_cross_validation(const fs::path& run, const CrossValidation& found,
                            const std::string& fingerprint) {
  const int64_t rows = std::ssize(found.examples);
  TensorFile file{.metadata = {{"fingerprint", fingerprint}}};
  file.tensors["examples"] = {"I64", {rows}, copy_of(bytes_of(found.examples))};
  file.tensors["labels"] = {"I32", {rows}, copy_of(bytes_of(found.logits.labels))};
  file.tensors["logits"] =
      StoredTensor::of_floats({rows, static_cast<int64_t>(found.logits.width())}, found.logits.values);
  write_safetensors(run / kCrossValidationFile, file);
}

std::optional<CrossValidation> read_cross_validation(const fs::path& run, const std::string& fingerprint,
                                                     int64_t images, int classes) {
  const fs::path path = run / kCrossValidationFile;
  if (!fs::exists(path)) return std::nullopt;
  TensorFile file = read_safetensors(path);
  if (file.metadata["fingerprint"] != fingerprint) return std::nullopt;
  CrossValidation found{
      values_of<int64_t>(file.tensors["examples"].bytes),
      {values_of<int>(file.tensors["labels"].bytes), values_of<float>(file.tensors["logits"].bytes)}};
  const size_t rows = found.examples.size();
  if (rows == 0 || found.logits.labels.size() != rows || found.logits.values.size() != rows * classes ||
      std::ranges::min(found.examples) < 0 || std::ranges::max(found.examples) >= images)
    refuse("{} is damaged. Resume the run, which writes it again", path.string());
  return found;
}

}  // namespace trainctl

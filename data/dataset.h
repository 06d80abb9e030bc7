#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/image.h"

namespace trainctl {

/// Labelled RGB images. Any thread may read.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual int64_t size() const = 0;
  virtual int label(int64_t index) const = 0;
  /// Writes the image, channels last. False if it turned out to be bad and bad images are being skipped.
  virtual bool read(int64_t index, const Framing& framing, std::span<uint8_t> pixels) const = 0;
  /// Changes with the examples and their order, not with where the files are.
  virtual uint64_t fingerprint() const = 0;
  /// Whether most images are large ones.
  virtual bool is_large() const { return false; }
};

/// Images of kSmallImage's size, held in memory.
class MemoryDataset final : public Dataset {
 public:
  /// Returns the new image's pixels, to be filled before the next call.
  std::span<uint8_t> add(int label);
  void reserve(int64_t examples) { pixels_.reserve(examples * kSmallImage.elements()); }

  int64_t size() const override { return std::ssize(labels_); }
  int label(int64_t index) const override { return labels_[index]; }
  bool read(int64_t index, const Framing& framing, std::span<uint8_t> pixels) const override;
  uint64_t fingerprint() const override;

 private:
  std::vector<int32_t> labels_;
  std::vector<uint8_t> pixels_;
};

struct Data {
  std::string name;
  std::vector<std::string> class_names;
  std::unique_ptr<Dataset> train, val;
  /// Things that the user should know about how the data was chosen.
  std::vector<std::string> notices;
  /// What was skipped, or found by a check.
  std::vector<std::string> problems;
  /// Whether the images are read from disk at each use.
  bool streams = false;
};

/// The flags that choose the data. A limit of 0 takes every example.
struct DataSpec {
  enum class Use {
    training,
    /// Only the validation examples are wanted, split off as in training.
    validation,
    /// The same, but data that has no validation part is taken whole.
    testing,
    /// Decodes every image, and lists problems rather than refusing.
    check,
  };

  std::string dataset = "auto";
  std::string data_dir;
  int64_t train_limit = 0;
  int64_t val_limit = 0;
  uint64_t seed = 0;
  std::string data_train, data_val;
  bool skip_bad_images = false;
  Use use = Use::training;

  bool wants_training_examples() const { return use == Use::training || use == Use::check; }
};

Data open_data(const DataSpec& spec);

}  // namespace trainctl

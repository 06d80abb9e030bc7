#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/core/shape.h"

namespace trainctl {

/// Labelled RGB images. Any thread may read.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual int64_t size() const = 0;
  virtual int label(int64_t index) const = 0;
  /// Writes the image, channels last.
  virtual void read(int64_t index, std::span<uint8_t> pixels) const = 0;
  /// Changes with the examples and their order, not with where the files are.
  virtual uint64_t fingerprint() const = 0;
};

/// Images of one size, held in memory.
class MemoryDataset final : public Dataset {
 public:
  explicit MemoryDataset(const Shape& image) : image_(image) {}

  /// Returns the new image's pixels, to be filled before the next call.
  std::span<uint8_t> add(int label);
  void reserve(int64_t examples) { pixels_.reserve(examples * image_.elements()); }

  int64_t size() const override { return std::ssize(labels_); }
  int label(int64_t index) const override { return labels_[index]; }
  void read(int64_t index, std::span<uint8_t> pixels) const override;
  uint64_t fingerprint() const override;

 private:
  Shape image_;
  std::vector<int32_t> labels_;
  std::vector<uint8_t> pixels_;
};

constexpr Shape kSmallImage{1, 32, 32, 3};

struct Data {
  std::string name;
  std::vector<std::string> class_names;
  std::unique_ptr<Dataset> train, val;
  /// Things that the user should know about how the data was chosen.
  std::vector<std::string> notices;
};

/// The flags that choose the data. A limit of 0 takes every example.
struct DataSpec {
  std::string dataset = "auto";
  std::string data_dir;
  int64_t train_limit = 0;
  int64_t val_limit = 0;
  uint64_t seed = 0;
};

Data open_data(const DataSpec& spec);

}  // namespace trainctl

#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/image/decode.h"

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
  /// In a check, a number that images share if they have the same pixels.
  virtual uint64_t picture(int64_t index) const;
  /// For the user.
  virtual std::string name(int64_t index) const { return "image " + std::to_string(index); }
  /// Its height and width, as stored.
  virtual Shape extent(int64_t /*index*/) const { return kSmallImage; }
  /// Lets it keep this much of what it decodes. From then on, reads may differ only in their random crop.
  virtual void keep_in_memory(size_t /*bytes*/) {}

  /// Whether most images are large ones.
  bool is_large() const;
  /// The median of width over height.
  double typical_aspect() const;
  std::vector<int64_t> class_counts(size_t classes) const;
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

constexpr const char* kMnistName = "mnist";
/// Whether a data set of this name holds encoded images, and so needs a path.
inline bool is_of_image_files(const std::string& name) {
  return name == "folder" || name == "recordio" || name == kMnistName;
}

/// What some weights have been trained on, and what is therefore never held out to score them.
struct SeenImages {
  /// A mark of each training image's content. Empty where there were too many, or a release kept none.
  std::string trained_on;
  /// In place of `trained_on`: the Data::held_out of the weights' run, which trained on all other images.
  std::string spared;
  /// The weights' classes, where both fields above are empty. Data with these classes may have been seen.
  std::vector<std::string> classes;
};

struct Data {
  std::string name;
  std::vector<std::string> class_names;
  std::unique_ptr<Dataset> train, val;
  /// Things that the user should know about how the data was chosen.
  std::vector<std::string> notices;
  /// What was skipped, or found by a check.
  std::vector<std::string> problems;
  /// Whether the images are read from disk.
  bool streams = false;
  /// If the validation images were held out of the training ones, which they are.
  std::string held_out;
  /// Where the seed decides the parts: a fingerprint of all the examples, whichever part each fell into.
  std::optional<uint64_t> content;
  /// Null unless the data has a labelled test part that is not its validation part.
  std::unique_ptr<Dataset> test;
  /// Its validation part is the published test set, as CIFAR's is.
  bool validates_on_test = false;
  /// Under a DataSpec::val_fraction of 0, `val` has the training images.
  bool holds_nothing_out = false;
  /// Whether `DataSpec::seen` kept any image from being held out.
  bool has_seen_images = false;
  /// The SeenImages::trained_on of a run on this data, with the marks of its initial weights.
  std::string trained_on;
  /// What the deep images were read with, where the spec left that to them.
  std::vector<int> pixel_range;
};

/// The first rules know only five names of splits, and let copies of an image fall on both sides of a split.
/// The second validate on a test part, take the top folders for classes whatever lies in or beside them, and
/// leave numbered labels and deep images as they are.
enum class SplitRules { first, second, third };

/// The flags that choose the data. A limit of 0 takes every example.
struct DataSpec {
  enum class Use {
    training,
    /// Only the validation examples are wanted, split off as in training.
    validation,
    /// The same, but data that has no validation part is taken whole.
    testing,
    /// Only the test part is wanted, as Data::val.
    test_part,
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
  std::string val_dir, labels, val_labels, label_column;
  double val_fraction = 0.1;
  SplitRules split_rules = SplitRules::third;
  Tones tones;
  /// The Data::held_out of a run, in place of a new draw.
  std::string held_out;
  /// Of --num-classes, or 0. Weaves have so many, and other data may have no more.
  int classes = 0;
  /// How many folders deep the classes lie.
  std::optional<int> class_depth;
  /// The depth is that of a checkpoint's run, and this data need not have class folders.
  bool inherits_class_depth = false;
  SeenImages seen;

  std::array<std::string*, 6> paths() {
    return {&data_dir, &data_train, &data_val, &val_dir, &labels, &val_labels};
  }
  bool wants_training_examples() const { return use == Use::training || use == Use::check; }
  bool wants_test_examples() const { return wants_training_examples() || use == Use::test_part; }
};

Data open_data(const DataSpec& spec);

/// Notices of classes that have no training images, or far fewer than others.
std::vector<std::string> balance_notices(const std::vector<std::string>& names,
                                         const std::vector<int64_t>& counts, bool is_weighted);
/// The first few names, and how many more there are.
std::string some_of(const std::vector<std::string>& names);

}  // namespace trainctl

#pragma once

#include "data/dataset.h"
#include "data/decode.h"

// Data sets of encoded images, which stay on disk and are decoded at each use.
namespace trainctl {

/// Numbered image files or records.
class ImageStore {
 public:
  virtual ~ImageStore() = default;

  virtual int label(int64_t item) const = 0;
  /// For messages.
  virtual std::string name(int64_t item) const = 0;
  /// All of it, or with `most`, only as much from its start. Throws BadImage.
  virtual Bytes read(int64_t item, size_t most = kMostImageBytes) const = 0;
  /// A few of its last bytes.
  virtual Bytes read_end(int64_t item) const = 0;
};

constexpr size_t kEndBytes = 16;

/// Some of a store's items, in the order in which they are used.
struct Selection {
  std::shared_ptr<const ImageStore> store;
  std::vector<int64_t> items;
};

/// Fills in `data.train` and `data.val`, after a look at each image that will be used. With no validation
/// store, a seeded tenth of each class becomes the validation set.
void open_encoded(Data& data, Selection train, Selection val, const DataSpec& spec);

/// Refuses, unless the spec says to list the problem and go on.
void report_bad_image(Data& data, const std::string& problem, const DataSpec& spec);
/// The same for what skipping images would not mend.
void report_layout_problem(Data& data, const std::string& problem, const DataSpec& spec);

}  // namespace trainctl

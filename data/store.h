#pragma once

#include <functional>

#include "data/dataset.h"

namespace trainctl {

/// Numbered image files or records.
class ImageStore {
 public:
  virtual ~ImageStore() = default;

  virtual int label(int64_t item) const = 0;
  /// For messages.
  virtual std::string name(int64_t item) const = 0;
  /// Tells it from the others, wherever the data is moved and whatever is added to it.
  virtual std::string key(int64_t item) const = 0;
  /// All of it, or with `most`, only as much from its start. Throws BadImage.
  virtual Bytes read(int64_t item, size_t most = kMostImageBytes) const = 0;
  /// A few of its last bytes.
  virtual Bytes read_end(int64_t item) const = 0;
};

constexpr size_t kEndBytes = 16;
constexpr size_t kUsualHeader = 2 << 10;

/// Some of a store's items, in the order in which they are used.
struct Selection {
  std::shared_ptr<const ImageStore> store;
  std::vector<int64_t> items;
};

Selection first_items(std::shared_ptr<const ImageStore> store, int64_t count);
/// One more than the largest label.
int classes_in(const Selection& selection);

/// Calls visit(i) for each i below `count`, on as many threads as suit a disk.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& visit);

}  // namespace trainctl

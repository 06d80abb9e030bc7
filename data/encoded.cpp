#include "data/encoded.h"

#include <algorithm>
#include <future>
#include <map>
#include <thread>

#include "data/sharding.h"
#include "lib/core/fingerprint.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

constexpr const char* kRemedy =
    "Replace or remove it, or pass --skip-bad-images; `trainctl data check` lists all such files";

struct Look {
  std::string problem;
  bool large = false;
  uint64_t fingerprint = 0;
};

/// Most bad files show at their two ends, which costs far less than decoding. Whatever looks odd is decoded.
Look look_at(const ImageStore& store, int64_t item, bool thorough) {
  constexpr size_t kUsualHeader = 2 << 10;
  constexpr size_t kHeaderWithThumbnail = 256 << 10;
  try {
    const Bytes head = store.read(item, kUsualHeader);
    const Bytes end = store.read_end(item);
    std::optional<Shape> shape = quick_look(head, end);
    if (!shape) shape = quick_look(store.read(item, kHeaderWithThumbnail), end);
    if (!shape || thorough) {
      const DecodedImage image(store.read(item), store.name(item));
      shape = {1, image.view().height, image.view().width, 3};
    }
    return {"", !is_small_image(*shape), fingerprint(end, fingerprint(head, store.label(item)))};
  } catch (const BadImage& bad) {
    return {bad.what()};
  }
}

std::vector<Look> look_at_all(const ImageStore& store, std::span<const int64_t> items, bool thorough) {
  std::vector<Look> looks(items.size());
  std::vector<std::future<void>> threads(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::async(std::launch::async, [&, thread] {
      for (size_t i = thread; i < items.size(); i += threads.size())
        looks[i] = look_at(store, items[i], thorough);
    });
  }
  for (auto& thread : threads) thread.get();
  return looks;
}

class EncodedDataset final : public Dataset {
 public:
  /// Keeps the first `limit` usable items.
  EncodedDataset(const Selection& selection, int64_t limit, const DataSpec& spec, Data& data)
      : store_(selection.store), skip_bad_(spec.skip_bad_images) {
    constexpr int64_t kBlock = 4096;
    if (limit == 0) limit = std::ssize(selection.items);
    for (std::span<const int64_t> left = selection.items; !left.empty() && size() < limit;) {
      const auto block = left.first(std::min({kBlock, limit - size(), std::ssize(left)}));
      const std::vector<Look> looks = look_at_all(*store_, block, spec.use == DataSpec::Use::check);
      for (size_t i = 0; i < block.size(); ++i) {
        if (!looks[i].problem.empty()) {
          report_bad_image(data, looks[i].problem, spec);
          continue;
        }
        items_.push_back(block[i]);
        large_images_ += looks[i].large ? 1 : 0;
        fingerprint_ = trainctl::fingerprint(bytes_of_value(looks[i].fingerprint), fingerprint_);
      }
      left = left.subspan(block.size());
    }
  }

  int64_t size() const override { return std::ssize(items_); }
  int label(int64_t index) const override { return store_->label(items_[index]); }
  uint64_t fingerprint() const override { return fingerprint_; }
  bool is_large() const override { return 2 * large_images_ > size(); }

  bool read(int64_t index, const Framing& framing, std::span<uint8_t> pixels) const override {
    try {
      frame_image(DecodedImage(store_->read(items_[index]), store_->name(items_[index])).view(), framing,
                  pixels);
      return true;
    } catch (const BadImage& bad) {
      if (!skip_bad_) refuse("{}. {}", bad.what(), kRemedy);
      return false;
    }
  }

 private:
  std::shared_ptr<const ImageStore> store_;
  bool skip_bad_;
  std::vector<int64_t> items_;
  int64_t large_images_ = 0;
  uint64_t fingerprint_ = 0;
};

/// Moves a tenth of each class out of `train`: at least one item, if the class has two.
Selection split_off_validation(Selection& train, uint64_t seed) {
  std::map<int, int64_t> quota;
  for (const int64_t item : train.items) ++quota[train.store->label(item)];
  for (auto& entry : quota) entry.second = entry.second < 2 ? 0 : std::max<int64_t>(1, entry.second / 10);
  std::vector<bool> held_out(train.items.size());
  for (const int64_t i : epoch_order(std::ssize(train.items), true, Random(seed, Purpose::split).next(), 0)) {
    held_out[i] = quota[train.store->label(train.items[i])]-- > 0;
  }
  Selection val{train.store, {}};
  std::vector<int64_t> kept;
  for (size_t i = 0; i < held_out.size(); ++i) (held_out[i] ? val.items : kept).push_back(train.items[i]);
  train.items = std::move(kept);
  return val;
}

}  // namespace

void report_bad_image(Data& data, const std::string& problem, const DataSpec& spec) {
  if (!spec.skip_bad_images && spec.use != DataSpec::Use::check) refuse("{}. {}", problem, kRemedy);
  data.problems.push_back(problem);
}

void report_layout_problem(Data& data, const std::string& problem, const DataSpec& spec) {
  if (spec.use != DataSpec::Use::check) refuse("{}", problem);
  data.problems.push_back(problem);
}

void open_encoded(Data& data, Selection train, Selection val, const DataSpec& spec) {
  if (!val.store && spec.use == DataSpec::Use::testing) {
    val = train;
  } else if (!val.store) {
    val = split_off_validation(train, spec.seed);
    data.notices.push_back(
        fmt::format("the data has no validation part, so a tenth of each class is held out: {} images, "
                    "chosen by --seed {}",
                    with_commas(std::ssize(val.items)), spec.seed));
  }
  if (!spec.wants_training_examples()) train.items.clear();
  data.streams = true;
  data.train = std::make_unique<EncodedDataset>(train, spec.train_limit, spec, data);
  data.val = std::make_unique<EncodedDataset>(val, spec.val_limit, spec, data);
  if (spec.use == DataSpec::Use::check) return;
  if (data.val->size() == 0)
    refuse("the data has no usable validation image. Add some, or give a class at least two images");
  if (!data.problems.empty()) {
    data.notices.push_back(fmt::format("skipped {}; the first is {}",
                                       counted(std::ssize(data.problems), "bad image"),
                                       data.problems.front()));
  }
}

}  // namespace trainctl

#include "data/encoded.h"

#include <algorithm>

#include "data/hold_out.h"
#include "data/image_cache.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

constexpr const char* kRemedy =
    "Replace or remove it, or pass --skip-bad-images; `trainctl data check` lists all such files";

struct Look {
  std::string problem;
  ImageFacts facts;
  uint64_t fingerprint = 0;
  uint64_t picture = 0;
};

/// Most bad files show at their two ends, which costs far less than decoding. Whatever looks odd is read
/// whole.
Look look_at(const ImageStore& store, int64_t item, const DataSpec& spec) {
  constexpr size_t kHeaderWithThumbnail = 256 << 10;
  try {
    const Bytes head = store.read(item, kUsualHeader);
    const Bytes end = store.read_end(item);
    std::optional<ImageFacts> facts = quick_look(head, end);
    if (!facts) facts = quick_look(store.read(item, kHeaderWithThumbnail), end);
    if (!facts) facts = check_image(store.read(item), store.name(item));
    Look look{"", *facts, fingerprint(end, fingerprint(head, store.label(item)))};
    if (spec.use == DataSpec::Use::check) {
      const Image image = decode_image(store.read(item), store.name(item), spec.tones, Framing{kLargeImage});
      look.picture = fingerprint(bytes_of(image.pixels), image.width);
    }
    return look;
  } catch (const BadImage& bad) {
    return {bad.what()};
  }
}

class EncodedDataset final : public Dataset {
 public:
  /// Keeps the first `limit` usable items.
  EncodedDataset(const Selection& offered, int64_t limit, const DataSpec& spec, Data& data)
      : used_{offered.store, {}}, tones_(spec.tones), skip_bad_(spec.skip_bad_images) {
    constexpr int64_t kBlock = 4096;
    if (limit == 0) limit = std::ssize(offered.items);
    std::span<const int64_t> left = offered.items;
    while (!left.empty() && size() < limit) {
      std::vector<Look> looks(std::min({kBlock, limit - size(), std::ssize(left)}));
      for_each_in_parallel(looks.size(),
                           [&](size_t i) { looks[i] = look_at(*offered.store, left[i], spec); });
      for (size_t i = 0; i < looks.size(); ++i) {
        if (!looks[i].problem.empty()) {
          report_bad_image(data, looks[i].problem, spec);
          continue;
        }
        used_.items.push_back(left[i]);
        facts_.push_back(looks[i].facts);
        if (spec.use == DataSpec::Use::check) pictures_.push_back(looks[i].picture);
        fingerprint_ = trainctl::fingerprint(bytes_of_value(looks[i].fingerprint), fingerprint_);
        sum_of_fingerprints_ += looks[i].fingerprint;
      }
      left = left.subspan(looks.size());
    }
    is_whole_ = std::ranges::all_of(
        left, [&](int64_t item) { return !look_at(*offered.store, item, spec).problem.empty(); });
  }

  int64_t size() const override { return std::ssize(used_.items); }
  int label(int64_t index) const override { return used_.store->label(used_.items[index]); }
  uint64_t fingerprint() const override { return fingerprint_; }
  uint64_t picture(int64_t index) const override { return pictures_.at(index); }
  std::string name(int64_t index) const override { return used_.store->name(used_.items[index]); }
  Shape extent(int64_t index) const override { return {1, facts_[index].height, facts_[index].width, 3}; }
  void keep_in_memory(size_t bytes) override { cache_.allow(bytes); }

  bool read(int64_t index, const Framing& framing, std::span<uint8_t> pixels) const override {
    const auto decode = [&] { return decode_image(file(index), name(index), tones_, framing); };
    const auto decode_and_frame = [&] {
      Image framed{framing.shape.h, framing.shape.w, std::vector<uint8_t>(pixels.size())};
      frame_image(decode().view(), framing, framed.pixels);
      return framed;
    };
    try {
      if (framing.crop) {
        frame_image(cache_.get(2 * index, decode)->view(), framing, pixels);
      } else {
        std::copy_n(cache_.get(2 * index + 1, decode_and_frame)->pixels.begin(), pixels.size(),
                    pixels.begin());
      }
      return true;
    } catch (const BadImage& bad) {
      if (!skip_bad_) refuse("{}. {}", bad.what(), kRemedy);
      return false;
    }
  }

  const Selection& used() const { return used_; }
  void set_pixel_range(const std::vector<int>& range) { tones_.range = range; }

  /// A fingerprint that no order or split changes. Nothing if the limit left usable images unread.
  std::optional<uint64_t> content() const {
    return is_whole_ ? std::optional(sum_of_fingerprints_) : std::nullopt;
  }

  /// The items that have more than 8 bits.
  std::vector<int64_t> deep_items() const {
    std::vector<int64_t> deep;
    for (int64_t index = 0; index < size(); ++index) {
      if (facts_[index].is_deep) deep.push_back(used_.items[index]);
    }
    return deep;
  }

 private:
  Bytes file(int64_t index) const { return used_.store->read(used_.items[index]); }

  Selection used_;
  std::vector<ImageFacts> facts_;
  std::vector<uint64_t> pictures_;
  Tones tones_;
  bool skip_bad_;
  uint64_t fingerprint_ = 0, sum_of_fingerprints_ = 0;
  bool is_whole_ = true;
  mutable ImageCache cache_;
};

/// For images that have not all been read: a fingerprint of their names and labels, in any order.
uint64_t sum_of_names(const Selection& offered) {
  uint64_t sum = 0;
  for (const int64_t item : offered.items)
    sum += fingerprint(bytes_of(offered.store->key(item)), offered.store->label(item));
  return sum;
}

/// Over a sample of the images, which does not depend on their order.
std::optional<SampleRange> range_in(Selection deep) {
  constexpr size_t kSampled = 64;
  std::vector<int64_t>& items = deep.items;
  std::ranges::sort(items);
  std::optional<SampleRange> all;
  Random random(0);
  for (size_t i = 0; i < std::min(kSampled, items.size()); ++i) {
    std::swap(items[i], items[i + random.below(static_cast<int64_t>(items.size() - i))]);
    try {
      const SampleRange one = sample_range(deep.store->read(items[i]), deep.store->name(items[i]));
      const SampleRange old = all.value_or(one);
      all = {std::min(old.least, one.least), std::max(old.most, one.most), std::max(old.white, one.white)};
    } catch (const BadImage&) {  // It is reported when it is read.
    }
  }
  return all;
}

/// Empty unless deep images use so little of their range that 8 bits of it would hardly show them.
std::vector<int> narrow_range(const EncodedDataset& train, const EncodedDataset& val, Data& data) {
  Selection deep{train.used().store, train.deep_items()};
  // Held-out images count too, so that the range is the same under every seed.
  if (!data.held_out.empty()) std::ranges::copy(val.deep_items(), std::back_inserter(deep.items));
  const std::optional<SampleRange> range = range_in(deep);
  if (!range || 4 * (range->most - range->least) >= range->white) return {};
  // The images that were not sampled may reach a little further.
  const int room = (range->most - range->least) / 16 + 1;
  std::vector widened{std::max(0, range->least - room), std::min(range->white, range->most + room)};
  data.notices.push_back(
      fmt::format("images of more than 8 bits use only the values {} to {} of {}, so they are read as by "
                  "--pixel-range {},{}",
                  range->least, range->most, range->white, widened[0], widened[1]));
  return widened;
}

Selection validation_among(Selection& train, const Selection& test, const DataSpec& spec, Data& data) {
  if (spec.use == DataSpec::Use::testing) return test.store ? test : train;
  if (spec.val_fraction > 0 || !spec.held_out.empty()) return hold_out(train, spec, data);
  return train;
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

std::unique_ptr<Dataset> usable_images(const Selection& offered, const DataSpec& spec, Data& data) {
  return std::make_unique<EncodedDataset>(offered, 0, spec, data);
}

void open_encoded(Data& data, Parts parts, const DataSpec& spec) {
  auto& [train, val, test] = parts;
  const bool validates_on_training =
      !val.store && spec.val_fraction == 0 && spec.use != DataSpec::Use::test_part;
  if (!val.store || !spec.held_out.empty()) val = validation_among(train, test, spec, data);
  if (!spec.wants_training_examples()) train.items.clear();
  auto training = std::make_unique<EncodedDataset>(train, spec.train_limit, spec, data);
  auto validation = validates_on_training && spec.wants_training_examples()
                        ? std::make_unique<EncodedDataset>(training->used(), 0, spec, data)
                        : std::make_unique<EncodedDataset>(val, spec.val_limit, spec, data);
  auto testing = test.store && spec.wants_test_examples()
                     ? std::make_unique<EncodedDataset>(test, 0, spec, data)
                     : nullptr;
  if (spec.tones.range.empty() && spec.split_rules == SplitRules::third && spec.wants_training_examples()) {
    data.pixel_range = narrow_range(*training, *validation, data);
    for (EncodedDataset* part : {training.get(), validation.get(), testing.get()}) {
      if (part != nullptr) part->set_pixel_range(data.pixel_range);
    }
  }
  if (spec.use == DataSpec::Use::training && spec.split_rules == SplitRules::third)
    data.trained_on = marks_of_training(training->used(), spec.seen);
  data.holds_nothing_out = validates_on_training;
  const auto of_training = training->content(), of_validation = validation->content();
  data.content =
      of_training && of_validation ? *of_training + *of_validation : sum_of_names(train) + sum_of_names(val);
  data.streams = true;
  data.train = std::move(training);
  data.val = std::move(validation);
  if (testing && testing->size() > 0) data.test = std::move(testing);
  if (spec.use == DataSpec::Use::check) return;
  if (data.val->size() == 0)
    refuse(
        "the data has no usable validation image. Add some, or give a class at least two different images");
  if (!data.problems.empty()) {
    data.notices.push_back(fmt::format("skipped {}; the first is {}",
                                       counted(std::ssize(data.problems), "bad image"),
                                       data.problems.front()));
  }
}

}  // namespace trainctl

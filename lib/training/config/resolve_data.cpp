#include "lib/training/config/resolve_data.h"

#include <algorithm>

#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/training/config/fine_tuning.h"

namespace trainctl {
namespace {

void resolve_resizing(Augmentation& a, const Settings& given, const Resizing& usual) {
  if (!has(given, "resize")) a.resizing.fit = usual.fit;
  if (!has(given, "interpolation")) a.resizing.filter = usual.filter;
  if (!has(given, "crop-fraction")) a.resizing.crop_fraction = usual.crop_fraction;
  if (a.crop_scale.size() != 2 || a.crop_scale[0] > a.crop_scale[1])
    refuse("--crop-scale takes the least share of the area and then the most, such as 0.5,1");
}

void refuse_idle_flags(const RunConfig& c, const Settings& given, const DataSummary& data) {
  if (is_typed(given, "crop-scale") &&
      (is_small_image(c.model.spec.image) || !c.data.augmentation.random_crop))
    refuse(
        "--crop-scale is for the --random-crop of images of at least 64 pixels; --pad-size shifts smaller "
        "ones. Drop it");
  const Augmentation& a = c.data.augmentation;
  const Shape& image = c.model.spec.image;
  if (a.reflects && is_typed(given, "pad-mode") && !(a.random_crop && is_small_image(image)))
    refuse("--pad-mode is for the --random-crop of images under 64 pixels. Drop it");
  if (a.alternates_mirror && is_typed(given, "alternate-mirror") && !a.random_mirror)
    refuse("--alternate-mirror has no effect under --random-mirror 0. Drop one of them");
  if (std::max(a.reflects && a.random_crop ? a.pad : 0, c.data.tta / kMostTta) >= std::min(image.h, image.w))
    refuse("images of {}x{} pixels are too small to reflect. Lower --pad-size or --tta", image.h, image.w);
  if (is_typed(given, "val-fraction") && data.held_out.empty() && !data.holds_nothing_out)
    refuse(
        "--val-fraction is for data with no validation part, and this has one. Drop it, or use "
        "--num-val-examples");
  for (const char* key : {"alpha", "pixel-range", "cache-mb"}) {
    if (is_typed(given, key) && !data.streams)
      refuse("--{} is for image files, not {}. Drop it", key, data.name);
  }
}

void resolve_class_weights(RunConfig& c, const DataSummary& data) {
  const std::string& weighting = c.optimizer.class_weighting;
  std::vector<float>& weights = c.optimizer.class_weights;
  const std::vector<int64_t>& counts = data.class_counts;
  if (weighting == "none") return;
  if (weighting == "balanced") {
    const double mean = static_cast<double>(data.train_examples) /
                        static_cast<double>(std::ssize(counts) - std::count(counts.begin(), counts.end(), 0));
    for (const int64_t count : counts)
      weights.push_back(count > 0 ? static_cast<float>(mean / static_cast<double>(count)) : 0);
    weights.resize(c.model.spec.classes);
    return;
  }
  for (const std::string& piece : split(weighting, ","))
    weights.push_back(parse_number<float>(piece).value_or(0));
  if (std::ssize(weights) != c.model.spec.classes) {
    refuse("--class-weights has {} numbers for {} classes. Give one for each of {}, or use balanced",
           weights.size(), c.model.spec.classes, some_of(data.class_names));
  }
  if (*std::max_element(weights.begin(), weights.end()) == 0)
    refuse("--class-weights are all 0, so nothing would be learned. Raise one");
}

/// A score that has chosen the epoch is no test of it.
void keep_test_from_choosing(RunConfig& c, const Settings& given) {
  if (!has(given, "best-by") && !c.optimizer.patience) c.optimizer.best_by = BestBy::last;
  if (c.optimizer.best_by != BestBy::last)
    c.notices.emplace_back(
        "the validation images are the data's test set, and they choose the best epoch, so its score "
        "flatters");
}

void suggest_weights(RunConfig& c, const DataSummary& data) {
  constexpr int64_t kEnoughToStartAnew = 100'000;
  if (!data.large_images || data.train_examples >= kEnoughToStartAnew || !c.model.init_weights.empty() ||
      c.data.source.data_dir.empty())
    return;
  c.notices.push_back(fmt::format(
      "{} teach a new network little. Pretrained weights do far better: trainctl train --data-dir {} "
      "--init-weights {}",
      counted(data.train_examples, "photo"), shell_word(c.data.source.data_dir), kRecommendedWeights));
}

void resolve_sample(RunConfig& c) {
  OptimizerConfig& o = c.optimizer;
  const int classes = c.model.spec.classes;
  const auto asked = static_cast<int>(std::lround(o.class_share * classes));
  const int count = std::max(asked, std::min(classes, c.layout.global_batch));
  if (count > asked) {
    c.notices.push_back(
        fmt::format("--sample-classes {:g} is {} of {} classes, and a batch can hold {}. So the sample is {}",
                    o.class_share, with_commas(asked), with_commas(classes), with_commas(count),
                    count == classes ? "all of them" : "that large"));
  }
  o.sampled_classes = count < classes ? count : 0;
}

}  // namespace

void resolve_images(RunConfig& c, const Settings& given, const Facts& facts) {
  Shape& image = c.model.spec.image;
  if (!has(given, "image-shape"))
    image = facts.weights                            ? facts.weights->spec.image
            : facts.data && facts.data->large_images ? kLargeImage
                                                     : kSmallImage;
  const bool suits_weights =
      facts.weights && is_small_image(image) == is_small_image(facts.weights->spec.image);
  const Normalization usual = suits_weights ? facts.weights->normalization : Normalization::usual_for(image);
  auto& [mean, deviation] = c.data.normalization;
  if (mean.empty()) mean = usual.mean;
  if (deviation.empty()) deviation = usual.deviation;
  if (mean.size() != 3) refuse("--rgb-mean takes three numbers, such as 125.3,123.0,113.9");
  if (deviation.size() != 3) refuse("--rgb-std takes three numbers, such as 63.0,62.1,66.7");
  Resizing resizing = suits_weights ? facts.weights->resizing : Resizing{};
  // A crop of a long strip would drop most of it, and perhaps all that tells its class.
  constexpr double kMostExcess = 2;
  const double excess = facts.data ? facts.data->aspect * image.h / image.w : 1;
  if (resizing.fit == Fit::crop && std::max(excess, 1 / excess) > kMostExcess && !has(given, "crop-fraction"))
    resizing = {Fit::squash, resizing.filter};
  resolve_resizing(c.data.augmentation, given, resizing);
}

void resolve_data(RunConfig& c, const Settings& given, const DataSummary& data) {
  c.data.source.dataset = data.name;
  c.data.source.train_limit = data.train_examples;
  c.data.source.val_limit = data.val_examples;
  const auto classes = static_cast<int>(data.class_names.size());
  if (!has(given, "num-classes")) c.model.spec.classes = classes;
  if (c.model.spec.classes < classes)
    refuse("--num-classes {} is below the data's {}. Drop the flag", c.model.spec.classes, classes);
  if (data.train_examples == 0) refuse("the data has no usable training image. See `trainctl data check`");
  if (!data.pixel_range.empty()) c.data.source.tones.range = data.pixel_range;
  // A mirrored digit is another digit, or none.
  if (data.name == kMnistName && !has(given, "random-mirror")) c.data.augmentation.random_mirror = false;
  if (data.validates_on_test) keep_test_from_choosing(c, given);
  suggest_weights(c, data);
  refuse_idle_flags(c, given, data);
  resolve_class_weights(c, data);
  resolve_sample(c);
  // A fitted classifier gives every class the same weight.
  const bool is_weighted = !c.optimizer.class_weights.empty() || c.tuning.only_fits();
  for (const std::string& notice : balance_notices(data.class_names, data.class_counts, is_weighted))
    c.notices.push_back(notice);
  const Layout& l = c.layout;
  c.optimizer.schedule.steps_per_epoch = c.tuning.only_fits() ? 1 : data.train_examples / l.global_batch;
  if (l.global_batch <= data.train_examples) return;
  const int64_t parts = int64_t{l.devices_per_worker()} * l.passes;
  const int64_t fitting = data.train_examples / l.workers / parts * parts;
  refuse("the {} is larger than the {} training examples. {}", l.batch_arithmetic(), data.train_examples,
         fitting > 0 ? fmt::format("Use --batch-size {} or less", fitting) : "Use fewer workers or devices");
}

}  // namespace trainctl

#include "lib/training/record/unlearned.h"

#include <algorithm>
#include <numeric>

#include "lib/base/text/units.h"

namespace trainctl {
namespace {

std::string likely_cause(const RunConfig& c, const DataSummary& data, const EpochResult& last,
                         double chance) {
  constexpr int64_t kFewSteps = 100;
  const int64_t steps = std::llround(last.epoch) * c.optimizer.schedule.steps_per_epoch;
  const double commonest =
      static_cast<double>(std::accumulate(data.class_counts.begin(), data.class_counts.end(), int64_t{0},
                                          [](int64_t a, int64_t b) { return std::max(a, b); })) /
      static_cast<double>(data.train_examples);
  const bool is_pretrained = !c.model.init_weights.empty();
  const bool has_learned = last.train_accuracy > (1 + commonest) / 2;
  if (std::count(data.class_counts.begin(), data.class_counts.end(), 0) > 0)
    return "Some classes have no training image. Shuffle the data, or raise --num-examples";
  if (const CodecConfig& codec = c.compression.codec;
      codec.kind != CodecKind::none && codec.threshold && !has_learned) {
    return fmt::format(
        "The likely cause is --gc-threshold {}: MXNet's rule sends values of one size, however large the "
        "gradients "
        "are. Drop it for levels that follow each tensor",
        c.compression.threshold);
  }
  if (is_pretrained && c.tuning.recipe == Recipe::none && !has_learned) {
    return fmt::format("A rate of {:g} may not suit pretrained weights. Use --recipe fine-tune, without --lr",
                       c.optimizer.schedule.base_rate);
  }
  if (!c.tuning.fits_classifier && steps < kFewSteps) {
    return fmt::format("The likely cause is that it took only {}. Raise --num-epochs, lower --batch-size{}",
                       counted(steps, "step"),
                       is_pretrained ? ", or use --recipe fine-tune" : ", or start from --init-weights");
  }
  if (has_learned)
    return "It did learn the training images. They may be too few, or the validation images may be labelled "
           "otherwise";
  if (last.train_loss > -1.5 * std::log(chance))
    return "Its loss is above that of a guess, so --lr is likely too high";
  if (commonest > 2 * chance && c.optimizer.class_weights.empty())
    return "The likely cause is that one class has most of the images. Add --class-weights balanced";
  return "Either --lr is wrong for this network, or the images as it sees them do not show the classes. Look "
         "at them "
         "with `trainctl eval --html`, and see --resize and --pixel-range";
}

}  // namespace

std::optional<std::string> unlearned_warning(const RunConfig& config, const DataSummary& data,
                                             const EpochResult& last, const Tallies& tallies) {
  // A small validation set cannot tell a good model from chance, which is no reason to blame the model.
  constexpr double kWidestMargin = 0.1;
  const auto classes =
      std::count_if(tallies.begin(), tallies.end(), [](const ClassTally& t) { return t.examples > 0; });
  if (classes < 2) return std::nullopt;
  const double chance = 1 / static_cast<double>(std::max<int64_t>(classes, std::ssize(data.class_names)));
  const auto sole = std::find_if(tallies.begin(), tallies.end(),
                                 [&](const ClassTally& t) { return t.predicted == last.val_examples; });
  const double variance =
      mean_over_classes(tallies, [&](const ClassTally& t) { return chance * (1 - chance) / t.examples; });
  const double margin = std::min(kWidestMargin, 2 * std::sqrt(variance / static_cast<double>(classes)));
  std::string finding;
  if (sole != tallies.end()) {
    const auto index = static_cast<size_t>(sole - tallies.begin());
    finding = fmt::format("the model answers one class, {}, for every validation image",
                          index < data.class_names.size() ? data.class_names[index] : std::to_string(index));
  } else if (last.val_balanced_accuracy <= chance + margin) {
    finding = fmt::format(
        "the model is no better than chance: its balanced accuracy is {:.1f}%, and a guess gets {:.1f}%",
        100 * last.val_balanced_accuracy, 100 * chance);
  } else {
    return std::nullopt;
  }
  return finding + ". " + likely_cause(config, data, last, chance);
}

}  // namespace trainctl

#include "lib/training/config/fine_tuning.h"

#include <algorithm>
#include <cmath>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/engine/optim/optimizer.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

constexpr int64_t kFewImages = 2000;

/// The flags that shape a run's steps, and do nothing in a run that takes none.
constexpr std::string_view kOfSteps =
    "num-epochs optimizer lr lr-base-batch mom wd lr-step-epochs lr-factor lr-schedule warmup-epochs "
    "label-smoothing class-weights sample-classes clip-gradient clip-norm ema patience best-by "
    "body-lr-factor "
    "dropout drop-path random-crop crop-scale random-mirror pad-size pad-mode alternate-mirror mixup cutmix "
    "no-shuffle shard-skew freeze-statistics bn-group balance gc-type sync-every project-from trace";
/// Whoever gives one of these flags means to take steps too, though a fit could use them.
constexpr std::string_view kOfSpreadSteps =
    "kv-store num-workers batch-size device-batch-size global-batch-size accumulate fit-classifier";

/// What suits the networks whose names begin alike.
struct Backbone {
  std::string_view names;
  /// With fewer images a class than this, steps do no better than a classifier that is fitted to the frozen
  /// body.
  int fits_below = 10;
  double body_factor = 0.1;
  /// With few images, so many of the first stages stay as they are.
  int frozen_stages = 0;
};
constexpr std::array kBackbones{
    Backbone{.names = "dinov2", .fits_below = 200, .body_factor = 0.02, .frozen_stages = 10},
    Backbone{.names = "vit", .fits_below = 100, .body_factor = 0.05, .frozen_stages = 8},
    Backbone{.names = "mobilenet", .fits_below = 100, .frozen_stages = 4},
    Backbone{.names = "efficientnet", .fits_below = 100, .frozen_stages = 5},
    Backbone{.names = "convnext", .frozen_stages = 3},
    Backbone{.names = "resnet", .frozen_stages = 3},
    Backbone{.names = ""}};

/// The table is for the zoo's networks on photos, and its last row is for all others.
const Backbone& backbone_of(const ModelSpec& spec) {
  if (is_small_image(spec.image) || spec.graph) return kBackbones.back();
  return *std::ranges::find_if(kBackbones,
                               [&](const Backbone& b) { return spec.network.starts_with(b.names); });
}

std::string first_typed(const Settings& given, std::string_view keys) {
  const std::vector<std::string> all = split(keys, " ");
  const auto found = std::ranges::find_if(all, [&](const std::string& key) { return is_typed(given, key); });
  return found == all.end() ? "" : *found;
}

bool is_lopsided(std::vector<int64_t> counts) {
  std::erase(counts, 0);
  const auto [least, most] = std::minmax_element(counts.begin(), counts.end());
  return !counts.empty() && *most >= 2 * *least;
}

bool can_fit(const ModelSpec& spec) { return !spec.graph || spec.graph->has_classifier(); }

bool lacks_a_class(const Facts& facts) {
  const auto outputs = facts.weights ? facts.weights->outputs_named(facts.data->class_names) : std::nullopt;
  return !outputs || std::ranges::count(*outputs, kNone) > 0;
}

/// Held-out images count too, so that the number is the same whatever is held out.
int64_t images_of(const DataSummary& data) {
  return data.train_examples + (data.held_out.empty() ? 0 : data.val_examples);
}

RecipeFlags flags_of_steps(const Settings& given, const RunConfig& c, const Facts& facts) {
  constexpr double kStepsWanted = 80;
  constexpr int kFewestEpochs = 4, kMostEpochs = 20;
  constexpr int64_t kImagesThatTellEpochsApart = 500;
  const DataSummary& data = *facts.data;
  const Backbone& backbone = backbone_of(c.model.spec);
  const int64_t examples = data.train_examples;
  const int64_t usual_batch = examples < 100 ? 8 : examples < kFewImages ? 16 : examples < 20'000 ? 32 : 64;
  const int batch =
      gives_batch(given) ? c.layout.global_batch : fitting_batch(usual_batch, c, given, examples);
  const auto steps_an_epoch = static_cast<double>(std::max<int64_t>(1, examples / batch));
  const int epochs = has(given, "num-epochs")
                         ? c.optimizer.schedule.epochs
                         : std::clamp(static_cast<int>(std::lround(kStepsWanted / steps_an_epoch)),
                                      kFewestEpochs, kMostEpochs);
  const bool normalizes = !has(given, "optimizer") || type_of(c.optimizer.rule.kind).normalizes;
  const bool is_weighted =
      has(given, "class-weights") ? c.optimizer.class_weighting != "none" : is_lopsided(data.class_counts);
  const bool trusts_validation =
      (data.val_examples >= kImagesThatTellEpochsApart && !data.validates_on_test) || c.optimizer.patience;

  RecipeFlags flags{
      {"fit-classifier", can_fit(c.model.spec) && lacks_a_class(facts) ? "1" : "0"},
      {"optimizer", "adamw"},
      {"lr",
       fmt::format("{:.2g}", (normalizes && c.optimizer.rule.kind != OptimizerKind::muon ? 1.5e-3 : 1e-2) *
                                 std::sqrt(std::min(batch, 64) / 16.0))},
      {"body-lr-factor", fmt::format("{:g}", backbone.body_factor)},
      {"num-epochs", std::to_string(epochs)},
      {"warmup-epochs", fmt::format("{:g}", epochs / 10.0)},
      {"label-smoothing", "0.1"},
      {"best-by", !trusts_validation ? "last"
                  : is_weighted      ? "balanced"
                                     : "accuracy"}};
  if (backbone.frozen_stages > 0 && examples < kFewImages && c.tuning.body_rate_factors.size() == 1)
    flags.emplace_back("freeze", std::to_string(backbone.frozen_stages));
  if (!gives_batch(given)) flags.emplace_back("global-batch-size", std::to_string(batch));
  if (!gives_steps(given)) flags.emplace_back("lr-schedule", "cosine");
  if (has_batch_norm(c.model.spec)) flags.emplace_back("freeze-statistics", "1");
  if (!is_small_image(c.model.spec.image) && c.data.augmentation.random_crop)
    flags.emplace_back("crop-scale", "0.6,1");
  if (is_weighted) flags.emplace_back("class-weights", "balanced");
  return flags;
}

RecipeFlags flags_of_a_fit(const Settings& given, const RunConfig& c, const DataSummary& data) {
  constexpr int kBatch = 16;
  RecipeFlags flags{{"freeze", "all"}};
  if (!gives_batch(given))
    flags.emplace_back("global-batch-size",
                       std::to_string(fitting_batch(kBatch, c, given, data.train_examples)));
  const bool lacks_validation = !data.held_out.empty() || data.holds_nothing_out;
  if (lacks_validation && images_of(data) < kFewImages && !data.has_seen_images &&
      !has(given, "num-val-examples") && c.data.tta == 0)
    flags.emplace_back("val-fraction", "0");
  return flags;
}

}  // namespace

bool wants_fine_tuning(const Settings& given, const RunConfig& c, const Facts& facts) {
  if (has(given, kRecipeKey)) return c.tuning.recipe == Recipe::fine_tune;
  return facts.weights && !has(given, "lr") && !has(given, "lr-base-batch");
}

RecipeFlags fine_tuning(const Settings& given, const RunConfig& c, const Facts& facts) {
  constexpr int64_t kMostImagesToFit = 20'000;
  const int64_t enough_for_steps = backbone_of(c.model.spec).fits_below * std::ssize(facts.data->class_names);
  const bool suits_a_fit = images_of(*facts.data) < std::min(enough_for_steps, kMostImagesToFit) &&
                           can_fit(c.model.spec) && first_typed(given, kOfSteps).empty() &&
                           first_typed(given, kOfSpreadSteps).empty();
  RecipeFlags flags = (has(given, "freeze") ? c.tuning.only_fits() : suits_a_fit)
                          ? flags_of_a_fit(given, c, *facts.data)
                          : flags_of_steps(given, c, facts);
  // Published weights crop ImageNet's margins away, and the subject of a user's photo often fills it.
  const bool may_widen_crop = c.data.source.split_rules == SplitRules::third && facts.weights &&
                              c.data.augmentation.resizing.fit == Fit::crop &&
                              !is_small_image(c.model.spec.image);
  if (may_widen_crop) flags.emplace_back("crop-fraction", "1");
  return flags;
}

void resolve_fit(RunConfig& c, const Settings& given) {
  if (!c.tuning.only_fits()) return;
  if (const std::string idle = first_typed(given, kOfSteps); !idle.empty())
    refuse("--freeze all takes no step, so --{} would do nothing. Drop it, or use --freeze body", idle);
  if (c.layout.is_asynchronous() || (is_typed(given, "fit-classifier") && !c.tuning.fits_classifier))
    refuse("--freeze all only fits the classifier, which {} rules out. Drop one of them",
           c.layout.is_asynchronous() ? "--kv-store dist_async" : "--fit-classifier 0");
  if (c.data.source.val_fraction == 0 && c.data.tta > 0)
    refuse("--val-fraction 0 scores the features of one view, and --tta asks for more. Drop one of them");
  c.tuning.fits_classifier = true;
  c.optimizer.schedule.epochs = 1;
}

void check_held_out_share(const RunConfig& c) {
  if (c.data.source.val_fraction == 0 && !c.tuning.only_fits())
    refuse("with --val-fraction 0 no image could score the steps of this run. Raise it, or add --freeze all");
}

}  // namespace trainctl

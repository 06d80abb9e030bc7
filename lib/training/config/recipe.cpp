#include "lib/training/config/recipe.h"

#include <algorithm>

#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/engine/optim/optimizer.h"
#include "lib/training/config/fine_tuning.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

/// The recipe that is named, or else that of the network.
std::string wanted_recipe(const Settings& given, const RunConfig& c) {
  return has(given, kRecipeKey) ? recipe_names()[static_cast<size_t>(c.tuning.recipe)]
                                : usual_recipe(c.model.spec.network);
}

bool add(Settings& given, const std::string& key, const std::string& value) {
  if (has(given, key)) return false;
  given[key] = {value};
  mark_inherited(given, key);
  return true;
}

std::string smaller_batch_notice(const DataSummary& data, int batch, int usual) {
  return fmt::format("with only {}, the batch is {} and not {}",
                     counted(data.train_examples, "training image"), batch, usual);
}

/// docs/reference/airbench.md has the whole recipe.
RecipeFlags airbench(const Settings& given, const RunConfig& c, const Facts& facts,
                     std::vector<std::string>& notices) {
  constexpr int kBatch = 2000;
  constexpr int kFewestSteps = 10, kSmallestBatch = 16;
  const DataSummary& data = *facts.data;
  RecipeFlags flags{{"optimizer", "muon"},
                    {"num-epochs", "8"},
                    {"label-smoothing", "0.2"},
                    {"tta", "2"},
                    {"dtype", facts.is_bfloat16_faster ? "bfloat16" : "float32"}};
  if (!has(given, "optimizer") || c.optimizer.rule.kind == OptimizerKind::muon)
    flags.emplace_back("lr", "0.24");
  if (!gives_steps(given)) flags.emplace_back("lr-schedule", "linear");
  if (!gives_batch(given)) {
    const int64_t wanted = std::clamp<int64_t>(data.train_examples / kFewestSteps, kSmallestBatch, kBatch);
    const int batch = fitting_batch(wanted, c, given, data.train_examples);
    flags.emplace_back("global-batch-size", std::to_string(batch));
    if (wanted < kBatch) notices.push_back(smaller_batch_notice(data, batch, kBatch));
  }
  const bool shrinks_images = !has(given, "image-shape") && !facts.weights && data.large_images;
  if (shrinks_images) {
    flags.emplace_back("image-shape", "3,32,32");
    notices.emplace_back(
        "this recipe is made for 32x32 pixels, so the images are shrunk to that. --image-shape sets another "
        "size");
  }
  if (c.data.augmentation.random_crop && (shrinks_images || is_small_image(c.model.spec.image)))
    flags.insert(flags.end(), {{"pad-size", "2"}, {"pad-mode", "reflect"}});
  if (c.data.augmentation.random_mirror) flags.emplace_back("alternate-mirror", "1");
  return flags;
}

/// docs/reference/models.md gives the reasons.
RecipeFlags transformer(const Settings& given, const RunConfig& c) {
  RecipeFlags flags{{"optimizer", "adamw"},
                    {"warmup-epochs", fmt::format("{:g}", c.optimizer.schedule.epochs / 10.0)},
                    {"label-smoothing", "0.1"}};
  if (!has(given, "optimizer") || c.optimizer.rule.kind == OptimizerKind::adamw)
    flags.insert(flags.end(), {{"lr", "0.001"}, {"wd", "0.05"}});
  if (!gives_steps(given)) flags.emplace_back("lr-schedule", "cosine");
  return flags;
}

}  // namespace

int fitting_batch(int64_t wanted, const RunConfig& c, const Settings& given, int64_t examples) {
  const Layout& l = c.layout;
  const int64_t unit =
      int64_t{l.workers} * l.devices_per_worker() * l.passes * (is_typed(given, "bn-group") ? l.bn_group : 1);
  return static_cast<int>(std::max(unit, std::min(round_up(wanted, unit), examples / unit * unit)));
}

bool gives_steps(const Settings& given) { return has(given, "lr-step-epochs") || has(given, "lr-factor"); }

bool may_get_a_batch(const Settings& given) {
  const std::string recipe = wanted_recipe(given, as_given(given));
  return !gives_batch(given) &&
         (has_word("fine-tune airbench", recipe) || (!has(given, kRecipeKey) && has(given, "init-weights")));
}

bool may_get_a_precision(const Settings& given, const RunConfig& config) {
  return !has(given, "dtype") && wanted_recipe(given, config) == kAirbenchName;
}

DataDefaults add_recipe(Settings& given, const RunConfig& c, const Facts& facts) {
  DataDefaults added;
  const bool fine_tunes = wants_fine_tuning(given, c, facts);
  const std::string recipe = fine_tunes ? "fine-tune" : wanted_recipe(given, c);
  if (recipe == "none") return added;
  if (fine_tunes && c.model.init_weights.empty())
    refuse("--recipe fine-tune needs weights to start from. Add --init-weights");
  const RecipeFlags flags = fine_tunes                ? fine_tuning(given, c, facts)
                            : recipe == kAirbenchName ? airbench(given, c, facts, added.notices)
                                                      : transformer(given, c);
  for (const auto& [key, value] : flags) {
    if (add(given, key, value)) added.of_recipe += fmt::format(" --{} {}", key, value);
  }
  add(given, kRecipeKey, recipe);
  return added;
}

std::optional<std::string> shrink_batch(Settings& given, const RunConfig& c, const DataSummary& data) {
  const int batch = fitting_batch(c.layout.global_batch, c, given, data.train_examples);
  if (gives_batch(given) || batch >= c.layout.global_batch || batch > data.train_examples)
    return std::nullopt;
  add(given, "global-batch-size", std::to_string(batch));
  return smaller_batch_notice(data, batch, c.layout.global_batch);
}

}  // namespace trainctl

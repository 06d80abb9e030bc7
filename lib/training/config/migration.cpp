#include "lib/training/config/migration.h"

#include <fmt/ranges.h>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/training/config/recipe.h"
#include "lib/training/config/recorded.h"

namespace trainctl {
namespace {

constexpr const char* kFirstSplits = "first-splits";
constexpr const char* kSecondSplits = "second-splits";
constexpr int kFormerWorkerBatch = 128;

std::string word_in(const Json& config, const char* key) { return as_typed(config.value(key, Json()), ""); }

bool has_round_past_an_epoch(const Json& config) {
  const auto number = [](const std::string& word) { return parse_number<double>(word).value_or(1); };
  const double epoch = number(word_in(config, "num-examples")) / number(word_in(config, "global-batch-size"));
  return std::ranges::any_of(split(word_in(config, "sync-every"), ","), [&](const std::string& length) {
    return number(length) > std::max(1.0, epoch);
  });
}

bool may_read_image_files(const Json& config) {
  return has_word("auto folder recordio", word_in(config, "dataset"));
}

struct FormerRule {
  const char* name;
  bool FormerRules::*is_kept;
  bool (*changes_the_run)(const Json& config);
};

constexpr std::array kFormerRules{
    FormerRule{kFirstSplits, &FormerRules::first_splits, may_read_image_files},
    FormerRule{kSecondSplits, &FormerRules::second_splits, may_read_image_files},
    FormerRule{"rms-level", &FormerRules::rms_level,
               [](const Json& c) {
                 if (word_in(c, "gc-type") == "auto") return true;  // It may choose 1bit.
                 return word_in(c, "gc-type") == "1bit" &&
                        (word_in(c, "gc-threshold") == "auto" || word_in(c, "gc-pull") == "requantize");
               }},
    FormerRule{"epochs-end-rounds", &FormerRules::epochs_end_rounds, has_round_past_an_epoch},
    FormerRule{"fixed-adam-beta", &FormerRules::fixed_adam_beta, [](const Json& c) {
                 return word_in(c, "optimizer") == "adam" &&
                        c.value("mom", Json(kFormerAdamBeta)) != kFormerAdamBeta;
               }}};

bool names_rule(const Json& config, const char* rule) {
  return std::ranges::count(split(word_in(config, kFormerRulesKey), ","), rule) > 0;
}

FlagValue listed(const std::function<bool(const FormerRule&)>& is_listed) {
  std::vector<std::string> names;
  for (const FormerRule& rule : kFormerRules) {
    if (is_listed(rule)) names.emplace_back(rule.name);
  }
  return names.empty() ? FlagValue() : fmt::format("{}", fmt::join(names, ","));
}

}  // namespace

Flag former_rules_flag(FormerRules& rules) {
  return {.names = std::string("--") + kFormerRulesKey,
          .set =
              [&rules](const std::string& text) {
                for (const std::string& name : split(text, ",")) {
                  const auto* rule = std::ranges::find(kFormerRules, name, &FormerRule::name);
                  if (rule == kFormerRules.end())
                    refuse("this trainctl does not know the former rule \"{}\". Use a newer one", name);
                  rules.*rule->is_kept = true;
                }
              },
          .get = [&rules] { return listed([&](const FormerRule& rule) { return rules.*rule.is_kept; }); },
          .hidden = true};
}

void drop_idle_former_rules(Json& config) {
  const std::string kept = to_text(listed(
      [&](const FormerRule& rule) { return names_rule(config, rule.name) && rule.changes_the_run(config); }));
  config[kFormerRulesKey] = kept.empty() ? Json() : Json(kept);
}

Json migrated(Json record) {
  Json& config = record.at("config");
  if (!config.is_object() || config.empty()) return record;
  // Feedback was on or off. 83baf1d had no flag for it, and kept it whole even where today's default is less.
  if (has_word("adam adamw muon", word_in(config, "optimizer"))) config.emplace("gc-feedback", true);
  if (const auto feedback = config.find("gc-feedback"); feedback != config.end() && feedback->is_boolean())
    *feedback = feedback->get<bool>() ? 1.0 : 0.0;
  if (config.contains(kFormerRulesKey)) {
    if (config.contains("class-depth") || names_rule(config, kFirstSplits)) return record;
    // --class-depth came with the third rules of splits.
    config[kFormerRulesKey] = fmt::format("{},{}", word_in(config, kFormerRulesKey), kSecondSplits);
    drop_idle_former_rules(config);
    return record;
  }
  // 83baf1d did not have these flags, and behaved as these values do.
  const Json unrecorded{{"recipe", "none"}, {"resize", "crop"},      {"interpolation", "bilinear"},
                        {"alpha", "drop"},  {"best-by", "accuracy"}, {"split-rules", "1"}};
  config.insert(unrecorded.begin(), unrecorded.end());
  config[kFormerRulesKey] = to_text(listed([&](const FormerRule& rule) {
    const bool had_first_splits = word_in(config, "split-rules") == "1";
    return rule.is_kept != (had_first_splits ? &FormerRules::second_splits : &FormerRules::first_splits);
  }));
  drop_idle_former_rules(config);
  if (config.value("sample-classes", Json()) == 1 && !lists_as_typed(record, "lazy-update"))
    config.erase("lazy-update");  // The idle flag would set the run apart from today's runs.
  for (const char* key : {"split-rules", "gc-indices"}) config.erase(key);
  if (record.contains("typed")) {
    std::erase_if(record["typed"].get_ref<Json::array_t&>(),
                  [](const Json& key) { return key == "split-rules" || key == "gc-indices"; });
  }
  return record;
}

TensorFile migrated(TensorFile state) {
  // Within a round of local steps, 13e9cf8 saved the first worker's weights as `weights`.
  constexpr std::string_view kShared = "shared_";
  for (auto& [name, tensor] : state.tensors) {
    if (name.starts_with("shared_weights/")) std::swap(state.tensors[name.substr(kShared.size())], tensor);
  }
  return state;
}

std::optional<Settings> setting_of_retired_flag(const std::string& key, const Json& value) {
  if (key == "split-rules" && as_typed(value, "") == "1") return Settings{{kFormerRulesKey, {kFirstSplits}}};
  if (key == "split-rules") return Settings{{kFormerRulesKey, {}}};
  if (key == "gc-indices") return Settings{{key, {}}};
  return std::nullopt;
}

Settings former_defaults_of(const Json& record) {
  const Json config = config_in(record);
  Settings former;
  for (const char* splits : {kFirstSplits, kSecondSplits}) {
    if (names_rule(config, splits)) former[kFormerRulesKey] = {splits};
  }
  const bool took_former_batch =
      config.at("batch-size") == kFormerWorkerBatch && config.at("num-workers") > 1 &&
      std::ranges::none_of(std::array{"batch-size", "device-batch-size", "global-batch-size"},
                           [&](const char* key) { return lists_as_typed(record, key); }) &&
      (config.at("lr-base-batch").is_null() || lists_as_typed(record, "lr-base-batch"));
  if (took_former_batch) former["batch-size"] = {std::to_string(kFormerWorkerBatch)};
  return former;
}

Settings with_former_defaults(Settings settings, const Settings& former) {
  for (const auto& [key, values] : former) {
    const bool is_chosen =
        key == "batch-size" ? gives_batch(settings) || may_get_a_batch(settings) : has(settings, key);
    if (!is_chosen) settings = with_default(settings, key, values.front());
  }
  return settings;
}

}  // namespace trainctl

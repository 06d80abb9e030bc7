#include "lib/training/config/choice.h"

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/training/config/options.h"
#include "lib/training/config/recorded.h"

namespace trainctl {
namespace {

Settings codec_named(const char* type) { return {{"gc-type", {type}}}; }

std::map<std::string, FlagValue> flag_values(RunConfig config) {
  std::map<std::string, FlagValue> values;
  for (const Option& option : options_of(config)) values[option.key()] = option.flag.get();
  return values;
}

}  // namespace

bool is_of_compression(const std::string& key) {
  return key.starts_with("gc-") || key.starts_with("outer-") || key.starts_with("sync-");
}

Settings uncompressed(Settings settings) {
  std::erase_if(settings, [](const auto& entry) { return is_of_compression(entry.first); });
  return settings;
}

std::vector<Settings> safe_settings(const RunConfig& plain) {
  std::vector safe{codec_named("none")};
  const Layout& layout = plain.layout;
  const bool has_only_sampled_rows = plain.optimizer.class_share < 1 && plain.tuning.freeze == "body";
  if ((layout.servers == 0 && layout.codec_workers() == 1) || has_only_sampled_rows) return safe;
  // Gradients are summed over a batch, and bfloat16 has the range for that where float16 may not.
  for (const char* type : {"bfloat16", "8bit"}) safe.push_back(codec_named(type));
  const UpdateRule& rule = plain.optimizer.rule;
  if (rule.kind != OptimizerKind::sgd || rule.clip > 0 || rule.clip_norm > 0) return safe;
  for (const char* type : {"2bit", "1bit"}) safe.push_back(codec_named(type));
  safe.push_back(overlaid(safe.back(), {{"gc-pull", {"requantize"}}}));
  return safe;
}

RunConfig with_choice(const Settings& given, const Facts& facts, const Settings& flags) {
  RunConfig asked = resolve(given, facts);
  RunConfig chosen = resolve(overlaid(uncompressed(given), flags), facts);
  const std::map<std::string, FlagValue> now = flag_values(chosen);
  chosen.typed = asked.typed;
  for (auto& [key, value] : flag_values(std::move(asked))) {
    if (flags.contains(key) || value != now.at(key)) chosen.before_choice[key] = std::move(value);
  }
  return chosen;
}

Json chosen_of(RunConfig config) {
  const auto before = std::exchange(config.before_choice, {});
  const Json all = config_of(std::move(config));
  Json chosen;
  for (const auto& entry : before) chosen[entry.first] = all.at(entry.first);
  return chosen;
}

Settings chosen_in(const Json& record) {
  const Origin origin{"the saved run's choice"};
  Settings flags = settings_of(record.value(kChosenKey, Json::object()), origin);
  // A record is not trusted to name code or hosts, and no choice does.
  const bool is_sound = std::ranges::all_of(flags, [](const auto& entry) {
    const Meaning meaning = meaning_of(entry.first);
    return meaning.effect == Effect::result && !meaning.is_input_path && entry.first != "network";
  });
  if (!is_sound || !has(flags, "gc-type") || flags.at("gc-type").front() == kAutomaticCodec)
    refuse("the saved run is damaged: its \"{}\" is no choice of --gc-type auto. Start the run again",
           kChosenKey);
  return flags;
}

std::string as_flags(const Settings& flags) {
  std::string text = "--gc-type " + flags.at("gc-type").front();
  for (const auto& [key, values] : flags) {
    if (key != "gc-type" && !values.empty()) text += fmt::format(" --{} {}", key, shell_word(values.front()));
  }
  return text;
}

}  // namespace trainctl

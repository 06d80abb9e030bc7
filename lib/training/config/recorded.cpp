#include "lib/training/config/recorded.h"

#include <fmt/ranges.h>

#include <set>

#include "lib/base/core/error.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/text/text.h"
#include "lib/training/config/migration.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

Json json_of(const FlagValue& value) {
  return std::visit(
      []<class T>(const T& held) -> Json {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nullptr;
        } else {
          return held;
        }
      },
      value);
}

/// The recorded values that a later run would not find by itself.
Json carried_values(const Json& record) {
  const Json defaults = config_of({});
  Json carried = Json::object();
  const Json& config = record.at("config");
  for (const auto& item : config.items()) {
    const Meaning meaning = meaning_of(item.key());
    const bool is_default = meaning.follows.empty() && item.value() == defaults.value(item.key(), Json());
    if (!item.value().is_null() && meaning.carry != Carry::never &&
        (!is_default || lists_as_typed(record, item.key())))
      carried[item.key()] = item.value();
  }
  return carried;
}

/// `typed` on top of the carried settings, less those that no longer apply.
Settings combined(const Settings& carried, const Settings& typed) {
  Settings all = overlaid(carried, typed);
  const Json config = config_of(as_given(all));
  std::erase_if(all, [&](const auto& entry) {
    const Condition condition = meaning_of(entry.first).only_with;
    return !typed.contains(entry.first) &&
           !condition.holds_for(as_typed(config.value(condition.key, Json()), ""));
  });
  return all;
}

/// A run that took the CPU goes on there, and is repeated there, even on a host with a GPU.
Settings with_recorded_cpu(const Settings& settings, const Json& record) {
  return names_devices(settings) || took_gpus(record) ? settings : with_default(settings, "gpus", kNoneWord);
}

/// The value of kRepeatedInputsKey. An input that the user has changed is left out, since no notice is due.
std::string inputs_of(const Json& record, const std::set<std::string>& changed) {
  const Json data = record.value("dataset", Json::object());
  const bool is_other_data = std::ranges::any_of(changed, [&](const std::string& key) {
    return meaning_of("num-examples").depends_on(key) ||
           has_word("num-examples num-val-examples skip-bad-images num-classes", key) ||
           (key == "seed" && !data.contains("content"));
  });
  return fmt::format(
      "{},{}", is_other_data ? "" : as_typed(data.value("content", data.value("fingerprint", Json())), ""),
      changed.contains("init-weights") ? "" : as_typed(record.value("init_weights_fingerprint", Json()), ""));
}

}  // namespace

bool lists_as_typed(const Json& record, const std::string& key) {
  const Json typed = record.value("typed", Json::array());
  return std::count(typed.begin(), typed.end(), key) > 0;
}

bool has_other_weights(const Json& record, const RunConfig& config) {
  return record.value("init_weights_fingerprint", Json(config.model.init_fingerprint)) !=
         config.model.init_fingerprint;
}

bool has_other_network(const Json& record, const RunConfig& config) {
  return config.model.spec.graph &&
         record.value("network_fingerprint", Json()) != config.model.network_fingerprint;
}

bool has_other_plugin(const Json& record, const RunConfig& config) {
  return record.value("plugin_sha256", Json()) != plugin_checksum(config);
}

bool took_gpus(const Json& record) {
  const Json config = config_in(record);
  return !config.at("gpus").empty() || config.at("num-gpus") != 0;
}

Json config_of(RunConfig config) {
  const std::vector<Option> options = options_of(config);
  Json json;
  for (const Option& option : options) json[option.key()] = json_of(option.flag.get());
  for (const auto& [key, value] : config.before_choice) json[key] = json_of(value);
  for (const Option& option : options) {
    const Condition& condition = option.meaning.only_with;
    if (!condition.is_always_recorded &&
        !condition.holds_for(as_typed(json.value(condition.key, Json()), "")))
      json[option.key()] = nullptr;
  }
  drop_idle_former_rules(json);
  return json;
}

Json plugin_checksum(const RunConfig& config) {
  const CodecConfig& codec = config.compression.codec;
  return codec.kind == CodecKind::plugin ? Json(sha256_of(bytes_of(codec.plugin.source))) : Json();
}

Json config_in(const Json& record) {
  Json config = config_of({});
  config.update(record.at("config"));
  return config;
}

std::map<std::string, std::string> flags_as_text(const Json& config) {
  std::map<std::string, std::string> flags;
  for (const auto& item : config.items()) {
    if (item.key() == kPluginOptionKey && item.value().is_array()) {
      for (const std::string pair : item.value())
        flags[item.key() + '.' + pair.substr(0, pair.find('='))] = pair.substr(pair.find('=') + 1);
    } else if (std::string text = as_typed(item.value(), ""); !text.empty()) {
      flags[item.key()] = std::move(text);
    }
  }
  return flags;
}

Settings repeated(const Json& record, const Settings& typed, const Origin& origin,
                  const std::function<void(const std::string&)>& note) {
  Settings carried = settings_of(carried_values(record), origin);
  // An edited record may hide a flag that is never carried under another spelling.
  std::erase_if(carried, [](const auto& entry) { return meaning_of(entry.first).carry == Carry::never; });
  // GPUs that were a default are chosen again, since the workers or the host may be others.
  for (const char* key : {"gpus", "num-gpus"}) {
    if (record.contains("typed") && !lists_as_typed(record, key)) carried.erase(key);
  }
  std::set<std::string> changed;
  for (const auto& [key, values] : typed) {
    const Settings was = meaning_of(key).carry == Carry::never
                             ? Settings{}
                             : setting_of(key, config_in(record).value(key, Json()), origin);
    if (!was.contains(key) || was.at(key) != values) changed.insert(key);
  }
  const std::string inputs = inputs_of(record, changed);
  const auto any_changed = [&](std::string_view keys) {
    return std::any_of(changed.begin(), changed.end(),
                       [&](const std::string& key) { return has_word(keys, key); });
  };
  // A recipe stays, and is worked out again for other data, or where a fit alone turns into steps or back.
  const bool changes_fit = changed.contains("freeze") &&
                           (config_in(record).at("freeze") == "all") != as_given(typed).tuning.only_fits();
  if (config_in(record).at(kRecipeKey) != "none" &&
      (changes_fit || any_changed(meaning_of(kRecipeKey).follows)))
    changed.insert(kRecipeKey);
  // But a network's own recipe comes and goes with that network.
  if (changed.contains("network") && !lists_as_typed(record, kRecipeKey) &&
      (usual_recipe(as_typed(config_in(record).at("network"), "")) != "none" ||
       usual_recipe(as_given(typed).model.spec.network) != "none") &&
      config_in(record).at(kRecipeKey) != "fine-tune") {
    changed.insert(kRecipeKey);
    carried.erase(kRecipeKey);
  }
  const auto has_lost_its_leader = [&](const Meaning& meaning) {
    return meaning.carry == Carry::pinned ? changed.contains(kRecipeKey) && meaning.depends_on(kRecipeKey)
                                          : any_changed(meaning.follows);
  };
  // Where the record does not say, a value that shapes the run may have been the user's.
  const bool says = record.contains("typed");
  const auto may_be_typed = [&](const std::string& key, const Meaning& meaning) {
    return says ? lists_as_typed(record, key)
                : record.at("config").contains(key) && !meaning.is_incidental() &&
                      meaning.carry != Carry::if_it_fits;
  };
  const auto gives_way = [&](const auto& entry) {
    const Meaning meaning = meaning_of(entry.first);
    const bool follows = !may_be_typed(entry.first, meaning) && has_lost_its_leader(meaning);
    if (typed.contains(entry.first) || !(follows || any_changed(meaning.belongs_to))) return false;
    changed.insert(entry.first);
    return true;
  };
  while (std::erase_if(carried, gives_way) > 0) {
  }

  const Settings all = combined(carried, typed);
  Settings marked = all;
  std::vector<std::string> doubtful;
  for (const auto& [key, values] : all) {
    const Meaning meaning = meaning_of(key);
    if (typed.contains(key) || values.empty()) continue;
    const bool lost_its_leader = has_lost_its_leader(meaning);
    if (!lists_as_typed(record, key) || (lost_its_leader && meaning.carry == Carry::if_it_fits))
      mark_inherited(marked, key);
    if (!says && lost_its_leader) doubtful.push_back(fmt::format("--{} {}", key, values.front()));
  }
  if (!says) mark_inherited(marked, kUnknownTyping);
  marked[kRepeatedInputsKey] = {inputs};
  if (const Json rules = config_of(as_given(marked)).at(kFormerRulesKey); !rules.is_null()) {
    note(fmt::format("{} began under rules that new runs no longer have ({}), and this repeat keeps them",
                     origin.name, as_typed(rules, "")));
  }
  if (!doubtful.empty()) {
    note(
        fmt::format("{} does not say which flags were typed, so this run keeps {}. Give new values for any "
                    "that were defaults of the flags that you changed",
                    origin.name, fmt::join(doubtful, ", ")));
  }
  return with_recorded_cpu(marked, record);
}

Settings resumed(const Json& record, const Settings& typed) {
  const auto types_any = [&](const auto& matches) {
    return std::any_of(typed.begin(), typed.end(),
                       [&](const auto& entry) { return matches(meaning_of(entry.first)); });
  };
  const bool new_layout =
      types_any([](const Meaning& m) { return m.effect == Effect::layout || !m.rivals.empty(); });
  const bool new_location = types_any([](const Meaning& m) { return m.effect == Effect::location; });
  // A number of ranks is meant for the store that the run had.
  const bool keeps_store =
      types_any([](const Meaning& m) { return m.effect == Effect::layout && m.follows == "kv-store"; });
  const auto is_kept = [&](const std::string& key, const Meaning& meaning) {
    if (meaning.effect == Effect::location) return !new_location;
    if (key == "shares" && (typed.contains("balance") || typed.contains("hostfile"))) return false;
    if (meaning.effect == Effect::result || meaning.effect == Effect::none)
      return meaning.carry != Carry::to_a_repeat;
    return !new_layout || (key == "kv-store" && keeps_store);
  };
  const Json values = carried_values(record);
  Settings carried;
  RunConfig unused;
  for (const Option& option : options_of(unused)) {
    const std::string key = option.key();
    if (!values.contains(key) || !is_kept(key, option.meaning)) continue;
    for (const Json& item : option.flag.arity == Flag::Arity::many ? values[key] : Json::array({values[key]}))
      carried[key].push_back(as_typed(item, ""));
  }
  Settings all = combined(carried, typed);
  for (const auto& entry : carried) {
    if (!typed.contains(entry.first)) mark_inherited(all, entry.first);
  }
  return with_recorded_cpu(all, record);
}

Settings with_recorded_defaults(const Settings& settings, const RunConfig& config, const Json& record) {
  const Json ours = config_of(config);
  Settings kept;
  for (const auto& item : record.at("config").items()) {
    const std::string& key = item.key();
    if (has_word(kChangedDefaults, key) && !item.value().is_null() && item.value() != ours.at(key) &&
        !lists_as_typed(record, key))
      kept.merge(setting_of(key, item.value(), {"its record"}));
  }
  Settings all = combined(kept, settings);
  for (const auto& entry : kept) {
    if (all.contains(entry.first) && !settings.contains(entry.first)) mark_inherited(all, entry.first);
  }
  return all;
}

std::vector<std::string> changed_inputs(const Settings& given, const RunConfig& config,
                                        const DataSummary& data) {
  if (!has(given, kRepeatedInputsKey)) return {};
  std::vector<std::string> then = split(given.at(kRepeatedInputsKey).front(), ",");
  then.resize(2);
  std::vector<std::string> notices;
  if (!then[0].empty() && then[0] != data.content && then[0] != data.fingerprint)
    notices.emplace_back(
        "the data has changed since the run of --config, so this is no exact repeat of that run");
  if (!then[1].empty() && then[1] != config.model.init_fingerprint) {
    notices.push_back(
        fmt::format("{} has changed since the run of --config, so this is no exact repeat of that run",
                    config.model.init_weights));
  }
  return notices;
}

std::vector<std::string> check_resumable(const Json& record, const RunConfig& config,
                                         const std::string& data_fingerprint) {
  const Json saved = config_in(record);
  const Json ours = config_of(config);
  const bool has_other_data = record.at("dataset").at("fingerprint") != data_fingerprint;
  std::vector<std::string> refused, inexact;
  for (const auto& item : saved.items()) {
    const std::string& key = item.key();
    const Json now = ours.value(key, Json());
    const Meaning meaning = meaning_of(key);
    if (now == item.value() || meaning.is_checksummed || (meaning.may_grow && now > item.value())) continue;
    const std::string change =
        fmt::format("--{} {} (it was {})", key, as_typed(now, "unset"), as_typed(item.value(), "unset"));
    const bool was_typed = config.typed && std::count(config.typed->begin(), config.typed->end(), key) > 0;
    const bool gave_way = meaning.carry == Carry::if_it_fits && !was_typed;
    // Other data changes the flags that follow it, and is then the cause to name.
    if (has_other_data && !was_typed) continue;
    // Its servers hold the optimizer, and count their updates in another way.
    const bool changes_synchrony = key == "kv-store" && (now == "dist_async" || item.value() == "dist_async");
    if ((meaning.effect == Effect::result && !gave_way) || changes_synchrony) refused.push_back(change);
    if (meaning.effect == Effect::layout || meaning.effect == Effect::rounding || gave_way)
      inexact.push_back(change);
  }
  if (!refused.empty()) {
    refuse("cannot resume with {}. Only more epochs, or another layout of the same global batch, may differ",
           fmt::join(refused, ", "));
  }
  if (has_other_data)
    refuse(
        "cannot resume: the data is not that of the saved run. Restore its files, or pass the --data-dir "
        "that has them");
  if (has_other_plugin(record, config))
    refuse("cannot resume: the plugin {} has changed since the run was saved. Restore it, or start a new run",
           config.compression.codec.plugin.path);
  std::vector<std::string> notices;
  if (!inexact.empty()) {
    const CodecKind codec = config.compression.codec.kind;
    notices.push_back(fmt::format("resuming on another layout, which is inexact{}{}: {}",
                                  codec != CodecKind::none ? "; residuals are summed and shared out" : "",
                                  codec == CodecKind::plugin
                                      ? ", and on another number of workers the plugin's objects start anew"
                                      : "",
                                  fmt::join(inexact, ", ")));
  }
  if (const Schedule& schedule = config.optimizer.schedule;
      schedule.kind != Schedule::Kind::step && saved.at("num-epochs") != schedule.epochs)
    notices.push_back(
        fmt::format("the {} now stretches over the new number of epochs, so the rate rises here",
                    schedule.kind == Schedule::Kind::cosine ? "cosine" : "linear schedule"));
  return notices;
}

}  // namespace trainctl

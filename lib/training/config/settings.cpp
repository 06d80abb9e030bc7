#include "lib/training/config/settings.h"

#include <fmt/core.h>

#include "lib/base/text/text.h"
#include "lib/training/config/mxnet_flags.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

bool is_inherited(const Settings& settings, const std::string& key) {
  return has(settings, kInheritedKey) && has_word(settings.at(kInheritedKey).front(), key);
}

}  // namespace

std::string plugin_option_in(const std::string& key) {
  const std::string prefix = std::string(kPluginOptionKey) + '.';
  return key.starts_with(prefix) ? key.substr(prefix.size()) : "";
}

bool has(const Settings& settings, const std::string& key) {
  return settings.contains(key) && !settings.at(key).empty();
}

bool is_typed(const Settings& settings, const std::string& key) {
  return has(settings, key) && !is_inherited(settings, key);
}

void mark_inherited(Settings& settings, const std::string& key) {
  settings[kInheritedKey] = {has(settings, kInheritedKey) ? settings[kInheritedKey].front() + ' ' + key
                                                          : key};
}

bool gives_batch(const Settings& settings) {
  return has(settings, "batch-size") || has(settings, "device-batch-size") ||
         has(settings, "global-batch-size");
}

bool names_devices(const Settings& settings) {
  return has(settings, "gpus") || has(settings, "num-gpus") || has(settings, "cpu-replicas");
}

Settings with_default(Settings settings, const std::string& key, const std::string& value) {
  settings[key] = {value};
  mark_inherited(settings, key);
  return settings;
}

Settings overlaid(Settings earlier, const Settings& later) {
  for (const auto& entry : later) {
    if (entry.first == kPluginOptionKey)
      std::erase_if(earlier, [](const auto& other) { return !plugin_option_in(other.first).empty(); });
    const std::string_view rivals = meaning_of(entry.first).rivals;
    if (!rivals.empty() && !entry.second.empty())
      std::erase_if(earlier, [&](const auto& other) { return meaning_of(other.first).rivals == rivals; });
  }
  for (const auto& [key, values] : later) earlier[key] = values;
  return earlier;
}

std::vector<Flag> train_flags(Settings& settings) {
  const auto checked = std::make_shared<RunConfig>();
  std::vector<Flag> flags;
  for (const Option& option : options_of(*checked)) {
    Flag& flag = flags.emplace_back(option.flag);
    flag.set = [&settings, checked, bound = option.flag, key = option.key()](const std::string& text) {
      refuse_mxnet_value(bound.name(), text);
      bound.set(text);
      if (const size_t equals = text.find('='); key == kPluginOptionKey) {
        settings[key + '.' + text.substr(0, equals)] = {text.substr(equals + 1)};
        return;
      }
      // In the flag's own spelling, so that "100, 150" and [100, 150] are one value.
      if (bound.arity != Flag::Arity::many) settings[key].clear();
      const std::string word = bound.arity == Flag::Arity::many ? text : to_text(bound.get());
      settings[key].push_back(word.empty() && lower_case(trimmed(text)) == kNoneWord ? kNoneWord : word);
    };
    if (!option.meaning.follows.empty() && option.meaning.follows != kRecipeKey)
      flag.get = [] { return FlagValue{}; };  // Its help gives the default.
  }
  flags.push_back({.names = std::string("--") + kInheritedKey,
                   .set = [&settings](const std::string& keys) { mark_inherited(settings, keys); },
                   .get = [] { return FlagValue{}; },
                   .hidden = true});
  flags.push_back({.names = std::string("--") + kRepeatedInputsKey,
                   .set = [&settings](const std::string& text) { settings[kRepeatedInputsKey] = {text}; },
                   .get = [] { return FlagValue{}; },
                   .hidden = true});
  return flags;
}

// mpirun looks through the whole command line for its own options and for ":", so each flag is one word.
std::vector<std::string> arguments_of(const Settings& settings) {
  std::vector<std::string> words;
  for (const auto& [key, values] : settings) {
    for (const std::string& value : values) {
      if (const std::string option = plugin_option_in(key); !option.empty()) {
        words.push_back(fmt::format("--{}={}={}", kPluginOptionKey, option, value));
        continue;
      }
      words.push_back("--" + key + (value.empty() ? "" : "=" + value));
      if (value.empty()) words.emplace_back();
    }
  }
  return words;
}

RunConfig as_given(const Settings& settings) {
  RunConfig config;
  config.typed.emplace();
  for (const Option& option : options_of(config)) {
    if (!has(settings, option.key())) continue;
    for (const std::string& value : settings.at(option.key())) option.flag.set(value);
    if (is_typed(settings, option.key())) config.typed->push_back(option.key());
  }
  for (const auto& [key, values] : settings) {
    const std::string option = plugin_option_in(key);
    if (option.empty() || values.empty()) continue;
    config.compression.codec.plugin.options[option] = values.front();
    if (std::ranges::count(*config.typed, kPluginOptionKey) == 0)
      config.typed->emplace_back(kPluginOptionKey);
  }
  if (is_inherited(settings, kUnknownTyping)) config.typed.reset();
  return config;
}

}  // namespace trainctl

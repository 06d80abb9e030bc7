#include "lib/training/config/json_settings.h"

#include <algorithm>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/training/checkpoint/hub_config.h"
#include "lib/training/checkpoint/hub_download.h"
#include "lib/training/config/migration.h"
#include "lib/training/config/mxnet_flags.h"
#include "lib/training/config/options.h"
#include "models/imported_name.h"

namespace trainctl {
namespace {

const Flag& find_flag(const std::vector<Flag>& flags, const std::string& typed, const Origin& origin) {
  const std::string key = normal_key(typed);
  std::vector<std::string> known;
  for (const Flag& flag : flags) {
    if (flag.hidden && key == kFormerRulesKey && flag.name() == "--" + key) return flag;
    if (flag.hidden) continue;
    for (const std::string& name : split(flag.names, ",")) {
      if (known.emplace_back(normal_key(name)) == key) return flag;
    }
  }
  if (const std::string_view remedy = replacement_for_mxnet_flag("--" + key); !remedy.empty())
    refuse("{}: \"{}\" is MXNet's, and trainctl does not have it. {}", origin.name, typed, remedy);
  refuse("{}: \"{}\" is not a flag of `trainctl train`.{} See `trainctl train --help`", origin.name, typed,
         suggestion(key, known));
}

std::string text_of_value(const Json& value, const std::string& key, const Origin& origin) {
  if (value.is_object() || (value.is_array() && std::any_of(value.begin(), value.end(), [](const Json& item) {
                              return item.is_structured();
                            })))
    refuse("{}: \"{}\" takes a value or a list of numbers, not {}. Values to try in turn go in \"grid\"",
           origin.name, key, value.dump());
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());  // 200.0 is a whole number too.
  if (!value.is_array()) return as_typed(value, "");
  std::string list;
  for (const Json& item : value) list += (list.empty() ? "" : ",") + text_of_value(item, key, origin);
  return list;
}

std::string located(const std::string& path, const Origin& origin) {
  if (path.empty() || names_hub_model(path)) return path;
  const char* home = std::getenv("HOME");
  if (path.starts_with("~/") && home != nullptr) return home + path.substr(1);
  const fs::path absolute = fs::absolute(origin.folder / path);
  std::error_code unreadable;  // Whoever opens it will say so.
  // In a hub's cache the weights are a link, and only the link has their description beside it.
  if (fs::is_symlink(absolute, unreadable) &&
      fs::exists(absolute.parent_path() / kHubConfigFile, unreadable) &&
      absolute.extension() == ".safetensors")
    return absolute.lexically_normal();
  const fs::path canonical = fs::weakly_canonical(absolute, unreadable);
  return unreadable ? absolute : canonical;
}

std::string with_located_path(const std::string& key, const std::string& value, const Origin& origin) {
  if (key != "network" || file_of_network(value).empty())
    return meaning_of(key).is_input_path ? located(value, origin) : value;
  const ImportedName parsed = ImportedName::parse(value);
  return ImportedName{located(parsed.origin, origin), parsed.name}.text();
}

}  // namespace

std::string normal_key(std::string_view key) {
  std::string normal = lower_case(trimmed(key));
  std::replace(normal.begin(), normal.end(), '_', '-');
  return normal.erase(0, normal.find_first_not_of('-'));
}

Settings setting_of(const std::string& key, const Json& value, const Origin& origin) {
  if (auto retired = setting_of_retired_flag(normal_key(key), value)) return *retired;
  if (const std::string_view word = trimmed(key); !plugin_option_in(normal_key(word)).empty()) {
    const std::string option(word.substr(word.find('.') + 1));  // Its case and underscores are the plugin's.
    if (value.is_null()) return {{fmt::format("{}.{}", kPluginOptionKey, option), {}}};
    Settings one = setting_of(kPluginOptionKey, option + '=' + text_of_value(value, key, origin), origin);
    one.erase(kPluginOptionKey);
    return one;
  }
  Settings settings;
  const std::vector<Flag> flags = train_flags(settings);
  const Flag& flag = find_flag(flags, key, origin);
  const std::string name = flag.name().substr(2);
  settings[name] = {};
  for (const Json& item :
       flag.arity == Flag::Arity::many && value.is_array() ? value : Json::array({value})) {
    if (item.is_null() || (flag.is_text && item == "")) continue;
    const std::string text = text_of_value(item, key, origin);
    if (text.find('\0') != std::string::npos)
      refuse("{}: \"{}\" holds a null character. Remove it", origin.name, key);
    try {
      flag.set(with_located_path(name, text, origin));
    } catch (const Error& error) {
      refuse("{}: {}", origin.name, error.what());
    }
  }
  return settings;
}

Settings settings_of(const Json& object, const Origin& origin) {
  if (!object.is_object()) refuse("{} should be an object of flags, such as {{\"lr\": 0.1}}", origin.name);
  Settings settings;
  for (const auto& item : object.items()) {
    for (const auto& entry : setting_of(item.key(), item.value(), origin)) {
      if (!settings.insert(entry).second)
        refuse("{}: \"{}\" sets {} a second time. Keep one", origin.name, item.key(), entry.first);
    }
  }
  return settings;
}

}  // namespace trainctl

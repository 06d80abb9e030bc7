#include "lib/config/settings.h"

#include <algorithm>

#include "lib/config/mxnet_flags.h"
#include "lib/core/error.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

constexpr std::string_view kInputPathKeys = "data-dir data-train data-val init-weights hostfile";

const Flag& find_flag(const std::vector<Flag>& flags, const std::string& typed, const Origin& origin) {
  const std::string key = normal_key(typed);
  std::vector<std::string> known;
  for (const Flag& flag : flags) {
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
  if (path.empty()) return path;
  const char* home = std::getenv("HOME");
  if (path.starts_with("~/") && home != nullptr) return home + path.substr(1);
  const fs::path absolute = fs::absolute(origin.folder / path);
  std::error_code unreadable;  // Whoever opens it will say so.
  const fs::path canonical = fs::weakly_canonical(absolute, unreadable);
  return unreadable ? absolute : canonical;
}

}  // namespace

std::string normal_key(std::string_view key) {
  std::string normal = lower_case(trimmed(key));
  std::replace(normal.begin(), normal.end(), '_', '-');
  return normal.erase(0, normal.find_first_not_of('-'));
}

Settings setting_of(const std::string& key, const Json& value, const Origin& origin) {
  TrainOptions scratch;
  const std::vector<Flag> flags = train_flags(scratch);
  const Flag& flag = find_flag(flags, key, origin);
  const std::string name = flag.name().substr(2);
  std::vector<std::string> texts;
  for (const Json& item :
       flag.arity == Flag::Arity::many && value.is_array() ? value : Json::array({value})) {
    if (item.is_null()) continue;
    const std::string text = text_of_value(item, key, origin);
    if (text.find('\0') != std::string::npos)
      refuse("{}: \"{}\" holds a null character. Remove it", origin.name, key);
    try {
      flag.set(has_word(kInputPathKeys, name) ? located(text, origin) : text);
    } catch (const Error& error) {
      refuse("{}: {}", origin.name, error.what());
    }
    // In the flag's own spelling, so that "100, 150" and [100, 150] give one folder.
    texts.push_back(flag.arity == Flag::Arity::many ? text : to_text(flag.get()));
  }
  return {{name, texts}};
}

Settings settings_of(const Json& object, const Origin& origin) {
  if (!object.is_object()) refuse("{} should be an object of flags, such as {{\"lr\": 0.1}}", origin.name);
  Settings settings;
  for (const auto& item : object.items()) {
    const auto [entry, is_new] = settings.insert(*setting_of(item.key(), item.value(), origin).begin());
    if (!is_new) refuse("{}: \"{}\" sets {} a second time. Keep one", origin.name, item.key(), entry->first);
  }
  return settings;
}

Settings overlaid(Settings earlier, const Settings& later) {
  for (const std::string_view rivals :
       {"batch-size device-batch-size global-batch-size", "gpus num-gpus cpu-replicas"}) {
    const auto is_rival = [&](const auto& entry) {
      return has_word(rivals, entry.first) && !entry.second.empty();
    };
    if (std::any_of(later.begin(), later.end(), is_rival)) std::erase_if(earlier, is_rival);
  }
  for (const auto& [key, values] : later) earlier[key] = values;
  return earlier;
}

TrainOptions options_of(const Settings& settings) {
  TrainOptions options;
  for (const Flag& flag : train_flags(options)) {
    const auto found = settings.find(flag.name().substr(2));
    for (const std::string& value : found == settings.end() ? std::vector<std::string>{} : found->second)
      flag.set(value);
  }
  return options;
}

}  // namespace trainctl

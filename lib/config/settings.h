#pragma once

#include <map>

#include "lib/config/options.h"
#include "lib/os/files.h"
#include "lib/text/json.h"

namespace trainctl {

/// Flags of `train`, by their names without the dashes, with their values as they would be typed. A key with
/// no value is unset.
using Settings = std::map<std::string, std::vector<std::string>>;

/// Where keys were written: for messages, and for the paths that are relative to it.
struct Origin {
  std::string name;
  fs::path folder;
};

/// In lower case, with no leading dashes, and with dashes for underscores.
std::string normal_key(std::string_view key);

/// One flag, under any of its names. Refuses an unknown key or a bad value.
Settings setting_of(const std::string& key, const Json& value, const Origin& origin);
Settings settings_of(const Json& object, const Origin& origin);

/// `later` wins. Its way to give the batch, or the devices, also replaces the other ways.
Settings overlaid(Settings earlier, const Settings& later);

/// As if they had been typed.
TrainOptions options_of(const Settings& settings);

}  // namespace trainctl

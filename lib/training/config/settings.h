#pragma once

#include <map>

#include "lib/base/text/flag.h"

namespace trainctl {

/// Flags of `train` as they were given: by their keys, with their values as they would be typed. A key with
/// no value is unset.
using Settings = std::map<std::string, std::vector<std::string>>;

/// Under this key are those that came from a recorded run, where they were defaults.
constexpr const char* kInheritedKey = "inherited";
/// Among them, for a run that does not say which were.
constexpr const char* kUnknownTyping = "unknown";

/// Under this key are the fingerprints of the data and of the initial weights of a run that is repeated.
constexpr const char* kRepeatedInputsKey = "repeated-inputs";

/// Each option of a plugin has a key of its own, such as "gc-option.ratio", so that it can be replaced or
/// varied alone.
constexpr const char* kPluginOptionKey = "gc-option";
/// The KEY of such a key, or "" for any other.
std::string plugin_option_in(const std::string& key);

bool has(const Settings& settings, const std::string& key);
bool is_typed(const Settings& settings, const std::string& key);
void mark_inherited(Settings& settings, const std::string& key);
/// Adds a value that the user did not type.
Settings with_default(Settings settings, const std::string& key, const std::string& value);
/// Whether a flag chooses the batch.
bool gives_batch(const Settings& settings);
/// Whether a flag chooses the devices. Without one, a run takes GPUs where it can.
bool names_devices(const Settings& settings);

/// `later` wins. Its way to give the batch, or the devices, also replaces the other ways.
Settings overlaid(Settings earlier, const Settings& later);

/// Flags that check their values and put them in `settings`, which must outlive them.
std::vector<Flag> train_flags(Settings& settings);

/// The words that would give these settings.
std::vector<std::string> arguments_of(const Settings& settings);

struct RunConfig;
/// Before anything is resolved: a value that depends on others is right only if it was given.
RunConfig as_given(const Settings& settings);

}  // namespace trainctl

#pragma once

#include "lib/base/text/json.h"
#include "lib/training/config/resolve.h"

// What --gc-type auto may choose, and how a run keeps that choice apart from the flags that it was given.
namespace trainctl {

constexpr const char* kAutomaticCodec = "auto";
constexpr const char* kChosenKey = "chosen";

/// Whether the flag chooses a codec or local steps, or tunes them.
bool is_of_compression(const std::string& key);
/// Without the flags of compression.
Settings uncompressed(Settings settings);

/// The settings that have cost no accuracy in runs like this uncompressed one, from the gentlest, which is no
/// codec, to the harshest. docs/reference/automatic.md has the evidence.
std::vector<Settings> safe_settings(const RunConfig& plain);

/// The run of `given` under --gc-type auto, with these flags in force. Its recorded `config` stays that of
/// `given`, so that runs which chose differently are still seeds of one configuration.
RunConfig with_choice(const Settings& given, const Facts& facts, const Settings& flags);

/// The value of `chosen` in the record: each flag that the choice has changed, directly or as a default.
Json chosen_of(RunConfig config);
/// From a record's `chosen`.
Settings chosen_in(const Json& record);

/// As they would be typed, with --gc-type first.
std::string as_flags(const Settings& flags);

}  // namespace trainctl

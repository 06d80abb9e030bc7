#pragma once

#include "lib/training/config/facts.h"
#include "lib/training/config/json_settings.h"
#include "lib/training/config/run_config.h"

// A run's flags as its record has them, and what a later run takes from there.
namespace trainctl {

/// Every option, by its key.
Json config_of(RunConfig config);
/// The record's, with the defaults of those that its trainctl did not have yet, and behaved as.
Json config_in(const Json& record);
/// As `compare` knows a run's flags: those that have a value, with a key for each option of a plugin.
std::map<std::string, std::string> flags_as_text(const Json& config);
bool took_gpus(const Json& record);
bool lists_as_typed(const Json& record, const std::string& key);

/// For --config: the recorded run with `typed` on top.
Settings repeated(const Json& record, const Settings& typed, const Origin& origin,
                  const std::function<void(const std::string&)>& note);

/// For --resume: what `typed` leaves out comes from the record. A command that says anything about the layout
/// gets only the global batch from the old one.
Settings resumed(const Json& record, const Settings& typed);

/// For a sweep: `settings`, which today resolve to `config`, with the record's values for those defaults
/// that have changed since its run began.
Settings with_recorded_defaults(const Settings& settings, const RunConfig& config, const Json& record);

/// For a repeat: notices of data or initial weights that are no longer those of the recorded run.
std::vector<std::string> changed_inputs(const Settings& given, const RunConfig& config,
                                        const DataSummary& data);

/// Refuses options, or data, that would make it another run. Returns notices of what is inexact.
std::vector<std::string> check_resumable(const Json& record, const RunConfig& config,
                                         const std::string& data_fingerprint);

/// Whether the record knows its initial weights by their content, and they are not those of `config`.
bool has_other_weights(const Json& record, const RunConfig& config);

/// Whether `config` has an imported network, and it is not the record's.
bool has_other_network(const Json& record, const RunConfig& config);

bool has_other_plugin(const Json& record, const RunConfig& config);

/// Null for a run without a plugin.
Json plugin_checksum(const RunConfig& config);

}  // namespace trainctl

#pragma once

#include "lib/base/text/json.h"
#include "lib/training/checkpoint/safetensors.h"
#include "lib/training/config/run_config.h"

// All that trainctl knows of its earlier releases' records. Whoever reads a record passes it through
// `migrated`, and the rest of the code sees only today's form.
namespace trainctl {

/// Lists the rules that a run began with and that new runs no longer have. Only records can set it.
constexpr const char* kFormerRulesKey = "former-rules";
Flag former_rules_flag(FormerRules& rules);
/// Leaves only those of a recorded configuration's former rules that change its run.
void drop_idle_former_rules(Json& config);

/// The flags whose default has been another in some release. A sweep keeps the values that it began with.
constexpr std::string_view kChangedDefaults =
    "recipe resize interpolation alpha optimizer mom global-batch-size lr-base-batch warmup-epochs "
    "outer-momentum gc-feedback "
    "lazy-update freeze-statistics former-rules best-by freeze fit-classifier num-epochs lr body-lr-factor "
    "crop-fraction crop-scale val-fraction label-smoothing lr-schedule";

Json migrated(Json record);
/// The tensors of a resume.safetensors.
TensorFile migrated(TensorFile state);

/// What stands for a flag in an experiment file, if `train` no longer has that flag.
std::optional<Settings> setting_of_retired_flag(const std::string& key, const Json& value);

/// The former batch and split, if the record's run took them by default.
Settings former_defaults_of(const Json& record);
/// For a configuration of a sweep that has no run yet: those of the runs that have begun, so that the sweep's
/// table compares like with like.
Settings with_former_defaults(Settings settings, const Settings& former);

}  // namespace trainctl

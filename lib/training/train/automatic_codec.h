#pragma once

#include "lib/training/train/job_site.h"

namespace trainctl {

struct Choice {
  Settings flags;
  std::string reason;  ///< On rank 0.
};

/// For --gc-type auto: measures the step and the link, and picks one of the run's safe settings. All ranks
/// call it, and get the same flags.
Choice choose_compression(const Settings& given, const Facts& facts, const JobSite& site);

/// For a resumed run that keeps its choice: a notice if its link is now much faster or slower.
std::optional<std::string> changed_link(const Json& saved_system, const Json& system);

}  // namespace trainctl

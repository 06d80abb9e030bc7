#pragma once

#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/record/cross_validation.h"
#include "lib/training/train/job_site.h"

namespace trainctl {

/// Under --freeze all, on rank 0.
struct FitScores {
  Metrics train;
  CrossValidation cross_validation;
};

/// A collective: the workers find the body's features for training images, and rank 0 gives its model a
/// classifier that is fitted to them. Nothing is fitted or returned if any rank is asked to stop.
std::optional<FitScores> fit_classifier(
    ModelState& model, const JobSite& site, const std::function<bool()>& should_stop = [] { return false; });

}  // namespace trainctl

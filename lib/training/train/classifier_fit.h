#pragma once

#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/train/job_site.h"

namespace trainctl {

/// A collective. The workers pass a sample of the training images through the body of rank 0's model, and
/// rank 0 fits that model's classifier to the features.
void fit_classifier(ModelState& model, const JobSite& setting);

}  // namespace trainctl

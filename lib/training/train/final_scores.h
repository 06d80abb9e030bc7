#pragma once

#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/record/scores.h"
#include "lib/training/train/job_site.h"

namespace trainctl {

/// Whether the run calibrates its kept model, or scores it on a test part.
bool has_final_scores(const JobSite& site);

/// A collective. Rank 0 brings the model and any logits that it has of images that were not trained on, and
/// gets the result.
FinalScores final_scores(ModelState model, LabelledRows unseen, const JobSite& site);

}  // namespace trainctl

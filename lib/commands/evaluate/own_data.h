#pragma once

#include "lib/commands/evaluate/evaluation.h"
#include "lib/training/checkpoint/model_card.h"

// The data that a checkpoint was validated on. A checkpoint holds no path, so its run's folder says where
// that data lies, and its fingerprint says which data it is.
namespace trainctl {

/// Without flags that name other data, the very examples that the checkpoint was validated on. With
/// `takes_test`, Data::val is the test part.
Data open_evaluation_data(const DataSpec& flags, bool takes_test, const ModelCard& card,
                          const fs::path& checkpoint);

/// If the run trained on all of these images: what its cross-validation answered, with a notice of that.
std::optional<LogitsSource> cross_validated_logits(const TrainedModel& model, Data& data,
                                                   const fs::path& checkpoint);

/// If these are the run's validation images and the run recorded another accuracy: that, and the reason.
std::optional<std::string> reason_for_other_score(const ModelCard& card, const Dataset& scored,
                                                  const Metrics& totals, const InferenceOptions& options);

}  // namespace trainctl

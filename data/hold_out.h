#pragma once

#include "data/store.h"

namespace trainctl {

/// Moves the validation images out of `train`: those of `spec.held_out`, or a seeded share of each class from
/// among the images that are not in `spec.seen`.
Selection hold_out(Selection& train, const DataSpec& spec, Data& data);

/// The SeenImages::trained_on of weights that have seen `earlier`, and are then trained on these images.
std::string marks_of_training(const Selection& images, const SeenImages& earlier);

}  // namespace trainctl

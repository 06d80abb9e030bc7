#pragma once

#include "lib/base/os/files.h"
#include "lib/training/record/scores.h"

// A run that trains on all of its images keeps their cross-validated logits, so that `eval` can score it
// honestly.
namespace trainctl {

/// For each image, the logits of a classifier that was fitted without that image's fold.
struct CrossValidation {
  std::vector<int64_t> examples;  ///< For each row, the image's place in the data.
  LabelledRows logits;
};

/// `fingerprint` is that of the images.
void write_cross_validation(const fs::path& run, const CrossValidation& found,
                            const std::string& fingerprint);
/// Nothing unless the run has such a file, for these images and this many classes.
std::optional<CrossValidation> read_cross_validation(const fs::path& run, const std::string& fingerprint,
                                                     int64_t images, int classes);

}  // namespace trainctl

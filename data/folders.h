#pragma once

#include "data/splits.h"

namespace trainctl {

/// A data set of image files.
Data read_image_files(const Splits& splits, const DataSpec& spec);

/// These files, and the images at any depth of these folders, as `val`. All have label 0.
Data read_unlabelled(const std::vector<std::string>& paths, const DataSpec& spec);

}  // namespace trainctl

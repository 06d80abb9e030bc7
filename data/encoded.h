#pragma once

#include "data/store.h"

// Data sets of encoded images, which stay on disk.
namespace trainctl {

/// Fills in `data.train` and `data.val`, after a look at each image that will be used. With no validation
/// store, some of the training images are held out.
void open_encoded(Data& data, Selection train, Selection val, const DataSpec& spec);

/// All of these that pass a look. The others are reported.
std::unique_ptr<Dataset> usable_images(const Selection& offered, const DataSpec& spec, Data& data);

/// Refuses, unless the spec says to list the problem and go on.
void report_bad_image(Data& data, const std::string& problem, const DataSpec& spec);
/// The same for what skipping images would not mend.
void report_layout_problem(Data& data, const std::string& problem, const DataSpec& spec);

}  // namespace trainctl

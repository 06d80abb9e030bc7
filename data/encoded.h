#pragma once

#include "data/store.h"

// Data sets of encoded images, which stay on disk.
namespace trainctl {

/// A part that the data lacks has no store.
struct Parts {
  Selection train, val, test;
};

/// Fills in the data's parts, after a look at each image that will be used. With no validation part, some of
/// the training images are held out.
void open_encoded(Data& data, Parts parts, const DataSpec& spec);

/// All of these that pass a look. The others are reported.
std::unique_ptr<Dataset> usable_images(const Selection& offered, const DataSpec& spec, Data& data);

/// Refuses, unless the spec says to list the problem and go on.
void report_bad_image(Data& data, const std::string& problem, const DataSpec& spec);
/// The same for what skipping images would not mend.
void report_layout_problem(Data& data, const std::string& problem, const DataSpec& spec);

}  // namespace trainctl

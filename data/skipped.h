#pragma once

#include "data/dataset.h"

// How much --skip-bad-images may skip in mid-run. Past half, the figures would be those of other data.
namespace trainctl {

/// `what` is a plural, such as "validation images".
void check_share_read(int64_t read, int64_t offered, const std::string& what);

/// `skipped` lists an epoch's training examples. Classes too small for a share to mean much are let be.
void check_classes_read(const Data& data, const std::vector<int64_t>& skipped);

[[noreturn]] void fail_unreadable(const std::string& images);

}  // namespace trainctl

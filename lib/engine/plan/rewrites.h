#pragma once

#include <map>

#include "lib/engine/layers/draft.h"

// The rewrites from which `fuse` chooses for a target.
namespace trainctl {

/// For each block, the indices of the ops that touch it, in order.
std::vector<std::vector<size_t>> users_of_blocks(Draft& draft);

/// Replaces each op that has an entry by the ops of its entry.
void splice(Draft& draft, const std::map<size_t, std::vector<Op>>& replacements);

/// Whether two views of a Draft may share an element.
bool overlap(const View& a, const View& b);

/// A maximum does not care whether a bias and a ReLU come before it or after it. So where only max pooling
/// reads their result, they move behind it, where they have fewer values to pass over.
void pool_before_rectifying(Draft& draft);

/// Where only convolutions read the output of a BatchNorm and its activation, they compute it themselves,
/// forward and backward, and it is never stored. `settle_corrections` must follow.
void move_norms_into_convolutions(Draft& draft);

/// The same for an activation without a BatchNorm, whose input is stored and which one convolution reads.
void move_activations_into_convolutions(Draft& draft);

/// Computes the output of a concatenation's BatchNorm and ReLU anew for each convolution that reads it.
/// Keeping those outputs makes DenseNet's memory quadratic in its depth.
void recompute_norms_of_concatenations(Draft& draft);

/// Many BatchNorms read each channel of a concatenation, so each takes one pass, and they share one
/// correction. `settle_corrections` must follow.
void share_corrections_of_concatenations(Draft& draft);

/// Gives each ThroughNorm its offset and slope, and applies them just before the gradient is read.
void settle_corrections(Draft& draft);

/// Makes a convolution's neighbours parts of it.
void merge_into_convolutions(Draft& draft);

/// Stores activations as `type`, starts each pixel on 16 bytes, and gives a convolution a padded copy of any
/// operand whose channels are not whole 16 bytes.
void lay_out_for_tensor_cores(Draft& draft, DType type);

}  // namespace trainctl

#pragma once

#include "lib/engine/backend/cuda/matrix_products.h"

// Our own kernels. Dense convolutions are cuDNN's, and matrix products are cuBLAS's.
namespace trainctl::cuda {

// In layers.cu.
Kernel prepare_kernel(Stream& stream, const op::Augment& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Pointwise& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::PointwiseBackward& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::PoolForward& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::PoolBackward& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Dropout& op, const Memory& memory);

// In norms.cu.
Kernel prepare_kernel(Stream& stream, const op::Moments& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Normalize& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::NormSums& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::NormBackward& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::NormDirect& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::NormCorrection& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::TrackStatistics& op, const Memory& memory);

// In elements.cu.
Kernel prepare_kernel(Stream& stream, const op::Map& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Gather& op, const Memory& memory);

// In broadcasts.cu.
Kernel prepare_kernel(Stream& stream, const op::Fill& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Combine& op, const Memory& memory);

// In rows.cu.
Kernel prepare_kernel(Stream& stream, const op::Softmax& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::SoftmaxBackward& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::LayerNorm& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::LayerNormBackward& op, const Memory& memory);

// In depthwise.cu.
Kernel prepare_kernel(Stream& stream, const op::Depthwise& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::DepthwiseBackward& op, const Memory& memory);

// In filters.cu.
Kernel prepare_kernel(Stream& stream, const op::FoldNorm& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Recast& op, const Memory& memory);

// In loss.cu.
Kernel prepare_kernel(Stream& stream, const op::Loss& op, const Memory& memory);

// In updates.cu.
Kernel prepare_kernel(Stream& stream, const op::Update& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::RowUpdate& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::CatchUpRows& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::GatherRows& op, const Memory& memory);

// In muon.cu.
Kernel prepare_muon(Stream& stream, const op::Muon& op, const Memory& memory, const MatrixProducts& products);

// In signs.cu.
Kernel prepare_kernel(Stream& stream, const op::Encode& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Decode& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::CountCodes& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Requantize& op, const Memory& memory);

// In low_rank.cu.
Kernel prepare_kernel(Stream& stream, const op::LowRank& op, const Memory& memory);

// In sparse.cu.
Kernel prepare_kernel(Stream& stream, const op::SelectLargest& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Scatter& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::AddEntries& op, const Memory& memory);

// In vectors.cu.
Kernel prepare_kernel(Stream& stream, const op::Narrow& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Widen& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::SumSquares& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::Subtract& op, const Memory& memory);
Kernel prepare_kernel(Stream& stream, const op::MoveAverage& op, const Memory& memory);

// In trials.cu.
struct Elements {
  std::byte* data;
  int64_t count;
  DType type;
};
/// With random numbers between -scale and scale.
Kernel prepare_fill(Stream& stream, const Elements& elements, uint64_t seed, float scale);
/// Adds element i, under a random sign, to sum i mod `count`, which is a multiple of 8.
Kernel prepare_sketch(Stream& stream, const Elements& elements, float* sums, int count);

}  // namespace trainctl::cuda

#pragma once

#include "lib/engine/backend/cpu/context.h"

namespace trainctl::cpu {

/// Of a flat buffer, what a thread takes at a time.
constexpr int64_t kRunElements = 4096;

inline float* offset_or_null(float* base, int64_t offset) {
  return base == nullptr ? nullptr : base + offset;
}

inline void note_step(bool finite, const StepControl& control, int32_t& first_bad_step) {
  if (!finite && first_bad_step == 0) first_bad_step = control.step;
}

// In conv.cpp.
Kernel prepare(const op::ConvForward& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::ConvBackward& op, const Memory& memory, ScratchPlan& scratch);

// In matmul.cpp.
Kernel prepare(const op::MatMul& op, const Memory& memory, ScratchPlan& scratch);

// In broadcasts.cpp.
Kernel prepare(const op::Fill& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Combine& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Gather& op, const Memory& memory, ScratchPlan& scratch);

// In pixel_layers.cpp.
Kernel prepare(const op::Map& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Softmax& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::SoftmaxBackward& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::LayerNorm& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::LayerNormBackward& op, const Memory& memory, ScratchPlan& scratch);

// In layers.cpp.
Kernel prepare(const op::Augment& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Pointwise& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::PointwiseBackward& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Moments& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Normalize& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::NormSums& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::NormBackward& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::NormCorrection& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::TrackStatistics& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::FoldNorm& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::PoolForward& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::PoolBackward& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Dropout& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Loss& op, const Memory& memory, ScratchPlan& scratch);

// In updates.cpp.
Kernel prepare(const op::Update& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::CatchUpRows& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::GatherRows& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::RowUpdate& op, const Memory& memory, ScratchPlan& scratch);

// In muon.cpp.
Kernel prepare(const op::Muon& op, const Memory& memory, ScratchPlan& scratch);

// In signs.cpp.
Kernel prepare(const op::Encode& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Decode& op, const Memory& memory, ScratchPlan& scratch);

// In low_rank.cpp.
Kernel prepare(const op::LowRank& op, const Memory& memory, ScratchPlan& scratch);

// In vectors.cpp.
Kernel prepare(const op::Narrow& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Widen& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::SumSquares& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Subtract& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::MoveAverage& op, const Memory& memory, ScratchPlan& scratch);

// In sparse.cpp.
Kernel prepare(const op::SelectLargest& op, const Memory& memory, ScratchPlan& scratch);
Kernel prepare(const op::Scatter& op, const Memory& memory, ScratchPlan& scratch);

}  // namespace trainctl::cpu

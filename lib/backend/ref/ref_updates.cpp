#include <algorithm>
#include <cmath>

#include "lib/backend/ref/ref_ops.h"

namespace trainctl::ref {
namespace {

template <class Update>
void update_element(const Update& op, const Memory& memory, int64_t i, double summed,
                    const op::Slice& slice) {
  const StepControl control = *memory.at<StepControl>(op.control);
  int32_t& first_bad_step = *memory.at<int32_t>(op.first_bad_step);
  const double lr = double{control.rate} * slice.rate_factor;
  const double mom = op.rule.momentum;
  double w = memory.at(op.weights)[i];
  double m = memory.at(op.first_moment)[i];
  double g = summed * op.rule.gradient_scale;
  if (!std::isfinite(g) && first_bad_step == 0) first_bad_step = control.step;
  if (op.rule.clip > 0) g = std::clamp<double>(g, -op.rule.clip, op.rule.clip);
  const double decay = slice.decays ? op.rule.decay : 0;
  if (op.rule.kind != OptimizerKind::adamw) g += decay * w;
  if (op.rule.kind == OptimizerKind::adam || op.rule.kind == OptimizerKind::adamw) {
    float& v = memory.at(op.second_moment)[i];
    m = op.rule.kind == OptimizerKind::adam ? 0.9 * m + 0.1 * g : mom * m + (1 - mom) * g;
    v = static_cast<float>(0.999 * v + 0.001 * g * g);
    if (op.rule.kind == OptimizerKind::adam) {
      w -= lr * m / (std::sqrt(v) + 1e-8);
    } else {
      w = w * (1 - lr * decay) - lr * m * control.first_scale / (std::sqrt(v * control.second_scale) + 1e-8);
    }
  } else if (op.rule.kind == OptimizerKind::signum) {
    m = mom * m - (1 - mom) * g;
    w += m == 0 ? 0 : std::copysign(lr, m);
  } else {
    m = mom * m - lr * g;
    w += op.rule.kind == OptimizerKind::nag ? mom * m - lr * g : m;
  }
  memory.at(op.weights)[i] = static_cast<float>(w);
  memory.at(op.first_moment)[i] = static_cast<float>(m);
}

}  // namespace

void run(const op::Update& op, const Memory& memory) {
  for (const op::Slice& slice : op.slices) {
    for (int64_t i = slice.offset; i < slice.offset + slice.count; ++i)
      update_element(op, memory, i, memory.at(op.gradients)[i], slice);
  }
}

void run(const op::RowUpdate& op, const Memory& memory) {
  const int width = op.weights.shape.c;
  const auto* index = memory.at<int32_t>(op.index);
  const std::span listed(index + op.rows_at(), index[0]);
  for (int64_t row = 0; row < op.weights.shape.n; ++row) {
    const int64_t slot = std::find(listed.begin(), listed.end(), row) - listed.begin();
    if (slot == index[0] && op.lazy) continue;
    for (int c = 0; c < width; ++c) {
      double gradient = 0;
      for (int64_t i = slot == index[0] ? 0 : index[op.starts_at() + slot];
           slot < index[0] && i < index[op.starts_at() + slot + 1]; ++i)
        gradient += memory.tensor(op.values).row(index[op.sources_at() + i])[c];
      update_element(op, memory, row * width + c, gradient, {.decays = true});
    }
  }
}

}  // namespace trainctl::ref

#include "lib/engine/plan/rewrites.h"

namespace trainctl {
namespace {

/// Returns whether the op at `index` and the one after it were a pooling's gradient and the ReLU's.
bool mask_before_unpooling(Draft& draft, size_t index, const op::PoolForward& pool) {
  const auto* unpool = std::get_if<op::PoolBackward>(&draft.ops[index]);
  const auto* mask = std::get_if<op::PointwiseBackward>(&draft.ops[index + 1]);
  if (unpool == nullptr || mask == nullptr || unpool->argmax != pool.argmax || unpool->accumulate ||
      mask->dy != unpool->dx)
    return false;
  draft.ops[index + 1] = op::PointwiseBackward{unpool->dy, pool.y, mask->dbias};
  std::swap(draft.ops[index], draft.ops[index + 1]);
  return true;
}

}  // namespace

void pool_before_rectifying(Draft& draft) {
  const auto users = users_of_blocks(draft);
  for (const std::vector<size_t>& ops : users) {
    // The tensor's maker, the ReLU in place, the pooling, and in training the ReLU's gradient.
    if (ops.size() < 3 || ops.size() > 4 || ops[2] != ops[1] + 1) continue;
    const auto* relu = std::get_if<op::Pointwise>(&draft.ops[ops[1]]);
    const auto* pool = std::get_if<op::PoolForward>(&draft.ops[ops[2]]);
    if (relu == nullptr || pool == nullptr || relu->activation != Activation::relu || relu->addend ||
        relu->x != relu->y || !is_whole(relu->y) || &users[relu->y.block] != &ops || pool->x != relu->y ||
        pool->kind != PoolKind::max)
      continue;
    if (ops.size() == 4 && !mask_before_unpooling(draft, ops[3] - 1, *pool)) continue;
    draft.ops[ops[1]] = op::Pointwise{pool->y, relu->bias, {}, pool->y, Activation::relu};
    std::swap(draft.ops[ops[1]], draft.ops[ops[2]]);
  }
}

void move_activations_into_convolutions(Draft& draft) {
  std::map<size_t, std::vector<Op>> removed;
  const auto users = users_of_blocks(draft);
  for (const std::vector<size_t>& ops : users) {
    // The activation, the convolution, and the convolution's gradients, which the activation's follows.
    if (ops.size() != 3) continue;
    const auto* activate = std::get_if<op::Pointwise>(&draft.ops[ops[0]]);
    auto* forward = std::get_if<op::ConvForward>(&draft.ops[ops[1]]);
    auto* backward = std::get_if<op::ConvBackward>(&draft.ops[ops[2]]);
    if (activate == nullptr || forward == nullptr || backward == nullptr || activate->bias ||
        activate->addend || !is_whole(activate->y) || &users[activate->y.block] != &ops ||
        forward->x != activate->y || forward->input_norm || backward->x != activate->y)
      continue;
    if (backward->dx) {
      const auto* slope =
          std::get_if<op::PointwiseBackward>(&draft.ops[std::min(ops[2] + 1, draft.ops.size() - 1)]);
      if (backward->accumulate || slope == nullptr || slope->dbias || slope->dy != backward->dx ||
          slope->at != activate->x)
        continue;
      removed[ops[2] + 1];
    }
    forward->x = backward->x = activate->x;
    forward->input_activation = backward->input_activation = activate->activation;
    removed[ops[0]];
  }
  splice(draft, removed);
}

}  // namespace trainctl

#include "lib/engine/backend/operands.h"
#include "lib/engine/plan/passes.h"
#include "lib/engine/plan/rewrites.h"

namespace trainctl {
namespace {

void round_products(Draft& draft) {
  for (Op& op : draft.ops) {
    std::visit(
        [](auto& concrete) {
          if constexpr (requires { concrete.is_depthwise; }) {
            concrete.rounds = !concrete.is_depthwise;
          } else if constexpr (requires { concrete.rounds; }) {
            concrete.rounds = true;
          }
        },
        op);
  }
}

/// So that the rewrites of convolutions apply to depthwise ones too.
void treat_depthwise_as_convolutions(Draft& draft) {
  for (Op& op : draft.ops) {
    if (const auto* forward = std::get_if<op::Depthwise>(&op)) op = as_convolution(*forward);
    if (const auto* backward = std::get_if<op::DepthwiseBackward>(&op)) op = as_convolution(*backward);
  }
}

void split_convolution_gradients(Draft& draft) {
  std::vector<Op> ops;
  for (Op& op : draft.ops) {
    const auto* both = std::get_if<op::ConvBackward>(&op);
    if (both == nullptr) {
      // A weight gradient is widened before the data gradient starts, so that its bucket can leave sooner.
      const bool goes_first =
          is_weight_gradient(op) && std::holds_alternative<op::ConvBackwardData>(ops.back());
      ops.insert(ops.end() - (goes_first ? 1 : 0), std::move(op));
      continue;
    }
    ops.emplace_back(op::ConvBackwardWeights{both->x, both->dy, both->dweights, both->window});
    if (both->dx)
      ops.emplace_back(
          op::ConvBackwardData{both->dy, both->weights, both->dx, both->window, both->accumulate});
  }
  draft.ops = std::move(ops);
}

/// A ReLU's mask goes into the pass that sums its result.
bool mask_in_sums(Op& previous, const Op& next) {
  const auto* mask = std::get_if<op::PointwiseBackward>(&previous);
  const auto* sums = std::get_if<op::NormSums>(&next);
  if (mask == nullptr || sums == nullptr || mask->dbias || mask->activation != Activation::relu ||
      mask->dy != sums->dy)
    return false;
  op::NormSums masked = *sums;
  masked.mask = mask->at;
  previous = masked;
  return true;
}

/// A residual sum goes into the pass that measures its result.
bool sum_in_moments(Op& previous, const Op& next) {
  const auto* sum = std::get_if<op::Pointwise>(&previous);
  const auto* moments = std::get_if<op::Moments>(&next);
  if (sum == nullptr || moments == nullptr || !sum->addend || sum->bias ||
      sum->activation != Activation::identity || sum->x != moments->x || sum->y != moments->x)
    return false;
  previous = op::Moments{moments->x, moments->mean, moments->variance, sum->addend};
  return true;
}

/// `merge` returns whether it has made the first of two neighbours do the work of both.
void merge_neighbours(Draft& draft, bool (*merge)(Op& previous, const Op& next)) {
  std::vector<Op> ops;
  for (Op& op : draft.ops) {
    if (ops.empty() || !merge(ops.back(), op)) ops.push_back(std::move(op));
  }
  draft.ops = std::move(ops);
}

}  // namespace

std::vector<std::vector<size_t>> users_of_blocks(Draft& draft) {
  std::vector<std::vector<size_t>> users(draft.blocks.size());
  for (size_t index = 0; index < draft.ops.size(); ++index) {
    for (const Operand& operand : operands_of(draft.ops[index])) {
      if (operand.view->space != Space::arena) continue;
      std::vector<size_t>& known = users[operand.view->block];
      if (known.empty() || known.back() != index) known.push_back(index);
    }
  }
  return users;
}

void splice(Draft& draft, const std::map<size_t, std::vector<Op>>& replacements) {
  std::vector<Op> ops;
  for (size_t index = 0; index < draft.ops.size(); ++index) {
    if (const auto found = replacements.find(index); found != replacements.end()) {
      ops.insert(ops.end(), found->second.begin(), found->second.end());
    } else {
      ops.push_back(std::move(draft.ops[index]));
    }
  }
  draft.ops = std::move(ops);
}

bool overlap(const View& a, const View& b) {
  const auto end_of_channels = [](const View& view) {
    return view.offset + view.shape.c * size_of(view.type);
  };
  return a.space == Space::arena && a.block == b.block &&
         (a.stride != b.stride || (a.offset < end_of_channels(b) && b.offset < end_of_channels(a)));
}

void fuse(Draft& draft, const PlanOptions& options) {
  const Target& target = options.target;
  pool_before_rectifying(draft);
  if (target.fuses_convolutions) {
    treat_depthwise_as_convolutions(draft);
    move_norms_into_convolutions(draft);
    move_activations_into_convolutions(draft);
  } else {
    if (!options.keeps_normalized) recompute_norms_of_concatenations(draft);
    share_corrections_of_concatenations(draft);
  }
  settle_corrections(draft);
  if (target.has_tensor_cores) {
    lay_out_for_tensor_cores(draft, options.bfloat16 ? DType::bf16 : DType::f32);
  } else if (options.bfloat16) {
    round_products(draft);
  }
  if (target.fuses_convolutions) {
    merge_into_convolutions(draft);
  } else {
    split_convolution_gradients(draft);
    merge_neighbours(draft, sum_in_moments);
  }
  merge_neighbours(draft, mask_in_sums);
}

}  // namespace trainctl

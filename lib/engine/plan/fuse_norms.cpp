#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "lib/engine/backend/operands.h"
#include "lib/engine/plan/rewrites.h"

namespace trainctl {
namespace {

/// A BatchNorm with an activation, whose output only convolutions read. All numbers are indices of ops.
struct NormOfConvolutions {
  size_t forward = 0;
  std::vector<size_t> readers;
  std::optional<size_t> sums;  ///< Its NormBackward is the next op.
};

View* input_of_convolution(Op& op) {
  if (auto* conv = std::get_if<op::ConvForward>(&op)) return &conv->x;
  auto* conv = std::get_if<op::ConvBackward>(&op);
  return conv != nullptr ? &conv->x : nullptr;
}

std::vector<NormOfConvolutions> norms_of_convolutions(Draft& draft) {
  const auto users = users_of_blocks(draft);
  std::map<size_t, size_t> sums_by_gamma;
  for (size_t index = 0; index < draft.ops.size(); ++index) {
    if (const auto* sums = std::get_if<op::NormSums>(&draft.ops[index]))
      sums_by_gamma[sums->norm.gamma.offset] = index;
  }
  std::vector<NormOfConvolutions> found;
  for (size_t index = 0; index < draft.ops.size(); ++index) {
    const auto* normalize = std::get_if<op::Normalize>(&draft.ops[index]);
    if (normalize == nullptr || normalize->addend || normalize->activation == Activation::identity ||
        !is_whole(normalize->y))
      continue;
    NormOfConvolutions norm{index, {users[normalize->y.block].begin() + 1, users[normalize->y.block].end()}};
    const auto reads_all_of_it = [&](size_t reader) {
      const View* x = input_of_convolution(draft.ops[reader]);
      return x != nullptr && *x == normalize->y;
    };
    if (norm.readers.empty() || !std::ranges::all_of(norm.readers, reads_all_of_it)) continue;
    if (const auto sums = sums_by_gamma.find(normalize->norm.gamma.offset); sums != sums_by_gamma.end())
      norm.sums = sums->second;
    // A frozen BatchNorm has no backward pass to compute its output in.
    if (norm.sums.has_value() == std::holds_alternative<op::ConvBackward>(draft.ops[norm.readers.back()]))
      found.push_back(norm);
  }
  return found;
}

op::ThroughNorm through_norm(const op::NormSums& sums) {
  return {.norm = sums.norm, .dgamma = sums.dgamma, .dbeta = sums.dbeta, .activation = sums.activation};
}

/// Whether the convolutions can write the gradient of the BatchNorm's input, earlier than the BatchNorm would
/// have.
bool can_write_early(Draft& draft, const NormOfConvolutions& norm) {
  const auto& backward = std::get<op::NormBackward>(draft.ops[*norm.sums + 1]);
  bool has_begun = false;
  for (size_t index = norm.readers.front(); index < *norm.sums; ++index) {
    const auto* conv = std::get_if<op::ConvBackward>(&draft.ops[index]);
    const bool is_reader = conv != nullptr && std::ranges::binary_search(norm.readers, index);
    if (is_reader && conv->dx != backward.dy) return false;
    has_begun = has_begun || is_reader;
    if (!has_begun || backward.dx == backward.dy) continue;
    for (const Operand& operand : operands_of(draft.ops[index])) {
      if (overlap(*operand.view, backward.dx)) return false;
    }
  }
  return true;
}

/// With g the gradient of norm(x), s = gamma / deviation, and means taken over a group:
///   dx = s g - s mean(g) - (x - mean) s mean(g (x - mean)) / deviation^2
///      = s g - offset    - (x - mean) slope
/// A ThroughNorm adds the first term at once. The others need sums over the whole group, so the gradient is
/// owed them. Every BatchNorm of x has the same mean, so their offsets and slopes add up, and one pass
/// settles all.
class Corrections {
 public:
  explicit Corrections(Draft& draft) : draft_(draft) {}

  /// Emits the corrections that these channels of a gradient are still owed.
  void settle(const View& gradient) {
    std::vector<op::NormCorrection> left;
    for (const op::NormCorrection& owed : owed_) {
      if (!overlap(owed.dx, gradient)) {
        left.push_back(owed);
        continue;
      }
      const int channels = owed.dx.shape.c;
      const bool is_alike = owed.dx.stride == gradient.stride;
      const int first = is_alike ? std::max(distance(owed.dx, gradient), 0) : 0;
      const int end =
          is_alike ? std::min(distance(owed.dx, gradient) + gradient.shape.c, channels) : channels;
      draft_.ops.emplace_back(part(owed, first, end - first));
      if (first > 0) left.push_back(part(owed, 0, first));
      if (end < channels) left.push_back(part(owed, end, channels - end));
    }
    owed_ = std::move(left);
  }

  void owe(op::ThroughNorm& through, const View& x, const View& dx) {
    for (const op::NormCorrection& owed : owed_) {
      const int first = distance(owed.dx, dx);
      if (first < 0 || first + dx.shape.c > owed.dx.shape.c) continue;
      const op::NormCorrection same = part(owed, first, dx.shape.c);
      if (same.dx != dx || same.x != x || same.mean != through.norm.mean) continue;
      through.offset = same.offset;
      through.slope = same.slope;
      through.accumulate_correction = true;
      return;
    }
    for (View* view : {&through.offset, &through.slope})
      *view = draft_.allocate(through.norm.mean.shape, Block::Use::moments);
    // Running statistics do not depend on x, so with them the first term is the whole gradient.
    if (through.norm.mean.space == Space::statistics) return;
    settle(dx);
    owed_.push_back({x, through.norm.mean, through.offset, through.slope, dx});
  }

 private:
  /// In channels.
  static int distance(const View& from, const View& to) {
    return static_cast<int>(to.offset / sizeof(float)) - static_cast<int>(from.offset / sizeof(float));
  }

  static op::NormCorrection part(op::NormCorrection whole, int first, int count) {
    for (View* view : {&whole.x, &whole.mean, &whole.offset, &whole.slope, &whole.dx})
      *view = view->channels(first, count);
    return whole;
  }

  Draft& draft_;
  std::vector<op::NormCorrection> owed_;
};

}  // namespace

void move_norms_into_convolutions(Draft& draft) {
  std::map<size_t, std::vector<Op>> removed;
  for (const NormOfConvolutions& norm : norms_of_convolutions(draft)) {
    if (norm.sums && !can_write_early(draft, norm)) continue;
    const auto normalize = std::get<op::Normalize>(draft.ops[norm.forward]);
    removed[norm.forward];
    bool is_first = true;
    for (const size_t reader : norm.readers) {
      *input_of_convolution(draft.ops[reader]) = normalize.x;
      if (auto* conv = std::get_if<op::ConvForward>(&draft.ops[reader])) {
        conv->input_norm = normalize.norm;
        conv->input_activation = normalize.activation;
        continue;
      }
      auto& conv = std::get<op::ConvBackward>(draft.ops[reader]);
      const auto& backward = std::get<op::NormBackward>(draft.ops[*norm.sums + 1]);
      conv.through = through_norm(std::get<op::NormSums>(draft.ops[*norm.sums]));
      conv.through->accumulate_parameters = !std::exchange(is_first, false);
      conv.dx = backward.dx;
      conv.accumulate = conv.accumulate || backward.accumulate;
      removed[*norm.sums];
      removed[*norm.sums + 1];
    }
  }
  splice(draft, removed);
}

void recompute_norms_of_concatenations(Draft& draft) {
  std::map<size_t, std::vector<Op>> replacements;
  for (const NormOfConvolutions& norm : norms_of_convolutions(draft)) {
    auto normalize = std::get<op::Normalize>(draft.ops[norm.forward]);
    if (!norm.sums || normalize.activation != Activation::relu ||
        std::ranges::count(draft.concatenations, normalize.x) == 0)
      continue;
    replacements[norm.forward];
    for (const size_t reader : norm.readers) {
      normalize.y = *input_of_convolution(draft.ops[reader]) =
          draft.allocate(normalize.y.shape, Block::Use::activation);
      replacements[reader] = {normalize, draft.ops[reader]};
    }
  }
  splice(draft, replacements);
}

void share_corrections_of_concatenations(Draft& draft) {
  std::map<size_t, std::vector<Op>> replacements;
  for (size_t index = 0; index < draft.ops.size(); ++index) {
    const auto* sums = std::get_if<op::NormSums>(&draft.ops[index]);
    if (sums == nullptr || sums->activation != Activation::relu ||
        std::ranges::count(draft.concatenations, sums->x.block, &View::block) == 0)
      continue;
    const auto& backward = std::get<op::NormBackward>(draft.ops[index + 1]);
    replacements[index] = {
        op::NormDirect{sums->dy, sums->x, backward.dx, through_norm(*sums), backward.accumulate}};
    replacements[index + 1];
  }
  splice(draft, replacements);
}

void settle_corrections(Draft& draft) {
  Corrections corrections(draft);
  for (Op& op : std::exchange(draft.ops, {})) {
    for (const Operand& operand : operands_of(op)) {
      if (operand.access != Access::add) corrections.settle(*operand.view);
    }
    if (auto* direct = std::get_if<op::NormDirect>(&op))
      corrections.owe(direct->through, direct->x, direct->dx);
    if (auto* conv = std::get_if<op::ConvBackward>(&op); conv != nullptr && conv->through)
      corrections.owe(*conv->through, conv->x, conv->dx);
    draft.ops.push_back(std::move(op));
  }
}

}  // namespace trainctl

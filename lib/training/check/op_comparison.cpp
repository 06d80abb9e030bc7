#include "lib/training/check/op_comparison.h"

#include <bit>
#include <cmath>

#include "lib/engine/backend/operands.h"
#include "lib/engine/backend/ref/ref_device.h"

namespace trainctl {
namespace {

// Errors are measured against the largest value of the tensor. cuDNN and cuBLAS may add in any order and
// transform their operands, so a convolution or a matrix product gets more room than our own kernels do.
constexpr double kOwnFloat32Tolerance = 2e-4;
constexpr double kOwnBfloat16Tolerance = 1.0 / 64;  // Two last bits.
constexpr double kConvolutionFloat32Tolerance = 2e-3;
constexpr double kConvolutionTf32Tolerance = 0.02;
constexpr double kConvolutionBfloat16Tolerance = 0.05;
/// A sum whose terms cancel is all rounding, which is measured against the terms.
constexpr double kRoundingOfATerm = 1e-6;

double tolerance_of(Op& op, bool tf32) {
  const std::vector<Operand> operands = operands_of(op);
  const bool writes_bfloat16 = std::ranges::any_of(
      operands, [](const Operand& o) { return o.access != Access::read && o.view->type == DType::bf16; });
  if (tf32 && std::holds_alternative<op::Muon>(op))
    return kConvolutionTf32Tolerance;  // Its products are cuBLAS's.
  if (!is_convolution(op) && !std::holds_alternative<op::MatMul>(op))
    return writes_bfloat16 ? kOwnBfloat16Tolerance : kOwnFloat32Tolerance;
  if (operands.front().view->type == DType::bf16) return kConvolutionBfloat16Tolerance;
  return tf32 ? kConvolutionTf32Tolerance : kConvolutionFloat32Tolerance;
}

/// The tensor whose values the op's sums are made of, if it has one.
View summed_view(const Op& op) {
  return std::visit(
      [](const auto& concrete) {
        if constexpr (requires { concrete.dy; }) {
          return concrete.dy;
        } else if constexpr (requires { concrete.x; }) {
          return concrete.x;
        } else if constexpr (requires { concrete.a; }) {
          return concrete.a;
        } else {
          return View{};
        }
      },
      op);
}

double largest_magnitude(const std::vector<double>& numbers) {
  double largest = 0;
  for (const double number : numbers)
    largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  return largest;
}

double largest_error(const std::vector<double>& got, const std::vector<double>& want) {
  double largest = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    const double error = std::abs(got[i] - want[i]);
    largest = std::isnan(error) ? HUGE_VAL : std::max(largest, error);
  }
  return largest;
}

}  // namespace

bool is_convolution(const Op& op) {
  return std::holds_alternative<op::ConvForward>(op) || std::holds_alternative<op::ConvBackwardData>(op) ||
         std::holds_alternative<op::ConvBackwardWeights>(op);
}

std::vector<double> numbers_in(const View& view, ByteSpan bytes) {
  if (view.space == Space::metrics) {
    if (view.offset == 0) return values_of<double>(bytes.first(sizeof(Metrics)));
    const auto tallies = values_of<uint32_t>(bytes.first(view.extent()));
    return {tallies.begin(), tallies.end()};
  }
  std::vector<double> numbers;
  numbers.reserve(view.shape.elements());
  for (int64_t pixel = 0; pixel < view.shape.pixels(); ++pixel) {
    for (int c = 0; c < view.shape.c; ++c) {
      const size_t at = (pixel * view.stride + c) * size_of(view.type);
      numbers.push_back(view.type == DType::f32 ? load<float>(bytes, at)
                        : view.type == DType::bf16
                            ? std::bit_cast<float>(uint32_t{load<uint16_t>(bytes, at)} << 16)
                            : static_cast<float>(load<uint8_t>(bytes, at)));
    }
  }
  return numbers;
}

OpComparison::OpComparison(const Memory& memory, bool tf32)
    : actual_(memory),
      reference_(make_reference_device(memory.device().info().target)),
      expected_(*reference_),
      tf32_(tf32) {
  for (int index = 1; index < kSpaces; ++index) {
    const auto space = static_cast<Space>(index);
    if (memory.size(space) == 0) continue;
    expected_.allocate(space, memory.size(space));
    const View whole = View::bytes(space, 0, memory.size(space));
    expected_.upload(whole, memory.download<std::byte>(whole));
  }
}

double OpComparison::compare(Op op, const Kernel& kernel) {
  if (const auto* o = std::get_if<op::NormSums>(&op)) clear_gradient_at_kinks(o->dy, o->x, o->norm);
  if (const auto* o = std::get_if<op::NormBackward>(&op)) clear_gradient_at_kinks(o->dy, o->x, o->norm);
  if (const auto* o = std::get_if<op::NormDirect>(&op)) clear_gradient_at_kinks(o->dy, o->x, o->through.norm);
  const View summed = summed_view(op);
  const double term = summed ? largest_magnitude(expected_numbers(summed)) : 0;
  reference_->prepare(op, expected_)();
  kernel();
  const double tolerance = tolerance_of(op, tf32_);
  double worst = 0;
  for (const auto& [view, access] : operands_of(op)) {
    if (access == Access::read) continue;
    const std::vector<double> want = expected_numbers(*view);
    const double error = largest_error(numbers_in(*view, actual_.download<std::byte>(*view)), want);
    const double terms = static_cast<double>(summed.shape.elements()) / static_cast<double>(want.size());
    const bool is_exact = view->type == DType::u8 && view->space != Space::metrics;
    const double allowed =
        is_exact ? 0 : tolerance * largest_magnitude(want) + kRoundingOfATerm * term * std::sqrt(terms);
    if (error > 0) worst = std::max(worst, error / allowed);
  }
  adopt_outputs(op);
  return worst;
}

void OpComparison::follow(Op op, const Kernel& kernel) {
  kernel();
  adopt_outputs(op);
}

std::vector<double> OpComparison::expected_numbers(const View& view) const {
  return numbers_in(view, expected_.download<std::byte>(view));
}

// The backward pass of a BatchNorm works out again which side of its activation's kink each value is on.
// Right at the kink float and double may disagree, and both be right, so those values get no gradient on
// either side.
void OpComparison::clear_gradient_at_kinks(const View& dy, const View& x, const op::Norm& norm) const {
  constexpr double kNear = 1e-4;
  constexpr double kHardswishKink = 3;
  const auto values = expected_numbers(x), mean = expected_numbers(norm.mean),
             variance = expected_numbers(norm.variance), gamma = expected_numbers(norm.gamma),
             beta = expected_numbers(norm.beta);
  const int64_t channels = x.shape.c;
  const int64_t group_pixels = x.shape.pixels() / norm.groups();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t pixel = i / channels;
    const int64_t c = i % channels;
    const int64_t moment = pixel / group_pixels * channels + c;
    const double output = std::abs(
        gamma[c] * (values[i] - mean[moment]) / std::sqrt(variance[moment] + norm.epsilon) + beta[c]);
    if (!(output < kNear || std::abs(output - kHardswishKink) < kNear)) continue;
    const size_t bytes = size_of(dy.type);
    const View element = View::bytes(dy.space, dy.offset + (pixel * dy.stride + c) * bytes, bytes);
    for (const Memory* memory : {&actual_, &expected_}) memory->upload(element, Bytes(bytes));
  }
}

void OpComparison::adopt_outputs(Op& op) const {
  for (const auto& [view, access] : operands_of(op)) {
    if (access != Access::read) expected_.upload(*view, actual_.download<std::byte>(*view));
  }
}

}  // namespace trainctl

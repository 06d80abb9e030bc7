#include <cmath>
#include <numeric>

#include "lib/engine/backend/cpu/prepare.h"
#include "lib/engine/backend/cpu/products.h"

namespace trainctl::cpu {
namespace {

/// The step of one tensor, on all threads. The result is the same for the transpose, whose X X' may be far
/// smaller.
class FilterStep {
 public:
  FilterStep(const op::Muon& op, const op::Updated& slice, const Memory& memory, ScratchPlan& scratch)
      : context_(scratch.context()),
        memory_(memory),
        op_(op),
        slice_(slice),
        side_(slice.short_side()),
        length_(static_cast<int>(slice.count / side_)),
        runs_(ceil_div(slice.count, kRunElements)),
        squares_(scratch.take(2, runs_)),
        directions_(scratch.take(2, slice.count)),
        grams_(scratch.take(2, int64_t{side_} * side_)),
        packed_wide_(1, side_, length_, false, scratch),
        packed_tall_(1, length_, side_, false, scratch),
        packed_gram_(1, side_, side_, false, scratch),
        multiplier_(length_, false, scratch) {
    scratch.tasks = runs_;
  }

  void operator()() const {
    const StepControl control = *memory_.at<StepControl>(op_.control);
    float* weights = memory_.at(op_.weights) + slice_.offset;
    const bool is_tall = side_ != slice_.rows;
    // The iterations swap the two buffers, and a tall direction is transposed from one into the other.
    int current = 0;
    find_direction(weights, math::with_norm_clipped(op_.rule, control));
    const auto total = [&](int which) {
      return std::accumulate(squares_[which], squares_[which] + runs_, 0.0);
    };
    note_step(!std::isnan(total(0)), control, *memory_.at<int32_t>(op_.first_bad_step));
    for_runs([scale = math::muon_direction_scale(total(0), op_.rule), x = directions_[0]](
                 int64_t, int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) x[i] *= scale;
    });
    if (is_tall) transpose_all(current, length_, side_);
    for (int iteration = 0; iteration < kMuonIterations; ++iteration, current = 1 - current) iterate(current);
    if (is_tall) transpose_all(current, side_, length_);
    for_runs([weights, x = directions_[current], scale = math::muon_weight_scale(total(1), slice_.rows),
              rate = slice_.group.own(control).rate](int64_t, int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) weights[i] = scale * weights[i] - rate * x[i];
    });
  }

 private:
  template <class Work>
  void for_runs(const Work& work) const {
    context_.parallel_for(runs_, [&](int64_t run, int) {
      work(run, run * kRunElements, std::min(slice_.count, (run + 1) * kRunElements));
    });
  }

  /// A gradient that is not finite leaves a NaN among the squares, even under clipping.
  void find_direction(const float* weights, const UpdateRule& clipping) const {
    for_runs([&, gradient = memory_.at(op_.gradients) + slice_.offset,
              momentum = memory_.at(op_.first_moment) + slice_.offset, x = directions_[0],
              rule = clipping](int64_t run, int64_t first, int64_t end) {
      float of_direction = 0;
      float of_weights = 0;
#pragma omp simd reduction(+ : of_direction, of_weights)
      for (int64_t i = first; i < end; ++i) {
        x[i] = math::nesterov_direction(rule.momentum, math::clipped_mean(rule, gradient[i]), momentum[i]);
        of_direction += x[i] * x[i] + 0.0F * gradient[i];
        of_weights += weights[i] * weights[i];
      }
      squares_[0][run] = of_direction;
      squares_[1][run] = of_weights;
    });
  }

  void transpose_all(int& current, int rows, int columns) const {
    constexpr int kRows = 16;
    const Tensor from = matrix_at(directions_[current], rows, columns, columns);
    current = 1 - current;
    const Tensor to = matrix_at(directions_[current], columns, rows, rows);
    context_.parallel_for(ceil_div(rows, kRows), [&](int64_t block, int) {
      const int first = static_cast<int>(block) * kRows;
      const int count = std::min(kRows, rows - first);
      context_.matrix.transpose(rows_of(from, first, count), to.channels(first, count));
    });
  }

  void multiply(const Tensor& a, const PackedMatrices& b, const Tensor& c) const {
    constexpr int kRows = 48;
    const int blocks = ceil_div(side_, kRows);
    context_.parallel_for(
        int64_t{blocks} * ceil_div(c.shape.c, panel_columns(context_)), [&](int64_t task, int thread) {
          const int row = static_cast<int>(task % blocks) * kRows;
          const int column = static_cast<int>(task / blocks) * panel_columns(context_);
          const int count = std::min(kRows, side_ - row);
          multiplier_.multiply(
              thread, rows_of(a, row, count), b, 0,
              rows_of(c, row, count).channels(column, std::min(panel_columns(context_), c.shape.c - column)),
              nullptr, column);
        });
  }

  void iterate(int current) const {
    const Tensor x = matrix_at(directions_[current], side_, length_, length_);
    const Tensor gram = matrix_at(grams_[0], side_, side_, side_);
    const Tensor mix = matrix_at(grams_[1], side_, side_, side_);
    packed_tall_.load_transposed(0, x);
    multiply(x, packed_tall_, gram);
    packed_gram_.load(0, gram);
    multiply(gram, packed_gram_, mix);
    context_.parallel_for(side_, [&](int64_t row, int) {
      for (int column = 0; column < side_; ++column)
        mix.row(row)[column] = kMuonB * gram.row(row)[column] + kMuonC * mix.row(row)[column];
      mix.row(row)[row] += kMuonA;
    });
    packed_wide_.load(0, x);
    multiply(mix, packed_wide_, matrix_at(directions_[1 - current], side_, length_, length_));
  }

  const Context& context_;
  const Memory& memory_;
  op::Muon op_;
  op::Updated slice_;
  int side_, length_;
  int64_t runs_;
  Pieces squares_, directions_, grams_;
  PackedMatrices packed_wide_, packed_tall_, packed_gram_;
  Multiplier multiplier_;
};

}  // namespace

Kernel prepare(const op::Muon& op, const Memory& memory, ScratchPlan& scratch) {
  std::vector<Kernel> steps;
  for (const op::Updated& slice : op.slices) {
    ScratchPlan own(scratch.context());  // They take turns, so they share the room.
    steps.emplace_back(
        FilterStep({op.weights, op.gradients, op.first_moment, op.control, op.first_bad_step, op.rule}, slice,
                   memory, own));
    scratch.tasks = std::max(scratch.tasks, own.tasks);
  }
  return in_sequence(std::move(steps));
}

}  // namespace trainctl::cpu

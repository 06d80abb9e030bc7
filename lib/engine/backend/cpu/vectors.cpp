#include "lib/engine/backend/cpu/prepare.h"
#include "lib/engine/backend/narrow_blocks.h"

// Element by element over flat buffers.
namespace trainctl::cpu {
namespace {

static_assert(kRunElements % block_elements(NarrowType::int8) == 0);

int64_t runs_in(const View& vector) { return ceil_div<int64_t>(vector.shape.c, kRunElements); }

/// Calls work(first, count) for each run.
template <class Work>
Kernel over_runs(const View& vector, ScratchPlan& scratch, Work work) {
  scratch.tasks = runs_in(vector);
  return [&context = scratch.context(), vector, work] {
    context.parallel_for(runs_in(vector), [&](int64_t run, int) {
      work(run * kRunElements,
           static_cast<size_t>(std::min(kRunElements, vector.shape.c - run * kRunElements)));
    });
  };
}

}  // namespace

Kernel prepare(const op::Narrow& op, const Memory& memory, ScratchPlan& scratch) {
  return over_runs(op.values, scratch, [&memory, op](int64_t first, size_t count) {
    narrow(op.type, Random(*memory.at<uint64_t>(op.key)), op.first_index + first,
           {memory.at(op.values) + first, count}, memory.at(op.residuals) + first,
           memory.at<std::byte>(op.codes) + narrow_bytes(op.type, first));
  });
}

Kernel prepare(const op::Widen& op, const Memory& memory, ScratchPlan& scratch) {
  return over_runs(op.values, scratch, [&memory, op](int64_t first, size_t count) {
    const std::span sums(memory.at(op.values) + first, count);
    std::fill(sums.begin(), sums.end(), 0.0F);
    for (int row = 0; row < op.codes.shape.n; ++row) {
      const auto* codes = reinterpret_cast<const std::byte*>(memory.tensor(op.codes).row(row));
      add_widened(op.type, codes + narrow_bytes(op.type, first), sums);
    }
  });
}

Kernel prepare(const op::SumSquares& op, const Memory& memory, ScratchPlan& scratch) {
  const Pieces terms = scratch.take(runs_in(op.x), 1);
  const Kernel of_runs = over_runs(
      op.x, scratch,
      [&memory, op, terms, zeros = std::vector<float>(kRunElements)](int64_t first, size_t count) {
        const auto run_of = [&](const View& view) { return view ? memory.at(view) + first : zeros.data(); };
        const float* x = run_of(op.x);
        const float* velocity = run_of(op.velocity);
        const float* residuals = run_of(op.residuals);
        float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
        for (size_t i = 0; i < count; ++i) {
          const float e = x[i] + op.momentum * velocity[i] + residuals[i];
          sum += e * e;
        }
        *terms[first / kRunElements] = sum;
      });
  return [&memory, op, terms, of_runs] {
    of_runs();
    double sum = 0;
    for (int64_t run = 0; run < runs_in(op.x); ++run) sum += *terms[run];
    *memory.at(op.sum) = static_cast<float>(sum);
  };
}

Kernel prepare(const op::Subtract& op, const Memory& memory, ScratchPlan& scratch) {
  return over_runs(op.x, scratch, [&memory, op](int64_t first, size_t count) {
    const float* x = memory.at(op.x) + first;
    std::transform(x, x + count, memory.at(op.subtrahend) + first, memory.at(op.y) + first, std::minus());
  });
}

Kernel prepare(const op::MoveAverage& op, const Memory& memory, ScratchPlan& scratch) {
  return over_runs(op.average, scratch, [&memory, op](int64_t first, size_t count) {
    const float* x = op.x ? memory.at(op.x) + first : nullptr;
    float* average = memory.at(op.average) + first;
    const float share = op.share;
#pragma omp simd
    for (size_t i = 0; i < count; ++i)
      average[i] = math::moved_average(average[i], x != nullptr ? x[i] : 0, share);
  });
}

}  // namespace trainctl::cpu

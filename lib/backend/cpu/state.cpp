#include <atomic>

#include "lib/backend/cpu/prepare.h"
#include "lib/backend/runs.h"

namespace trainctl::cpu {
namespace {

constexpr int64_t kRunElements = 4096;

float* offset_or_null(float* base, int64_t offset) { return base == nullptr ? nullptr : base + offset; }

void send_plain(int count, const float* gradient, float momentum, float* velocity, float* sent) {
  for (int i = 0; i < count; ++i) {
    sent[i] = gradient[i];
    if (velocity != nullptr) velocity[i] = sent[i] += momentum * velocity[i];
  }
}

}  // namespace

Kernel prepare(const op::Update& op, const Memory& memory, ScratchPlan& scratch) {
  return [&context = scratch.context(), &memory, op, runs = split_into_runs(op.slices, kRunElements)] {
    const StepControl control = *memory.at<StepControl>(op.control);
    std::atomic<bool> finite = true;
    context.parallel_for(std::ssize(runs), [&](int64_t index, int) {
      const Run& run = runs[index];
      const op::Slice& slice = op.slices[run.tensor];
      const int64_t at = slice.offset + run.first;
      if (!context.state.update(op.rule, control.rate, slice.decays, run.count, memory.at(op.gradients) + at,
                                memory.at(op.weights) + at, memory.at(op.first_moment) + at,
                                offset_or_null(memory.at(op.second_moment), at))) {
        finite = false;
      }
    });
    int32_t& first_bad_step = *memory.at<int32_t>(op.first_bad_step);
    if (!finite && first_bad_step == 0) first_bad_step = control.step;
  };
}

/// A thread takes whole rows. Sharing out a row's elements, as a GPU must, would cost more than the row
/// itself.
Kernel prepare(const op::RowUpdate& op, const Memory& memory, ScratchPlan& scratch) {
  const int width = op.weights.shape.c;
  return [&context = scratch.context(), &memory, op, width, sums = scratch.per_thread(width),
          zeros = std::vector<float>(width)] {
    const StepControl control = *memory.at<StepControl>(op.control);
    const auto* index = memory.at<int32_t>(op.index);
    const std::span rows(index + op.rows_at(), index[0]);
    const int32_t* starts = index + op.starts_at();
    const int32_t* sources = index + op.sources_at();
    const Tensor values = memory.tensor(op.values);
    const auto gradient_of = [&](int64_t slot, float* sum) {
      const float* gradient = values.row(sources[starts[slot]]);
      for (int32_t i = starts[slot] + 1; i < starts[slot + 1]; ++i, gradient = sum)
        std::transform(gradient, gradient + width, values.row(sources[i]), sum, std::plus());
      return gradient;
    };
    float* weights = memory.at(op.weights);
    float* first = memory.at(op.first_moment);
    float* second = memory.at(op.second_moment);
    const int64_t count = op.lazy ? std::ssize(rows) : op.weights.shape.n;
    std::atomic<bool> finite = true;
    context.parallel_for(context.threads(), [&](int64_t, int thread) {
      const int64_t begin = context.first_index(count, thread);
      int64_t slot = op.lazy ? begin : std::lower_bound(rows.begin(), rows.end(), begin) - rows.begin();
      for (int64_t i = begin, end = context.first_index(count, thread + 1); i < end; ++i) {
        const int64_t row = op.lazy ? rows[i] : i;
        const float* gradient =
            slot < std::ssize(rows) && rows[slot] == row ? gradient_of(slot++, sums[thread]) : zeros.data();
        if (!context.state.update(op.rule, control.rate, true, width, gradient, weights + row * width,
                                  first + row * width, offset_or_null(second, row * width)))
          finite = false;
      }
    });
    int32_t& first_bad_step = *memory.at<int32_t>(op.first_bad_step);
    if (!finite && first_bad_step == 0) first_bad_step = control.step;
  };
}

Kernel prepare(const op::Encode& op, const Memory& memory, ScratchPlan& scratch) {
  const std::vector<Run> runs = split_into_runs(op.tensors, kRunElements);
  return [&context = scratch.context(), &memory, op, runs, terms = scratch.take(std::ssize(runs), 1)] {
    const Quantizer& quantizer = op.quantizer;
    auto* codes = memory.at<uint32_t>(op.codes);
    float* floats = memory.at(op.floats);
    const float* levels = memory.at(op.levels);
    context.parallel_for(std::ssize(runs), [&](int64_t index, int) {
      const Run& run = runs[index];
      const op::CodedTensor& tensor = op.tensors[run.tensor];
      const int64_t at = tensor.offset + run.first;
      const float* gradient = memory.at(op.gradients) + at;
      float* velocity = offset_or_null(memory.at(op.velocity), at);
      if (tensor.plain) {
        if (!op.measure_only)
          send_plain(run.count, gradient, quantizer.momentum, velocity, floats + tensor.position + run.first);
        return;
      }
      const int64_t word = (tensor.position + run.first / kWordElements) * quantizer.bits;
      *terms[index] = context.state.encode(quantizer, math::level_of(quantizer, levels[tensor.statistic]),
                                           run.count, gradient, velocity, memory.at(op.residuals) + at,
                                           op.measure_only ? nullptr : codes + word);
    });
    double sum = 0;
    for (int64_t index = 0; index < std::ssize(runs); ++index) {
      const op::CodedTensor& tensor = op.tensors[runs[index].tensor];
      if (tensor.plain) continue;
      sum = (runs[index].first == 0 ? 0 : sum) + *terms[index];
      floats[tensor.statistic] = math::tensor_statistic(quantizer.bits, sum, tensor.count);
    }
  };
}

Kernel prepare(const op::Decode& op, const Memory& memory, ScratchPlan& scratch) {
  return [&context = scratch.context(), &memory, op, runs = split_into_runs(op.tensors, kRunElements)] {
    const Quantizer& quantizer = op.quantizer;
    const float* floats = memory.at(op.floats);
    context.parallel_for(std::ssize(runs), [&](int64_t index, int) {
      const Run& run = runs[index];
      const op::CodedTensor& tensor = op.tensors[run.tensor];
      float* gradient = memory.at(op.gradients) + tensor.offset + run.first;
      if (tensor.plain) {
        std::copy_n(floats + tensor.position + run.first, run.count, gradient);
        return;
      }
      const int64_t word = tensor.position + run.first / kWordElements;
      const float level =
          math::decoding_level(quantizer, memory.at(op.levels)[tensor.statistic], floats[tensor.statistic]);
      const uint32_t* planes =
          op.full ? nullptr : memory.at<uint32_t>(op.counts) + word * quantizer.count_bits();
      const float* counts = op.full ? memory.at(op.counts) + word * kWordElements : nullptr;
      context.state.decode(quantizer, level, run.count, planes, counts, gradient);
    });
  };
}

}  // namespace trainctl::cpu

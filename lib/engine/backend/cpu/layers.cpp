#include <algorithm>

#include "lib/engine/backend/cpu/chunk_stages.h"
#include "lib/engine/backend/cpu/prepare.h"

namespace trainctl::cpu {
namespace {

Chunks chunks_for(const Shape& shape, int groups, ScratchPlan& scratch) {
  const Chunks chunks(shape, groups, scratch.threads);
  scratch.tasks = chunks.count;
  return chunks;
}

/// A kernel that calls work(part) for each task, where part(tensor) is the task's share of a tensor. Windows
/// tie an image's rows together, so where threads outnumber examples they share out its channels.
template <class Work>
Kernel over_whole_images(const Shape& shape, ScratchPlan& scratch, Work work) {
  constexpr int kChannelStep = 8;
  const Chunks chunks(shape, 1, scratch.threads, Chunks::kUsualPixels, Chunks::Cut::examples);
  const int width =
      std::max(1, ceil_div(shape.c, kChannelStep) / ceil_div(scratch.threads, chunks.count)) * kChannelStep;
  const int slices = ceil_div(shape.c, width);
  scratch.tasks = int64_t{chunks.count} * slices;
  return [=, &context = scratch.context(), tasks = scratch.tasks] {
    context.parallel_for(tasks, [&](int64_t task, int) {
      const int first = static_cast<int>(task % slices) * width;
      work([&](const auto& tensor) {
        return chunks.of(tensor, task / slices).channels(first, std::min(width, shape.c - first));
      });
    });
  };
}

}  // namespace

Kernel prepare(const op::Augment& op, const Memory& memory, ScratchPlan& scratch) {
  scratch.tasks = int64_t{op.y.shape.n} * op.y.shape.h;
  // A table spares each value its division.
  std::vector<std::array<float, kImageChannels>> values(UINT8_MAX + 1);
  for (int level = 0; level <= UINT8_MAX; ++level) {
    for (int c = 0; c < kImageChannels; ++c)
      values[level][c] = math::standardized(static_cast<float>(level), op.statistics, c);
  }
  return [&context = scratch.context(), images = memory.tensor<uint8_t>(op.images), out = memory.tensor(op.y),
          examples = memory.at<ExampleInfo>(op.examples), values = std::move(values), lines = scratch.tasks] {
    context.parallel_for(lines, [&](int64_t line, int) {
      const Shape shape{1, out.shape.h, out.shape.w, kImageChannels};
      const int64_t n = line / shape.h;
      const auto y = static_cast<int>(line % shape.h);
      const ExampleInfo info = examples[n];
      const uint8_t* image = images.pixel(info.image < 0 ? n : info.image, 0, 0);
      constexpr std::array<uint8_t, kImageChannels> kBlack{};
      const auto* table = values.data();
      const int stride = out.stride;
      float* pixel = out.pixel(n, y, 0);
      for (int x = 0; x < shape.w; ++x, pixel += stride) {
        const uint8_t* source = math::shifted_pixel(image, shape, info, y, x);
        if (source == nullptr) source = kBlack.data();
        for (int c = 0; c < kImageChannels; ++c) pixel[c] = table[source[c]][c];
      }
    });
  };
}

Kernel prepare(const op::Pointwise& op, const Memory& memory, ScratchPlan& scratch) {
  return [&context = scratch.context(), chunks = chunks_for(op.x.shape, 1, scratch), x = memory.tensor(op.x),
          bias = memory.at(op.bias), addend = memory.tensor(op.addend), y = memory.tensor(op.y),
          activation = op.activation] {
    context.parallel_for(chunks.count, [&](int64_t i, int) {
      context.rows.pointwise(chunks.of(x, i), bias, chunks.of(addend, i), activation, chunks.of(y, i));
    });
  };
}

Kernel prepare(const op::PointwiseBackward& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks = chunks_for(op.dy.shape, 1, scratch);
  return [&context, chunks, masker = Masker(op, memory, chunks, scratch)] {
    context.parallel_for(chunks.count, [&](int64_t i, int) { masker.apply(i); });
    masker.finish();
  };
}

Kernel prepare(const op::Moments& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks = chunks_for(op.x.shape, op.mean.shape.n, scratch);
  return [&context, chunks, moments = MomentsGatherer(op, memory, chunks, scratch)] {
    context.parallel_for(chunks.count, [&](int64_t i, int) { moments.add(i); });
    moments.finish();
  };
}

Kernel prepare(const op::Normalize& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks = chunks_for(op.x.shape, op.norm.groups(), scratch);
  return [&context, chunks, factors = NormFactors(op.norm, memory, chunks, scratch), x = memory.tensor(op.x),
          addend = memory.tensor(op.addend), y = memory.tensor(op.y), activation = op.activation] {
    factors.refresh();
    context.parallel_for(chunks.count, [&](int64_t i, int) {
      context.rows.normalize(chunks.of(x, i), factors.for_chunk(i), chunks.of(addend, i), activation,
                             chunks.of(y, i));
    });
  };
}

Kernel prepare(const op::NormSums& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks = chunks_for(op.x.shape, op.norm.groups(), scratch);
  return [&context, chunks, factors = NormFactors(op.norm, memory, chunks, scratch),
          partials = NormPartials(op.x.shape.c, op.norm.groups(), chunks, scratch), dy = memory.tensor(op.dy),
          mask = memory.tensor(op.mask), x = memory.tensor(op.x), mean_dy = memory.tensor(op.mean_dy),
          slope = memory.tensor(op.slope), dgamma = memory.at(op.dgamma), dbeta = memory.at(op.dbeta),
          activation = op.activation] {
    factors.refresh();
    context.parallel_for(chunks.count, [&](int64_t i, int) {
      context.rows.norm_sums(chunks.of(dy, i), chunks.of(mask, i), chunks.of(x, i), factors.for_chunk(i),
                             activation, partials.of(i));
    });
    partials.for_each_total([&](int64_t group, int c, double sum, double product) {
      math::finish_norm_sums(sum, product, x.shape.pixels() / slope.shape.n,
                             factors.tensors().variance.row(group)[c], factors.tensors().epsilon, group == 0,
                             mean_dy.row(group)[c], slope.row(group)[c], dgamma[c], dbeta[c]);
    });
  };
}

Kernel prepare(const op::NormCorrection& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  return [&context, chunks = chunks_for(op.x.shape, op.mean.shape.n, scratch),
          corrector = Corrector(op, memory)] {
    context.parallel_for(chunks.count, [&](int64_t i, int) { corrector.apply(context, chunks, i); });
  };
}

Kernel prepare(const op::NormBackward& op, const Memory& memory, ScratchPlan& scratch) {
  const Chunks chunks = chunks_for(op.x.shape, op.norm.groups(), scratch);
  return [&context = scratch.context(), chunks, gradient = NormInputGradient(op, memory, chunks, scratch),
          dx = memory.tensor(op.dx)] {
    gradient.refresh();
    context.parallel_for(chunks.count, [&](int64_t i, int) { gradient.fill(chunks, i, chunks.of(dx, i)); });
  };
}

Kernel prepare(const op::TrackStatistics& op, const Memory& memory, ScratchPlan& /*scratch*/) {
  std::vector<Kernel> trackers;
  trackers.reserve(op.entries.size());
  for (const auto& entry : op.entries) {
    trackers.emplace_back([mean = memory.tensor(entry.mean), variance = memory.at(entry.variance),
                           count = entry.count, keep = op.keep, share = op.share,
                           running_mean = memory.at(entry.running_mean),
                           running_variance = memory.at(entry.running_variance)] {
      for (int c = 0; c < mean.shape.c; ++c) {
        math::track_statistics(mean.data + c, variance + c, mean.shape.n, mean.stride, count, keep, share,
                               running_mean[c], running_variance[c]);
      }
    });
  }
  return [trackers] {
    for (const Kernel& track : trackers) track();
  };
}

Kernel prepare(const op::FoldNorm& op, const Memory& memory, ScratchPlan& scratch) {
  scratch.tasks = op.weights.shape.n;
  return [&context = scratch.context(), norm = memory.tensors(op.norm), from = memory.tensor(op.weights),
          bias = memory.at(op.bias), to = memory.at(op.folded_weights),
          folded_bias = memory.at(op.folded_bias)] {
    const int64_t size = from.shape.elements() / from.shape.n;
    context.parallel_for(from.shape.n, [&](int64_t k, int) {
      const float scale = norm.gamma[k] * math::inverse_deviation(norm.variance.data[k], norm.epsilon);
      for (int64_t i = k * size; i < (k + 1) * size; ++i) to[i] = from.data[i] * scale;
      folded_bias[k] =
          math::normalized(bias != nullptr ? bias[k] : 0.0F, norm.mean.data[k], scale, norm.beta[k]);
    });
  };
}

Kernel prepare(const op::PoolForward& op, const Memory& memory, ScratchPlan& scratch) {
  return over_whole_images(
      op.x.shape, scratch,
      [&context = scratch.context(), op, x = memory.tensor(op.x), argmax = memory.tensor<uint8_t>(op.argmax),
       y = memory.tensor(op.y)](const auto& part) {
        context.windows.pool_forward(part(x), op.window, op.kind, part(argmax), part(y));
      });
}

Kernel prepare(const op::PoolBackward& op, const Memory& memory, ScratchPlan& scratch) {
  return over_whole_images(
      op.dx.shape, scratch,
      [&context = scratch.context(), op, dy = memory.tensor(op.dy),
       argmax = memory.tensor<uint8_t>(op.argmax), dx = memory.tensor(op.dx)](const auto& part) {
        context.windows.pool_backward(part(dy), op.window, op.kind, part(argmax), op.accumulate, part(dx));
      });
}

Kernel prepare(const op::Dropout& op, const Memory& memory, ScratchPlan& scratch) {
  scratch.tasks = int64_t{op.x.shape.n} * op.x.shape.h;
  return [&context = scratch.context(), op, x = memory.tensor(op.x), y = memory.tensor(op.y),
          examples = memory.at<ExampleInfo>(op.examples), lines = scratch.tasks] {
    const Shape line_shape{1, 1, x.shape.w, x.shape.c};
    context.parallel_for(lines, [&](int64_t line, int) {
      context.rows.dropout({x.row(line * x.shape.w), line_shape, x.stride}, examples[line / x.shape.h],
                           line % x.shape.h * line_shape.elements(), op,
                           {y.row(line * x.shape.w), line_shape, y.stride});
    });
  };
}

Kernel prepare(const op::Loss& op, const Memory& memory, ScratchPlan& scratch) {
  scratch.tasks = op.logits.shape.n;
  return [&context = scratch.context(), op, logits = memory.tensor(op.logits),
          dlogits = memory.tensor(op.dlogits), examples = memory.at<ExampleInfo>(op.examples),
          metrics = memory.at<Metrics>(op.metrics), tallies = memory.at<ClassTally>(op.tallies),
          mean_weight = op.mean_weight(), scores = std::vector<Scored>(op.logits.shape.n)]() mutable {
    const int classes = logits.shape.c;
    const float* weights = op.class_weights.empty() ? nullptr : op.class_weights.data();
    context.parallel_for(logits.shape.n, [&](int64_t n, int) {
      const int label = examples[n].label;
      float* gradient = dlogits ? dlogits.row(n) : nullptr;
      if (label >= 0) {
        const math::LossTarget target(weights, mean_weight, classes, op.smoothing, examples[n]);
        scores[n] = context.softmax(logits.row(n), classes, label, target, op.top_k, gradient);
      } else if (gradient != nullptr) {
        std::fill_n(gradient, classes, 0.0F);
      }
    });
    for (int n = 0; n < logits.shape.n; ++n) {
      const int label = examples[n].label;
      if (label < 0) continue;
      *metrics += scores[n].metrics;
      if (tallies == nullptr) continue;
      ++tallies[label].examples;
      tallies[label].correct += static_cast<uint32_t>(scores[n].metrics.correct);
      ++tallies[scores[n].likeliest].predicted;
    }
  };
}

}  // namespace trainctl::cpu

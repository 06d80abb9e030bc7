#include <algorithm>

#include "lib/backend/cpu/chunk_stages.h"
#include "lib/backend/cpu/prepare.h"

namespace trainctl::cpu {
namespace {

/// A kernel that calls work(chunks, index) for each chunk of a batch.
template <class Work>
Kernel each_chunk(const Context& context, const Shape& shape, Chunks::Cut finest, Work work) {
  return [&context, work, chunks = Chunks(shape, 1, context.threads(), Chunks::kUsualPixels, finest)] {
    context.parallel_for(chunks.count, [&](int64_t chunk, int) { work(chunks, chunk); });
  };
}

}  // namespace

Kernel prepare(const op::Augment& op, const Memory& memory, ScratchPlan& scratch) {
  return [&context = scratch.context(), images = memory.tensor<uint8_t>(op.images), out = memory.tensor(op.y),
          examples = memory.at<ExampleInfo>(op.examples), statistics = op.statistics] {
    context.parallel_for(out.shape.n, [&](int64_t n, int) {
      const Shape shape{1, out.shape.h, out.shape.w, kImageChannels};
      const ExampleInfo info = examples[n];
      const PixelStatistics local = statistics;
      const uint8_t* image = images.pixel(info.image < 0 ? n : info.image, 0, 0);
      float* pixel = out.pixel(n, 0, 0);
      for (int y = 0; y < shape.h; ++y) {
        for (int x = 0; x < shape.w; ++x, pixel += out.stride) {
          for (int c = 0; c < kImageChannels; ++c)
            pixel[c] = math::augmented(image, shape, info, local, y, x, c);
        }
      }
    });
  };
}

Kernel prepare(const op::Pointwise& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  return each_chunk(
      context, op.x.shape, Chunks::Cut::bands,
      [&context, x = memory.tensor(op.x), bias = memory.at(op.bias), addend = memory.tensor(op.addend),
       y = memory.tensor(op.y), activation = op.activation](const Chunks& chunks, int64_t i) {
        context.rows.pointwise(chunks.of(x, i), bias, chunks.of(addend, i), activation, chunks.of(y, i));
      });
}

Kernel prepare(const op::PointwiseBackward& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks(op.dy.shape, 1, context.threads());
  return [&context, chunks, masker = Masker(op, memory, chunks, scratch)] {
    context.parallel_for(chunks.count, [&](int64_t i, int) { masker.apply(i); });
    masker.finish();
  };
}

Kernel prepare(const op::Moments& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks(op.x.shape, op.mean.shape.n, context.threads());
  return [&context, chunks, moments = MomentsGatherer(op, memory, chunks, scratch)] {
    context.parallel_for(chunks.count, [&](int64_t i, int) { moments.add(i); });
    moments.finish();
  };
}

Kernel prepare(const op::Normalize& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks(op.x.shape, op.norm.groups(), context.threads());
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
  const Chunks chunks(op.x.shape, op.norm.groups(), context.threads());
  return [&context, chunks, factors = NormFactors(op.norm, memory, chunks, scratch),
          partials = NormPartials(op.x.shape.c, op.norm.groups(), chunks, scratch), dy = memory.tensor(op.dy),
          x = memory.tensor(op.x), mean_dy = memory.tensor(op.mean_dy), slope = memory.tensor(op.slope),
          dgamma = memory.at(op.dgamma), dbeta = memory.at(op.dbeta), activation = op.activation] {
    factors.refresh();
    context.parallel_for(chunks.count, [&](int64_t i, int) {
      context.rows.norm_sums(chunks.of(dy, i), chunks.of(x, i), factors.for_chunk(i), activation,
                             partials.of(i));
    });
    partials.for_each_total([&](int64_t group, int c, double sum, double product) {
      math::finish_norm_sums(sum, product, x.shape.pixels() / slope.shape.n,
                             factors.tensors().variance.row(group)[c], group == 0, mean_dy.row(group)[c],
                             slope.row(group)[c], dgamma[c], dbeta[c]);
    });
  };
}

Kernel prepare(const op::NormCorrection& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  return [&context, chunks = Chunks(op.x.shape, op.mean.shape.n, context.threads()),
          corrector = Corrector(op, memory)] {
    context.parallel_for(chunks.count, [&](int64_t i, int) { corrector.apply(context, chunks, i); });
  };
}

Kernel prepare(const op::NormBackward& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  const Chunks chunks(op.x.shape, op.norm.groups(), context.threads());
  return
      [&context, chunks, factors = NormFactors(op.norm, memory, chunks, scratch), dy = memory.tensor(op.dy),
       x = memory.tensor(op.x), mean_dy = memory.tensor(op.mean_dy), slope = memory.tensor(op.slope),
       dx = memory.tensor(op.dx), activation = op.activation, accumulate = op.accumulate] {
        factors.refresh();
        context.parallel_for(chunks.count, [&](int64_t i, int) {
          const int64_t group = chunks.group(i, slope.shape.n);
          context.rows.norm_backward(chunks.of(dy, i), chunks.of(x, i), factors.for_chunk(i), activation,
                                     mean_dy.row(group), slope.row(group), accumulate, chunks.of(dx, i));
        });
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
  return [&context = scratch.context(), norm = memory.tensors(op.norm), from = memory.tensor(op.weights),
          bias = memory.at(op.bias), to = memory.at(op.folded_weights),
          folded_bias = memory.at(op.folded_bias)] {
    const int64_t size = from.shape.elements() / from.shape.n;
    context.parallel_for(from.shape.n, [&](int64_t k, int) {
      const float scale = norm.gamma[k] * math::inverse_deviation(norm.variance.data[k]);
      for (int64_t i = k * size; i < (k + 1) * size; ++i) to[i] = from.data[i] * scale;
      folded_bias[k] =
          math::normalized(bias != nullptr ? bias[k] : 0.0F, norm.mean.data[k], scale, norm.beta[k]);
    });
  };
}

Kernel prepare(const op::PoolForward& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  return each_chunk(context, op.x.shape, Chunks::Cut::examples,
                    [&context, op, x = memory.tensor(op.x), argmax = memory.tensor<uint8_t>(op.argmax),
                     y = memory.tensor(op.y)](const Chunks& chunks, int64_t i) {
                      context.rows.pool_forward(chunks.of(x, i), op.window, op.kind, chunks.of(argmax, i),
                                                chunks.of(y, i));
                    });
}

Kernel prepare(const op::PoolBackward& op, const Memory& memory, ScratchPlan& scratch) {
  const Context& context = scratch.context();
  return each_chunk(context, op.dx.shape, Chunks::Cut::examples,
                    [&context, op, dy = memory.tensor(op.dy), argmax = memory.tensor<uint8_t>(op.argmax),
                     dx = memory.tensor(op.dx)](const Chunks& chunks, int64_t i) {
                      context.rows.pool_backward(chunks.of(dy, i), op.window, op.kind, chunks.of(argmax, i),
                                                 op.accumulate, chunks.of(dx, i));
                    });
}

Kernel prepare(const op::Dropout& op, const Memory& memory, ScratchPlan& scratch) {
  return [&context = scratch.context(), op, x = memory.tensor(op.x), y = memory.tensor(op.y),
          examples = memory.at<ExampleInfo>(op.examples)] {
    const int64_t area = x.shape.pixels() / x.shape.n;
    context.parallel_for(x.shape.pixels(), [&](int64_t pixel, int) {
      const ExampleInfo info = examples[pixel / area];
      const int64_t first = pixel % area * x.shape.c;
      // Copies, since the compiler must assume that stores to y change what the closure holds.
      const op::Dropout local = op;
      const float* from = x.row(pixel);
      float* to = y.row(pixel);
      for (int c = 0; c < local.x.shape.c; ++c) {
        const float kept = from[c] * math::dropout_factor(info, local.layer, first + c, local.rate);
        to[c] = local.accumulate ? to[c] + kept : kept;
      }
    });
  };
}

Kernel prepare(const op::Loss& op, const Memory& memory, ScratchPlan& /*scratch*/) {
  return [op, logits = memory.tensor(op.logits), dlogits = memory.tensor(op.dlogits),
          examples = memory.at<ExampleInfo>(op.examples), metrics = memory.at<Metrics>(op.metrics),
          tallies = memory.at<ClassTally>(op.tallies), mean_weight = op.mean_weight()] {
    const int classes = logits.shape.c;
    const float* weights = op.class_weights.empty() ? nullptr : op.class_weights.data();
    for (int n = 0; n < logits.shape.n; ++n) {
      const int label = examples[n].label;
      if (label < 0) {
        if (dlogits) std::fill_n(dlogits.row(n), classes, 0.0F);
        continue;
      }
      const float* row = logits.row(n);
      const math::LossTarget target(weights, mean_weight, classes, label, op.smoothing,
                                    examples[n].loss_scale);
      const Metrics one =
          math::softmax_loss(row, classes, label, target, op.top_k, dlogits ? dlogits.row(n) : nullptr);
      *metrics += one;
      if (tallies == nullptr) continue;
      ++tallies[label].examples;
      tallies[label].correct += static_cast<uint32_t>(one.correct);
      ++tallies[std::max_element(row, row + classes) - row].predicted;
    }
  };
}

}  // namespace trainctl::cpu

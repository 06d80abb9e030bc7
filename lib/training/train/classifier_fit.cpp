#include "lib/training/train/classifier_fit.h"

#include <numeric>

#include "data/sharding.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/units.h"
#include "lib/training/replica/replica.h"
#include "lib/training/train/devices.h"
#include "lib/training/train/discriminant.h"

namespace trainctl {
namespace {

/// More images move a class's mean too little to be worth their time.
int64_t images_a_class(size_t classes) {
  return std::clamp<int64_t>(50'000 / static_cast<int64_t>(classes), 1, 100);
}

std::vector<int64_t> sample_of(const Data& data, uint64_t seed) {
  std::vector<int64_t> taken(data.class_names.size());
  std::vector<int64_t> sample = epoch_order(data.train->size(), true, seed, 0);
  std::erase_if(sample, [&](int64_t example) {
    return ++taken[data.train->label(example)] > images_a_class(taken.size());
  });
  return sample;
}

/// The graph as far as the classifier's input, averaged over its pixels. It has the same buffers.
Graph body_of(Graph graph) {
  const Value features = graph.classifier().inputs.front();
  graph.nodes.resize(features + 1);
  const Shape shape = graph.nodes.back().shape;
  graph.nodes.push_back({.kind = NodeKind::pool,
                         .inputs = {features},
                         .shape = vector_shape(shape.c),
                         .window = {shape.h, shape.w},
                         .pool = PoolKind::mean});
  return graph;
}

/// This worker's share. `body` ends in a loss as any model does, so the examples pass as of class 0.
LabelledFeatures extract(const Graph& body, const ModelState& model, const JobSite& s) {
  if (!s.group.is_worker()) {
    s.group.barrier();
    return {};
  }
  const RunConfig& c = s.config;
  const std::vector<int64_t> sample = sample_of(s.data, c.seed);
  std::vector<int64_t> mine =
      validation_shard(std::ssize(sample), {s.group.worker_index(), s.group.workers()});
  for (int64_t& place : mine) place = sample[place];

  RunConfig alone = c;
  alone.layout.cpu_replicas = 1;  // One replica, with the threads of all.
  std::unique_ptr<Device> device = make_worker_device(alone, 0, s.roster.place_on_host, s.hardware);
  const PlanOptions plan{.training = false,
                         .batch = c.layout.pass_size(),
                         .pixels = c.data.normalization.as_statistics(),
                         .target = device->info().target,
                         .bfloat16 = c.devices.bfloat16};
  Replica replica(std::move(device), body, plan);
  replica.load(model);
  Shape shape = body.input_shape();
  shape.n = plan.batch;
  Loader loader(*s.data.train, mine, shape, {.resizing = c.data.augmentation.resizing},
                c.devices.data_threads);
  LabelledFeatures found;
  for (int64_t done = 0; done < loader.batches(); ++done) {
    Batch& batch = loader.next();
    std::vector<int> labels;
    for (ExampleInfo& example : batch.examples) labels.push_back(std::exchange(example.label, 0));
    replica.infer(batch);
    const std::vector<float> features = replica.logits();
    for (size_t row = 0; row < labels.size(); ++row) {
      if (labels[row] < 0) continue;
      const auto own = std::span(features).subspan(row * body.classes(), body.classes());
      found.labels.push_back(labels[row]);
      found.features.insert(found.features.end(), own.begin(), own.end());
    }
  }
  // Closing a device waits for its whole card, which breaks a capture by any thread of the process.
  s.group.barrier();
  return found;
}

}  // namespace

void fit_classifier(ModelState& model, const JobSite& s) {
  if (!s.graph.has_classifier())
    refuse(
        "--fit-classifier needs a network that ends in one linear layer, and {} does not. Use "
        "--fit-classifier 0",
        s.config.model.spec.network);
  if (s.group.is_root()) {
    const std::vector<int64_t>& counts = s.roster.data.class_counts;
    int64_t images = 0;
    for (const int64_t count : counts) images += std::min(count, images_a_class(counts.size()));
    tell(fmt::format("fitting the classifier to {}\n", counted(images, "image")));
  }
  for (std::vector<float>* values : {&model.weights, &model.statistics})
    *values = values_of<float>(s.group.broadcast(copy_of(bytes_of(*values))));
  const Graph body = body_of(s.graph);
  const LabelledFeatures mine = extract(body, model, s);
  const LabelledFeatures all{s.group.gather_joined(mine.labels), s.group.gather_joined(mine.features)};
  if (!s.group.is_root()) return;
  if (all.labels.empty()) refuse("no training image can be read. See `trainctl data check`");
  if (!std::isfinite(std::accumulate(all.features.begin(), all.features.end(), 0.0)))
    refuse(
        "the starting weights give features that are not finite. Check --init-weights, --rgb-mean and "
        "--rgb-std");

  const Node& head = s.graph.classifier();
  const Node& last = s.graph.nodes.back();
  LinearClassifier fitted = fit_discriminant(all, s.graph.classes(), head.bias != kNone);
  for (float& weight : fitted.weights) weight /= last.factor;
  insert_tensor(s.graph.parameters[head.weight], fitted.weights, model.weights);
  if (head.bias == kNone) return;
  // Softmax ignores a shift, and a ReLU behind the classifier then cuts off little.
  constexpr float kAboveZero = 10;
  for (float& bias : fitted.bias) bias += &head == &last ? 0 : kAboveZero;
  insert_tensor(s.graph.parameters[head.bias], fitted.bias, model.weights);
}

}  // namespace trainctl

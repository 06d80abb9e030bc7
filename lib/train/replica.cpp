#include "lib/train/replica.h"

namespace trainctl {

Replica::Replica(std::unique_ptr<Device> device, const Graph& graph, PlanOptions options)
    : device_(std::move(device)), memory_(*device_) {
  if (options.training) training_ = plan(graph, options);
  options.training = false;
  options.label_smoothing = 0;
  inference_ = plan(graph, options);
  allocate_for(memory_, graph, {&training_, &inference_});
  for (const Segment& segment : training_.segments) training_segments_.emplace_back(segment.ops, memory_);
  inference_pass_ = Executable(inference_.segments.front().ops, memory_);
}

void Replica::load(const ModelState& state) {
  memory_.upload(memory_.whole(Space::weights), bytes_of(state.weights));
  memory_.upload(memory_.whole(Space::statistics), bytes_of(state.statistics));
}

ModelState Replica::state() const {
  return {memory_.download<float>(memory_.whole(Space::weights)),
          memory_.download<float>(memory_.whole(Space::statistics))};
}

void Replica::upload(const Batch& batch) {
  memory_.upload(inference_.examples, bytes_of(batch.examples));
  memory_.upload(inference_.images, bytes_of(batch.images));
}

void Replica::train(const Batch& batch, Store& store) {
  upload(batch);
  for (int segment = 0; segment < std::ssize(training_segments_); ++segment) {
    training_segments_[segment].launch();
    store.bucket_ready(segment);
  }
}

void Replica::infer(const Batch& batch) {
  upload(batch);
  inference_pass_.launch();
}

Metrics Replica::take_metrics() {
  const Metrics totals = memory_.download<Metrics>(inference_.metrics).front();
  memory_.upload(inference_.metrics, bytes_of_value(Metrics{}));
  return totals;
}

}  // namespace trainctl

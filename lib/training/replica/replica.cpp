#include "lib/training/replica/replica.h"

#include <utility>

namespace trainctl {

Replica::Replica(std::unique_ptr<Device> device, const Graph& graph, PlanOptions options)
    : device_(std::move(device)), memory_(*device_) {
  if (options.training) training_ = plan(graph, options);
  if (options.training && graph.early_epochs > 0) {
    PlanOptions late = options;
    late.is_late = true;
    late_training_ = plan(graph, late);
  }
  options.training = false;
  options.label_smoothing = 0;
  std::vector<float> class_weights = std::exchange(options.class_weights, {});
  inference_ = plan(graph, options);
  allocate_for(memory_, graph, {&training_, &late_training_, &inference_});
  sample_ = ClassSample(graph, training_, memory_, std::move(class_weights));
  if (options.passes > 1) memory_.allocate(Space::accumulator, memory_.size(Space::gradients));
  if (info().asynchronous && !keeps_images()) memory_.allocate(Space::staging, inference_.images.extent());
  inference_pass_ = Executable(inference_.segments.front().ops, memory_);
}

void Replica::prepare_training(const std::vector<Op>& closing_ops) {
  stages_ = stages_of(training_, closing_ops);
  if (!late_training_.segments.empty()) late_stages_ = stages_of(late_training_, closing_ops);
  before_step_ = Executable(training_.before_step, memory_);
}

std::vector<Replica::Stage> Replica::stages_of(const Program& program,
                                               const std::vector<Op>& closing_ops) const {
  std::vector<Stage> stages;
  std::vector<Segment> segments = program.segments;
  if (!closing_ops.empty()) segments = {{program.ops(), joined(buckets())}};
  const auto then_closing = [&](std::vector<Op> ops) {
    ops.insert(ops.end(), closing_ops.begin(), closing_ops.end());
    return Executable(ops, memory_);
  };
  for (const Segment& segment : segments) {
    if (memory_.size(Space::accumulator) == 0) {
      stages.push_back({then_closing(segment.ops)});
      continue;
    }
    const View gradient = segment.bucket.as_rows(Space::gradients);
    const View kept = segment.bucket.as_rows(Space::accumulator);
    stages.push_back({Executable(segment.ops, memory_),
                      Executable({op::Pointwise{.x = gradient, .y = kept}}, memory_),
                      Executable({op::Pointwise{.x = gradient, .addend = kept, .y = kept}}, memory_),
                      then_closing({op::Pointwise{.x = gradient, .addend = kept, .y = gradient}})});
  }
  return stages;
}

bool Replica::prepare_measuring(int passes) {
  std::vector<Op> ops = training_.ops();
  const auto found = std::find_if(
      ops.begin(), ops.end(), [](const Op& op) { return std::holds_alternative<op::TrackStatistics>(op); });
  if (found == ops.end()) return false;
  const auto& entries = std::get<op::TrackStatistics>(*found).entries;
  const float share = 1.0F / static_cast<float>(passes);
  measuring_pass_ = Executable({ops.begin(), found}, memory_);
  first_measure_ = Executable({op::TrackStatistics{entries, 0, share}}, memory_);
  later_measure_ = Executable({op::TrackStatistics{entries, 1, share}}, memory_);
  return true;
}

void Replica::measure_statistics(int pass) const {
  measuring_pass_.launch();
  (pass == 0 ? first_measure_ : later_measure_).launch();
}

void Replica::keep_images(const Dataset& data, int64_t first) {
  constexpr int64_t kImagesAtOnce = 512;
  Shape image = inference_.images.shape;
  image.n = 1;
  const int64_t bytes = image.elements();
  std::vector<uint8_t> pixels;
  for (int64_t begin = 0; begin < data.size(); begin += kImagesAtOnce) {
    const int64_t count = std::min(kImagesAtOnce, data.size() - begin);
    pixels.resize(count * bytes);
    for (int64_t i = 0; i < count; ++i)
      data.read(begin + i, {image, std::nullopt}, std::span(pixels).subspan(i * bytes, bytes));
    memory_.upload(View::bytes(Space::dataset, (first + begin) * bytes, pixels.size()), bytes_of(pixels));
  }
}

void Replica::load(const ModelState& state) {
  memory_.upload(memory_.whole(Space::weights), bytes_of(state.weights));
  memory_.upload(memory_.whole(Space::statistics), bytes_of(state.statistics));
}

void Replica::declare(State& state) const {
  declare_views(state, kWeightsKey, memory_, {memory_.whole(Space::weights)});
  declare_views(state, kStatisticsKey, memory_, {memory_.whole(Space::statistics)});
}

void Replica::upload(const std::vector<uint8_t>& images, const std::vector<ExampleInfo>& examples) {
  // The images go first, and to a place of their own, so that they travel while the pass before still runs.
  if (memory_.size(Space::staging) > 0) {
    const View staged = View::dense(Space::staging, 0, inference_.images.shape, DType::u8);
    memory_.upload(staged, bytes_of(images));
    memory_.copy(inference_.images, memory_, staged);
  } else if (!keeps_images()) {
    memory_.upload(inference_.images, bytes_of(images));
  }
  memory_.upload(inference_.examples, bytes_of(examples));
}

void Replica::train_early_pass(int pass, Track* track) {
  const Span span(track, Activity::compute);
  if (pass == 0) before_step_.launch();
  for (const Stage& stage : stages()) {
    stage.compute.launch();
    (pass == 0 ? stage.keep : stage.add_to_kept).launch();
  }
}

void Replica::finish_bucket(int bucket, Track* track) {
  const Span span(track, Activity::compute, bucket);
  stages()[bucket].compute.launch();
  stages()[bucket].add_kept.launch();
}

void Replica::infer(const Batch& batch) {
  upload(batch.images, batch.examples);
  inference_pass_.launch();
}

Metrics Replica::take_metrics() {
  const Metrics totals = memory_.download<Metrics>(inference_.metrics).front();
  memory_.upload(inference_.metrics, bytes_of_value(Metrics{}));
  return totals;
}

std::vector<ClassTally> Replica::take_tallies() {
  std::vector<ClassTally> tallies = memory_.download<ClassTally>(inference_.tallies);
  memory_.upload(inference_.tallies, bytes_of(std::vector<ClassTally>(tallies.size())));
  return tallies;
}

}  // namespace trainctl

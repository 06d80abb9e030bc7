#include "lib/training/train/inference_pass.h"

#include "data/sharding.h"
#include "lib/base/text/progress.h"
#include "lib/base/text/terminal.h"
#include "lib/training/replica/views.h"
#include "lib/training/train/devices.h"

namespace trainctl {

void share_model(ModelState& model, const Group& group) {
  for (std::vector<float>* values : {&model.weights, &model.statistics})
    *values = values_of<float>(group.broadcast(copy_of(bytes_of(*values))));
}

void infer_each(const InferencePass& pass, const JobSite& s, const OutputVisitor& visit) {
  if (!s.group.is_worker()) return s.group.barrier();
  const RunConfig& c = s.config;
  std::vector<int64_t> mine =
      validation_shard(std::ssize(pass.examples), {s.group.worker_index(), s.group.workers()});
  for (int64_t& place : mine) place = pass.examples[place];

  RunConfig alone = c;
  alone.layout.cpu_replicas = 1;  // One replica, with the threads of all.
  std::unique_ptr<Device> device = make_worker_device(alone, 0, s.roster.place_on_host, s.hardware);
  const PlanOptions plan{.training = false,
                         .batch = c.layout.pass_size(),
                         .pixels = c.data.normalization.as_statistics(),
                         .target = device->info().target,
                         .bfloat16 = c.devices.bfloat16};
  Replica replica(std::move(device), pass.graph, plan);
  replica.load(pass.model);
  Shape shape = pass.graph.input_shape();
  shape.n = plan.batch;
  Loader loader(*pass.images, mine, shape, {.resizing = c.data.augmentation.resizing},
                c.devices.data_threads);
  Progress progress(terminal_width());
  const size_t width = pass.graph.classes();
  bool goes_on = true;
  for (int64_t done = 0; goes_on && done < loader.batches(); ++done) {
    Batch& batch = loader.next();
    // Every graph ends in a loss, and its outputs need not be classes, so the examples pass as of class 0.
    std::vector<bool> is_read;
    for (ExampleInfo& example : batch.examples) is_read.push_back(std::exchange(example.label, 0) >= 0);
    const std::vector<float> outputs = logits_over_views(replica, batch, pass.tta);
    for (size_t row = 0; goes_on && row < is_read.size(); ++row)
      goes_on =
          !is_read[row] || visit(mine[done * shape.n + row], std::span(outputs).subspan(row * width, width));
    if (s.group.is_root())
      progress.images(std::min((done + 1) * shape.n, std::ssize(mine)), std::ssize(mine));
  }
  // Closing a device waits for its whole card, which breaks a capture by any thread of the process.
  s.group.barrier();
}

}  // namespace trainctl

#pragma once

#include "data/loader.h"
#include "lib/base/core/track.h"
#include "lib/training/checkpoint/snapshot.h"
#include "lib/training/replica/class_sample.h"

namespace trainctl {

/// One copy of the model on one device, with its training and inference programs.
class Replica {
 public:
  /// Without `options.training` it can only infer.
  Replica(std::unique_ptr<Device> device, const Graph& graph, PlanOptions options);

  Memory& memory() { return memory_; }
  ClassSample& sample() { return sample_; }
  DeviceInfo info() const { return device_->info(); }
  std::vector<Bucket> buckets() const { return training_.buckets(); }

  /// Whether it was planned with `resident_images`, and so wants those before any batch.
  bool keeps_images() const { return inference_.dataset_bytes > 0; }
  void keep_images(const Dataset& data, int64_t first);

  void load(const ModelState& state);
  void declare(State& state) const;

  /// Once, before the first step. With `closing_ops`, the last pass is a single segment that ends with them.
  void prepare_training(const std::vector<Op>& closing_ops);
  /// A late step spares the part of the backward pass that only parameters whose schedule ends early need.
  void set_late(bool is_late) { is_late_ = is_late && !late_stages_.empty(); }
  /// A pass has one for each bucket.
  int segments() const { return static_cast<int>(stages_.size()); }
  /// Sends the batch of the next training pass to the device.
  void feed(const Batch& batch) { upload(batch.images, sample_.relabel(batch.examples)); }
  /// Forward and backward for any pass of a step but its last. Passes count from 0.
  void train_early_pass(int pass, Track* track = nullptr);
  /// The last pass, as far as one more bucket is finished.
  void finish_bucket(int bucket, Track* track = nullptr);
  /// Once, for a replica that measures its running statistics anew as the mean over so many passes. False if
  /// it keeps none.
  bool prepare_measuring(int passes);
  /// Forward, on the batch that was fed. Passes count from 0.
  void measure_statistics(int pass) const;
  void infer(const Batch& batch);
  /// Of the last infer(), example by example.
  std::vector<float> logits() const { return memory_.download<float>(inference_.logits); }
  /// The totals since the last call.
  Metrics take_metrics();
  /// The same by class, for infer() alone.
  std::vector<ClassTally> take_tallies();

 private:
  void upload(const std::vector<uint8_t>& images, const std::vector<ExampleInfo>& examples);

  std::unique_ptr<Device> device_;
  Memory memory_;
  Program training_, late_training_, inference_;  // The second is empty unless a parameter ends early.
  ClassSample sample_;
  /// A bucket's segment, and the ops that carry its gradient from pass to pass. Closing ops are part of
  /// the last of these that a step launches.
  struct Stage {
    Executable compute, keep, add_to_kept, add_kept;
  };
  std::vector<Stage> stages_of(const Program& program, const std::vector<Op>& closing_ops) const;
  std::vector<Stage> stages_, late_stages_;
  const std::vector<Stage>& stages() const { return is_late_ ? late_stages_ : stages_; }
  bool is_late_ = false;
  Executable before_step_, inference_pass_;
  Executable measuring_pass_, first_measure_, later_measure_;
};

}  // namespace trainctl

#pragma once

#include "data/loader.h"
#include "lib/checkpoint/checkpoint.h"
#include "lib/kvstore/store.h"
#include "lib/plan/program.h"

namespace trainctl {

/// One copy of the model on one device, with its training and inference programs.
class Replica {
 public:
  /// Without `options.training` it can only infer.
  Replica(std::unique_ptr<Device> device, const Graph& graph, PlanOptions options);

  Memory& memory() { return memory_; }
  DeviceInfo info() const { return device_->info(); }
  std::vector<Bucket> buckets() const { return training_.buckets(); }

  /// Whether it was planned with `resident_images`, and so wants those before any batch.
  bool keeps_images() const { return inference_.dataset_bytes > 0; }
  void keep_images(const Dataset& data, int64_t first);

  void load(const ModelState& state);
  void load_statistics(const std::vector<float>& statistics);
  std::vector<float> weights() const { return memory_.download<float>(memory_.whole(Space::weights)); }
  std::vector<float> statistics() const { return memory_.download<float>(memory_.whole(Space::statistics)); }

  /// Once, before the first step, with the store's closing_ops().
  void prepare_training(const std::vector<Op>& closing_ops);
  /// Sends the batch of the next pass to the device.
  void feed(const Batch& batch);
  /// Forward and backward for any pass of a step but its last. Passes count from 0.
  void train_early_pass(int pass, Track* track = nullptr);
  /// The same, handing each bucket to the store as soon as it is finished.
  void train_last_pass(Store& store, Track* track = nullptr);
  void infer(const Batch& batch);
  /// Of the last infer(), example by example.
  std::vector<float> logits() const { return memory_.download<float>(inference_.logits); }
  /// The totals since the last call.
  Metrics take_metrics();

 private:
  std::unique_ptr<Device> device_;
  Memory memory_;
  Program training_, inference_;
  /// A bucket's segment, and the ops that carry its gradient from pass to pass. Closing ops are part of
  /// the last of these that a step launches.
  struct Stage {
    Executable compute, keep, add_to_kept, add_kept;
  };
  std::vector<Stage> stages_;
  Executable before_step_, inference_pass_;
};

}  // namespace trainctl

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/text/flag.h"

namespace trainctl {

constexpr int kDefaultBatchSize = 128;

/// Flags that were set, and their values as typed.
using GivenFlags = std::vector<std::pair<std::string, std::string>>;

/// The flags of `trainctl train`. What is empty here is filled in by layout.h and resolve.h.
struct TrainOptions {
  std::string network;
  std::optional<int> num_layers;
  std::optional<int> growth_rate;
  std::optional<double> dropout;
  std::optional<int> num_classes;
  std::string init_weights;

  std::string dataset = "auto";
  std::string data_dir;
  std::string data_train;
  std::string data_val;
  bool skip_bad_images = false;
  std::optional<int64_t> num_examples;
  std::optional<int64_t> num_val_examples;
  std::vector<int> image_shape;
  bool random_crop = true;
  bool random_mirror = true;
  int pad_size = 4;
  std::vector<double> rgb_mean;
  std::vector<double> rgb_std;
  bool no_shuffle = false;
  int64_t seed = 0;

  int num_epochs = 10;
  std::optional<int> batch_size;
  std::optional<int> device_batch_size;
  std::optional<int> global_batch_size;
  int accumulate = 1;
  std::optional<int> bn_group;
  std::string optimizer = "sgd";
  std::optional<double> lr;
  std::optional<int> lr_base_batch;
  double mom = 0.9;
  double wd = 1e-4;
  std::optional<std::vector<int>> lr_step_epochs;
  double lr_factor = 0.1;
  std::string lr_schedule = "step";
  double warmup_epochs = 0;
  double label_smoothing = 0;
  std::optional<double> clip_gradient;
  std::optional<int> top_k;
  std::optional<int> patience;

  std::vector<int> gpus;
  int num_gpus = 0;
  int cpu_replicas = 1;
  bool deterministic = false;
  std::string dtype = "float32";
  bool tf32 = true;
  std::optional<int> threads;
  std::optional<int> data_nthreads;

  std::string kv_store = "device";
  std::optional<int> num_workers;
  std::optional<int> num_servers;
  std::string hostfile;
  std::string net_interface;
  std::vector<std::string> mpirun_args;
  std::optional<int> max_staleness;
  double timeout = 300;

  std::string gc_type = "none";
  std::string gc_threshold = "auto";
  std::string gc_pull;
  std::optional<int> gc_rank;
  std::optional<double> gc_ratio;
  std::optional<int> gc_warmup_epochs;

  std::string output_dir;
  std::optional<int> save_period;
  bool resume = false;
  int max_restarts = 0;
  std::string trace;
  bool tensorboard = false;

  GivenFlags given;

  bool was_given(std::string_view flag) const;
  bool is_distributed() const { return kv_store.starts_with("dist_"); }
  bool is_asynchronous() const { return kv_store == "dist_async"; }
};

std::vector<std::string> dataset_names();

/// The flags refer to `options`, which must outlive them.
std::vector<Flag> train_flags(TrainOptions& options);

}  // namespace trainctl

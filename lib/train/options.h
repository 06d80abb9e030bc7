#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/core/flag.h"

namespace trainctl {

constexpr int kDefaultBatchSize = 128;

/// The flags of `trainctl train`. What is empty here is filled in by the steps of resolve.h.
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
  std::string optimizer = "sgd";
  std::optional<double> lr;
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
  std::optional<int> threads;
  std::optional<int> data_nthreads;

  std::string kv_store = "device";
  std::optional<int> num_workers;
  std::optional<int> num_servers;
  std::string hostfile;
  double timeout = 300;

  std::string gc_type = "none";
  std::string gc_threshold = "auto";
  std::string gc_pull = "compact";

  std::string output_dir;
  std::optional<int> save_period;

  bool is_distributed() const { return kv_store.starts_with("dist_"); }
};

std::vector<std::string> dataset_names();

/// The flags refer to `options`, which must outlive them.
std::vector<Flag> train_flags(TrainOptions& options);

}  // namespace trainctl

#include "lib/train/options.h"

#include "lib/dist/hostfile.h"

namespace trainctl {
namespace {

constexpr Range kCount{1, 1'000'000};
constexpr Range kAtLeastOne{1};
constexpr Range kThreads{1, 1024};

std::vector<Flag> model_flags(TrainOptions& o) {
  return {
      text_flag("--network,--model", o.network, "NAME",
                "resnet20, resnet56, resnet110 or any other resnet(6n+2)"),
      number_flag("--num-layers", o.num_layers, kCount, "Depth of a plain `resnet` (110)"),
      number_flag("--num-classes", o.num_classes, kCount, "Outputs of the classifier (the data's classes)"),
      text_flag("--init-weights", o.init_weights, "FILE", "Start from this safetensors file"),
  };
}

std::vector<Flag> data_flags(TrainOptions& o) {
  return {
      choice_flag("--dataset", o.dataset, {"auto", "cifar10", "shapes"}, "Kind of data"),
      text_flag("--data-dir", o.data_dir, "DIR", "The data's folder, or its parent"),
      number_flag("--num-examples", o.num_examples, kAtLeastOne, "Train on at most the first N examples"),
      number_flag("--num-val-examples", o.num_val_examples, kAtLeastOne,
                  "Validate on at most the first N examples"),
      number_flag("--image-shape", o.image_shape, {1, 4096}, "Channels, height and width (3,32,32)"),
      boolean_flag("--random-crop", o.random_crop, "Crop training images at random"),
      boolean_flag("--random-mirror", o.random_mirror, "Mirror half of the training images"),
      number_flag("--pad-size", o.pad_size, {0, 64}, "Black border added before the random crop"),
      number_flag("--rgb-mean", o.rgb_mean, {0, 255}, "Mean of each channel, on the 0-255 scale (CIFAR's)"),
      number_flag("--rgb-std", o.rgb_std, kPositive,
                  "Deviation of each channel, on the 0-255 scale (CIFAR's)"),
      switch_flag("--no-shuffle", o.no_shuffle, "Keep the examples in their stored order"),
      number_flag("--seed", o.seed, {}, "Decides initial weights, order and augmentation"),
  };
}

std::vector<Flag> optimizer_flags(TrainOptions& o) {
  return {
      number_flag("--num-epochs", o.num_epochs, kCount, "Passes over the data"),
      number_flag("--batch-size", o.batch_size, kCount, "Examples a step on each worker (128)"),
      choice_flag("--optimizer", o.optimizer, {"sgd"}, "Update rule"),
      number_flag("--lr", o.lr, {}, "Learning rate (0.1)"),
      number_flag("--mom,--momentum", o.mom, kFraction, "Momentum"),
      number_flag("--wd", o.wd, {}, "Weight decay; biases get none"),
      number_flag("--lr-step-epochs,--lr-decay-epoch", o.lr_step_epochs, kCount,
                  "Lower the rate after these epochs (after half and three quarters of the run)"),
      number_flag("--lr-factor,--lr-decay", o.lr_factor, kPositive, "Factor of each such step"),
  };
}

std::vector<Flag> device_flags(TrainOptions& o) {
  return {
      number_flag("--gpus", o.gpus, {0, 1023}, "The GPU that each worker uses (none: the CPU)"),
      number_flag("--threads", o.threads, kThreads,
                  "Compute threads of each worker (a fair share of the host)"),
      number_flag("--data-nthreads,-j", o.data_nthreads, kThreads,
                  "Threads that read images on each worker (automatic)"),
  };
}

std::vector<Flag> distribution_flags(TrainOptions& o) {
  return {
      choice_flag("--kv-store", o.kv_store, {"local", "device", "dist_sync", "dist_device_sync"},
                  "How gradients are summed"),
      number_flag("--num-workers,-n", o.num_workers, {1, kMostRanks}, "Worker processes of a dist store (2)"),
      number_flag("--num-servers,-s", o.num_servers, {0, kMostRanks}, "Server processes of a dist store (1)"),
      text_flag("--hostfile,-H", o.hostfile, "FILE", "Hosts to start the ranks on (this one)"),
      number_flag("--timeout", o.timeout, kAtLeastOne, "Seconds that a silent rank is waited for"),
  };
}

std::vector<Flag> compression_flags(TrainOptions& o) {
  return {
      choice_flag("--gc-type", o.gc_type, {"none", "2bit", "1bit"}, "Gradient compression"),
      text_flag("--gc-threshold", o.gc_threshold, "X|auto",
                "A number selects MXNet's rule; auto adapts to each tensor"),
      choice_flag("--gc-pull", o.gc_pull, {"compact", "full"}, "Form of the sum on its way back"),
  };
}

std::vector<Flag> output_flags(TrainOptions& o) {
  return {
      text_flag("--output-dir", o.output_dir, "DIR", "The run's folder (a new one in runs/)"),
  };
}

}  // namespace

std::vector<Flag> train_flags(TrainOptions& options) {
  std::vector<Flag> all;
  const auto add_group = [&](const char* group, std::vector<Flag> flags) {
    for (Flag& flag : flags) all.emplace_back(std::move(flag)).group = group;
  };
  add_group("Model", model_flags(options));
  add_group("Data", data_flags(options));
  add_group("Optimization", optimizer_flags(options));
  add_group("Devices", device_flags(options));
  add_group("Distribution", distribution_flags(options));
  add_group("Compression", compression_flags(options));
  add_group("Output", output_flags(options));
  return all;
}

}  // namespace trainctl

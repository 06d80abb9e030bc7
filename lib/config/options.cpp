#include "lib/config/options.h"

#include <algorithm>

#include "lib/comm/host.h"
#include "lib/compress/codec.h"
#include "lib/config/mxnet_flags.h"
#include "models/zoo.h"

namespace trainctl {
namespace {

constexpr Range kCount{1, 1'000'000};
constexpr Range kCountOrOff{0, kCount.high};
constexpr Range kAtLeastOne{1};
constexpr Range kThreads{1, 1024};

std::vector<Flag> model_flags(TrainOptions& o) {
  return {
      text_flag("--network,--model", o.network, "NAME",
                "One of `trainctl models` (that of --init-weights, or resnet20)"),
      number_flag("--num-layers", o.num_layers, kCount,
                  "Depth of a plain `resnet` (110) or `densenet` (100)"),
      number_flag("--growth-rate", o.growth_rate, {1, kMostGrowthRate},
                  "Channels that each DenseNet layer adds (12)"),
      number_flag("--dropout,--drop-rate", o.dropout, kFraction,
                  "Share of activations dropped (0.5 in SqueezeNet, else 0)"),
      number_flag("--num-classes", o.num_classes, kCount, "Outputs of the classifier (the data's classes)"),
      text_flag("--init-weights", o.init_weights, "FILE", "Start from this safetensors file"),
  };
}

std::vector<Flag> data_flags(TrainOptions& o) {
  return {
      choice_flag("--dataset", o.dataset, dataset_names(), "Kind of data"),
      text_flag("--data-dir", o.data_dir, "DIR", "The data's folder, or its parent"),
      text_flag("--data-train", o.data_train, "FILE", "Training images, as a RecordIO file"),
      text_flag("--data-val", o.data_val, "FILE", "Validation images, as a RecordIO file"),
      switch_flag("--skip-bad-images", o.skip_bad_images, "Count unreadable images and go on"),
      number_flag("--num-examples", o.num_examples, kAtLeastOne, "Train on at most the first N examples"),
      number_flag("--num-val-examples", o.num_val_examples, kAtLeastOne,
                  "Validate on at most the first N examples"),
      number_flag("--image-shape", o.image_shape, {1, kMostImageSide},
                  "Channels, height and width (3,32,32; 3,224,224 for large images)"),
      boolean_flag("--random-crop", o.random_crop, "Crop training images at random"),
      boolean_flag("--random-mirror", o.random_mirror, "Mirror half of the training images"),
      number_flag("--pad-size", o.pad_size, {0, 64}, "Black border added to a small image before the crop"),
      number_flag("--rgb-mean", o.rgb_mean, {0, 255},
                  "Mean of each channel, on the 0-255 scale (CIFAR's or ImageNet's)"),
      number_flag("--rgb-std", o.rgb_std, kPositive,
                  "Deviation of each channel, on the 0-255 scale (CIFAR's or ImageNet's)"),
      switch_flag("--no-shuffle", o.no_shuffle, "Keep the examples in their stored order"),
      number_flag("--seed", o.seed, {}, "Decides initial weights, order, augmentation and dropout"),
  };
}

std::vector<Flag> optimizer_flags(TrainOptions& o) {
  return {
      number_flag("--num-epochs", o.num_epochs, kCount, "Passes over the data"),
      number_flag("--batch-size", o.batch_size, kCount,
                  "Examples a step on each worker, split over its devices (128)"),
      number_flag("--device-batch-size", o.device_batch_size, kCount,
                  "Instead: examples a step on each device"),
      number_flag("--global-batch-size", o.global_batch_size, {1, 1 << 24},
                  "Instead: examples a step over all devices"),
      number_flag("--accumulate", o.accumulate, kCount,
                  "A device takes its share in N passes, to save memory"),
      number_flag("--bn-group", o.bn_group, kCount,
                  "Examples that BatchNorm takes its statistics over (one pass)"),
      choice_flag("--optimizer", o.optimizer, {"sgd", "nag", "adam", "signum"}, "Update rule"),
      number_flag("--lr", o.lr, {}, "Learning rate (0.1; lower for adam, signum and SqueezeNet)"),
      number_flag("--lr-base-batch", o.lr_base_batch, kCount, "Multiply the rate by the global batch over N"),
      number_flag("--mom,--momentum", o.mom, kFraction, "Momentum"),
      number_flag("--wd", o.wd, {}, "Weight decay; biases get none"),
      number_flag("--lr-step-epochs,--lr-decay-epoch", o.lr_step_epochs, kCount,
                  "Lower the rate after these epochs (after half and three quarters of the run)"),
      number_flag("--lr-factor,--lr-decay", o.lr_factor, kPositive, "Factor of each such step"),
      choice_flag("--lr-schedule", o.lr_schedule, {"step", "cosine"}, "How the rate falls"),
      number_flag("--warmup-epochs", o.warmup_epochs, {}, "Raise the rate linearly over this many epochs"),
      number_flag("--label-smoothing", o.label_smoothing, kFraction,
                  "Share of the target spread over all classes"),
      number_flag("--clip-gradient", o.clip_gradient, kPositive,
                  "Clip each element of the mean gradient to this size"),
      number_flag("--patience", o.patience, kCount, "Stop after N epochs with no better validation accuracy"),
  };
}

std::vector<Flag> device_flags(TrainOptions& o) {
  return {
      number_flag("--gpus", o.gpus, {0, 1023}, "The GPUs that each worker uses, such as 0,1 (none: the CPU)"),
      number_flag("--num-gpus", o.num_gpus, {0, 1024},
                  "Instead: N for each worker; those on one host take different ones"),
      number_flag("--cpu-replicas", o.cpu_replicas, {1, 256}, "Replicas of the model on each worker's CPU"),
      switch_flag("--deterministic", o.deterministic, "On a GPU, only engines that repeat bit for bit"),
      choice_flag("--dtype", o.dtype, {"float32", "bfloat16"},
                  "What convolutions multiply; weights and statistics stay float32"),
      boolean_flag("--tf32", o.tf32,
                   "On a GPU, let float32 convolutions round their inputs for tensor cores"),
      number_flag("--threads", o.threads, kThreads,
                  "Compute threads of each worker (a fair share of the host)"),
      number_flag("--data-nthreads,--num-data-workers,-j", o.data_nthreads, kThreads,
                  "Threads that read images on each worker (automatic)"),
  };
}

std::vector<Flag> distribution_flags(TrainOptions& o) {
  return {
      choice_flag(
          "--kv-store", o.kv_store,
          {"local", "device", "nccl", "dist_sync", "dist_device_sync", "dist_async", "dist_allreduce"},
          "How gradients are summed"),
      number_flag("--num-workers,-n", o.num_workers, {1, kMostRanks}, "Worker processes of a dist store (2)"),
      number_flag("--num-servers,-s", o.num_servers, {0, kMostRanks}, "Server processes of a dist store (1)"),
      text_flag("--hostfile,-H", o.hostfile, "FILE", "Hosts to start the ranks on (this one)"),
      text_flag("--net-interface", o.net_interface, "NAME", "The interface or subnet that ranks talk over"),
      texts_flag("--mpirun-arg", o.mpirun_args, "WORDS", "Passed on to mpirun; may be repeated"),
      number_flag("--max-staleness", o.max_staleness, {0, 1e6},
                  "Steps that a dist_async worker may be ahead of the slowest (4)"),
      number_flag("--timeout", o.timeout, kAtLeastOne, "Seconds that a silent rank is waited for"),
  };
}

std::vector<Flag> compression_flags(TrainOptions& o) {
  return {
      choice_flag("--gc-type", o.gc_type, codec_names(), "Gradient compression"),
      text_flag("--gc-threshold", o.gc_threshold, "X|auto",
                "For 1bit and 2bit: a number selects MXNet's rule; auto adapts to each tensor"),
      choice_flag("--gc-pull", o.gc_pull, {"compact", "full", "requantize"},
                  "For 1bit and 2bit: form of the sum on its way back (compact)"),
      number_flag("--gc-rank", o.gc_rank, {1, 256}, "For powersgd: rank of each tensor's approximation (4)"),
      number_flag("--gc-ratio", o.gc_ratio, {.high = 1, .low_open = true},
                  "For topk: share of the entries that a worker sends (0.01)"),
      number_flag(
          "--gc-warmup-epochs", o.gc_warmup_epochs, {0, 1e6},
          "For topk: epochs in which that share falls from a quarter (a tenth of the run, at most 4)"),
  };
}

std::vector<Flag> output_flags(TrainOptions& o) {
  return {
      text_flag("--output-dir", o.output_dir, "DIR", "The run's folder (a new one in runs/)"),
      switch_flag("--resume", o.resume, "Go on with the run in --output-dir"),
      number_flag("--max-restarts", o.max_restarts, {0, 1e6},
                  "After a failure, go on from the last save up to N times"),
      number_flag("--save-period", o.save_period, kCountOrOff,
                  "Also keep the weights of every Nth epoch; 0 is off"),
      number_flag("--top-k", o.top_k, kCountOrOff,
                  "Also record how often the label is among the N likeliest; 0 is off"),
      switch_flag("--tensorboard", o.tensorboard,
                  "Also write an event file for TensorBoard in the run's folder"),
      text_flag("--trace", o.trace, "FILE", "Write a timeline of all ranks' first steps, for Perfetto"),
  };
}

}  // namespace

bool TrainOptions::was_given(std::string_view flag) const {
  return std::any_of(given.begin(), given.end(), [&](const auto& typed) { return typed.first == flag; });
}

std::vector<std::string> dataset_names() {
  return {"auto", "cifar10", "cifar100", "folder", "recordio", "shapes"};
}

std::vector<Flag> train_flags(TrainOptions& options) {
  std::vector<Flag> all;
  const auto add_group = [&](const char* group, std::vector<Flag> flags) {
    for (Flag& flag : flags) {
      flag.group = group;
      flag.set = [&options, name = flag.name(), set = flag.set](const std::string& text) {
        refuse_mxnet_value(name, text);
        set(text);
        options.given.emplace_back(name, text);
      };
      all.push_back(std::move(flag));
    }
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

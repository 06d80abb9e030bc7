#include "lib/config/resolve.h"

#include <algorithm>

#include "lib/core/error.h"
#include "lib/core/fingerprint.h"

namespace trainctl {
namespace {

void check_triple(const char* flag, size_t given, const char* example) {
  if (given != 0 && given != 3) refuse("{} takes three numbers, such as {}", flag, example);
}

Shape image_of(const TrainOptions& o) {
  if (o.image_shape.size() != 3 || o.image_shape[0] != kImageChannels) {
    refuse(
        "--image-shape takes 3,HEIGHT,WIDTH, such as 3,224,224. Grey images are read as three channels too");
  }
  return {1, o.image_shape[1], o.image_shape[2], kImageChannels};
}

double default_rate(const TrainOptions& o) {
  // With no BatchNorm, a rate of 0.1 kills SqueezeNet's last ReLUs, and on small images 0.01 often does.
  const bool is_fragile = !family_of(o.network).has_batch_norm;
  if (o.optimizer == "adam") return is_fragile ? 3e-4 : 1e-3;
  if (o.optimizer == "signum") return is_fragile ? 1e-4 : 1e-3;
  return is_fragile ? 0.003 : 0.1;
}

std::string absolute_or_empty(const std::string& path) {
  return path.empty() ? path : fs::absolute(path).lexically_normal().string();
}

}  // namespace

void resolve_flags(TrainOptions& o) {
  if (!o.network.empty() || o.num_layers || o.init_weights.empty()) resolve_network(o);
  // MXNet's way to turn them off.
  if (o.top_k == 0) o.top_k.reset();
  if (o.save_period == 0) o.save_period.reset();
  check_triple("--rgb-mean", o.rgb_mean.size(), "125.3,123.0,113.9");
  check_triple("--rgb-std", o.rgb_std.size(), "63.0,62.1,66.7");
  if (o.lr_schedule == "cosine" && (o.lr_step_epochs || o.was_given("--lr-factor"))) {
    refuse(
        "--lr-step-epochs and --lr-factor have no effect under --lr-schedule cosine. Drop one or the other");
  }
  if (o.lr_schedule == "step" && !o.lr_step_epochs) o.lr_step_epochs = default_step_epochs(o.num_epochs);
  check_layout_flags(o);
  resolve_codec_flags(o);
}

void resolve_from_weights(TrainOptions& o, const ModelCard& card) {
  const ModelSpec& spec = card.spec;
  if (o.network.empty()) o.network = spec.network;
  if (!o.growth_rate && family_of(o.network).has_growth_rate) o.growth_rate = spec.growth_rate;
  if (o.image_shape.empty()) o.image_shape = {spec.image.c, spec.image.h, spec.image.w};
  if (is_small_image(image_of(o)) != is_small_image(spec.image)) return;
  if (o.rgb_mean.empty()) o.rgb_mean = card.normalization.mean;
  if (o.rgb_std.empty()) o.rgb_std = card.normalization.deviation;
}

void resolve_network(TrainOptions& o) {
  if (o.network.empty()) o.network = o.num_layers ? "resnet" : "resnet20";
  o.network = canonical_network(o.network, o.num_layers.value_or(0));
  if (o.growth_rate && !family_of(o.network).has_growth_rate)
    refuse("--growth-rate is DenseNet's, not {}'s. Drop it", o.network);
  if (!o.image_shape.empty()) image_of(o);
  o.dropout = o.dropout.value_or(family_of(o.network).default_dropout);
  o.lr = o.lr.value_or(default_rate(o));
}

DataSummary summarize(const Data& data) {
  const uint64_t both = fingerprint(bytes_of_value(data.val->fingerprint()), data.train->fingerprint());
  return {data.name,
          data.train->size(),
          data.val->size(),
          data.class_names,
          fmt::format("{:016x}", both),
          data.notices,
          std::ssize(data.problems),
          data.train->is_large(),
          data.streams};
}

void resolve_for_data(TrainOptions& o, const DataSummary& data) {
  o.dataset = data.name;
  o.num_examples = data.train_examples;
  o.num_val_examples = data.val_examples;
  const auto classes = static_cast<int>(data.class_names.size());
  o.num_classes = o.num_classes.value_or(classes);
  if (*o.num_classes < classes)
    refuse("--num-classes {} is below the data's {}. Drop the flag", *o.num_classes, classes);
  resolve_network(o);
  if (family_of(o.network).has_growth_rate) o.growth_rate = o.growth_rate.value_or(kDefaultGrowthRate);
  const Shape usual = data.large_images ? kLargeImage : kSmallImage;
  if (o.image_shape.empty()) o.image_shape = {usual.c, usual.h, usual.w};
  if (o.rgb_mean.empty()) o.rgb_mean = Normalization::usual_for(image_of(o)).mean;
  if (o.rgb_std.empty()) o.rgb_std = Normalization::usual_for(image_of(o)).deviation;
  if (data.train_examples == 0) refuse("the data has no usable training image. See `trainctl data check`");
  if (global_batch(o) <= data.train_examples) return;
  const int64_t parts = int64_t{devices_per_worker(o)} * o.accumulate;
  const int64_t fitting = data.train_examples / *o.num_workers / parts * parts;
  refuse("the {} is larger than the {} training examples. {}", batch_arithmetic(o), data.train_examples,
         fitting > 0 ? fmt::format("Use --batch-size {} or less", fitting) : "Use fewer workers or devices");
}

void resolve_threads(TrainOptions& o, const DataSummary& data, int core_share) {
  o.threads = o.threads.value_or(core_share);
  // A GPU needs all the cores to decode for it; on the CPU, computing takes most of them.
  const bool only_copies = !data.streams && image_of(o) == kSmallImage;
  o.data_nthreads = o.data_nthreads.value_or(only_copies    ? 1
                                             : uses_gpus(o) ? core_share
                                                            : ceil_div(core_share, 2));
}

DataSpec data_spec(const TrainOptions& o) {
  return {o.dataset,
          o.data_dir,
          o.num_examples.value_or(0),
          o.num_val_examples.value_or(0),
          static_cast<uint64_t>(o.seed),
          o.data_train,
          o.data_val,
          o.skip_bad_images};
}

ModelSpec model_spec(const TrainOptions& o) {
  return {o.network, *o.num_classes, image_of(o), o.growth_rate.value_or(kDefaultGrowthRate), o.dropout};
}

ModelCard model_card(const TrainOptions& o, const DataSummary& data) {
  DataSpec source = data_spec(o);
  for (std::string* path : {&source.data_dir, &source.data_train, &source.data_val})
    *path = absolute_or_empty(*path);
  return {model_spec(o), {o.rgb_mean, o.rgb_std}, data.class_names, source};
}

PlanOptions plan_options(const TrainOptions& o, const Target& target) {
  return {.batch = pass_size(o),
          .norm_groups = pass_size(o) / *o.bn_group,
          .pixels = Normalization{o.rgb_mean, o.rgb_std}.as_statistics(),
          .label_smoothing = static_cast<float>(o.label_smoothing),
          .top_k = o.top_k.value_or(1),
          .target = target,
          .passes = o.accumulate,
          .bfloat16 = o.dtype == "bfloat16"};
}

UpdateRule update_rule(const TrainOptions& o) {
  const std::map<std::string, OptimizerKind> kinds{{"sgd", OptimizerKind::sgd},
                                                   {"nag", OptimizerKind::nag},
                                                   {"adam", OptimizerKind::adam},
                                                   {"signum", OptimizerKind::signum}};
  return {kinds.at(o.optimizer), static_cast<float>(o.mom), static_cast<float>(o.wd),
          static_cast<float>(o.clip_gradient.value_or(0)), 1.0F / static_cast<float>(global_batch(o))};
}

Schedule schedule(const TrainOptions& o) {
  const double scale = o.lr_base_batch ? static_cast<double>(global_batch(o)) / *o.lr_base_batch : 1;
  return {*o.lr * scale,   steps_per_epoch(o),        o.num_epochs,
          o.warmup_epochs, o.lr_schedule == "cosine", o.lr_step_epochs.value_or(std::vector<int>{}),
          o.lr_factor};
}

}  // namespace trainctl

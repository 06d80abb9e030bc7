#include "lib/training/config/options.h"

#include <fmt/ranges.h>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/distributed/comm/host.h"
#include "lib/distributed/compress/codec.h"
#include "lib/engine/optim/optimizer.h"
#include "lib/training/config/choice.h"
#include "lib/training/config/migration.h"
#include "models/imported_name.h"
#include "models/published_names.h"

namespace trainctl {
namespace {

constexpr Range kCount{1, 1'000'000};
constexpr Range kCountOrOff{0, kCount.high};
constexpr Range kAtLeastOne{1};
constexpr Range kMixing{0, 1e6};
constexpr Range kThreads{1, 1024};

constexpr std::string_view kData = "dataset data-dir data-train";
constexpr std::string_view kExamples =
    "dataset data-dir data-train data-val val-dir labels val-labels label-column class-depth val-fraction";
constexpr Meaning kOfTheRecipe{.follows = kRecipeKey};
constexpr std::string_view kLayout = "kv-store num-workers gpus num-gpus cpu-replicas accumulate batch-size";
constexpr std::string_view kShareDeciders =
    "kv-store num-workers gpus num-gpus cpu-replicas accumulate batch-size device-batch-size "
    "global-batch-size bn-group balance hostfile recipe";
constexpr std::string_view kCoreSharers = "kv-store num-workers gpus num-gpus cpu-replicas hostfile";
constexpr std::string_view kImages = "image-shape init-weights dataset data-dir data-train";
constexpr Condition kWithRanks{"kv-store", "dist_sync dist_device_sync dist_async dist_allreduce"};
constexpr Condition kWithSigns{"gc-type", "1bit 2bit", "none"};
constexpr Condition kWithLocalSteps{.key = "sync-every", .values = "above 1", .except = "1"};

Flag image_flag(const std::string& names, Shape& image, const std::string& help) {
  const auto sides = std::make_shared<std::vector<int>>();
  Flag flag = number_flag(names, *sides, {1, kMostImageSide}, help);
  flag.set = [&image, sides, parse = flag.set](const std::string& text) {
    parse(text);
    if (sides->size() != 3 || sides->front() != kImageChannels)
      refuse(
          "--image-shape takes 3,HEIGHT,WIDTH, such as 3,224,224. Grey images are read as three channels "
          "too");
    image = {1, sides->at(1), sides->at(2), kImageChannels};
  };
  flag.get = [&image] { return std::vector{image.c, image.h, image.w}; };
  return flag;
}

/// Takes one of these words, or numbers that are not negative.
Flag word_flag(const std::string& names, std::string& target, const std::string& placeholder,
               const std::vector<std::string>& words, const std::string& help) {
  Flag flag = text_flag(names, target, placeholder, help);
  flag.is_text = false;
  flag.set = [&target, names, placeholder, words](const std::string& text) {
    target = lower_case(trimmed(text));
    if (std::count(words.begin(), words.end(), target) > 0) return;
    std::vector<double> numbers;
    for (const std::string& piece : split(text, ",")) {
      const double number = numbers.emplace_back(parse_number<double>(piece).value_or(-1));
      if (!(number >= 0 && number <= 1e9))
        refuse("{} takes {}, not \"{}\".{}", names, placeholder, text, suggestion(text, words));
    }
    target = to_text(numbers);
  };
  return flag;
}

/// Takes 0, 1, or auto for neither.
Flag automatic_flag(const std::string& names, std::optional<bool>& target, const std::string& help) {
  return {
      .names = names,
      .help = help,
      .placeholder = "auto|0|1",
      .set =
          [&target, names](const std::string& text) {
            const std::string word = lower_case(trimmed(text));
            if (!has_word("auto 0 1 false true", word))
              refuse("{} takes auto, 0 or 1, not \"{}\"", names, text);
            target = word == "auto" ? std::nullopt : std::optional(has_word("1 true", word));
          },
      .get = [&target] { return target.has_value() ? FlagValue(*target) : FlagValue(std::string("auto")); }};
}

std::vector<Option> model_options(ModelConfig& m) {
  return {
      {text_flag("--network,--model", m.spec.network, "NAME",
                 "One of `trainctl models`, or PyTorch's as FILE.py:NAME, timm:NAME or torchvision:NAME "
                 "(that of --init-weights, or resnet20)"),
       {.follows = "init-weights", .belongs_to = "num-layers", .order = -7}},
      {number_flag("--num-layers", m.layers, kCount, "Depth of a plain `resnet` (110) or `densenet` (100)"),
       {.effect = Effect::none, .carry = Carry::never}},
      {number_flag("--growth-rate", m.spec.growth_rate, {1, kMostGrowthRate},
                   "Channels that each DenseNet layer adds (12)"),
       {.follows = "init-weights", .only_with = {"network", "densenet"}}},
      {number_flag("--width", m.spec.width, {kLeastWidth, kMostWidth},
                   "Multiply airbench's channels, in steps of an eighth (1)"),
       {.follows = "init-weights", .only_with = {"network", "airbench"}}},
      {number_flag("--dropout,--drop-rate", m.spec.dropout, kFraction,
                   "Share of activations dropped (0.5 in SqueezeNet, else 0)"),
       {.follows = "network"}},
      {number_flag("--drop-path", m.spec.drop_path, kFraction,
                   "Skip the last residual block for this share of examples, and earlier blocks for fewer"),
       {}},
      {number_flag("--num-classes", m.spec.classes, kCount, "Outputs of the classifier (the data's classes)"),
       {.follows = "dataset data-dir data-train labels label-column class-depth", .belongs_to = kData}},
      {text_flag("--init-weights", m.init_weights, "FILE",
                 "Start from this file of weights, a run's or a model's folder, or hf:OWNER/NAME"),
       {.is_input_path = true}},
  };
}

std::vector<Option> tuning_options(TuningConfig& t) {
  return {
      {enum_flag(
           "--recipe", t.recipe, recipe_names(),
           "Defaults that suit the data (fine-tune with --init-weights, unless --lr or --lr-base-batch is "
           "given; else airbench for that network, and transformer for "
           "vit-cifar)"),
       {.follows = "init-weights dataset data-dir data-train labels label-column class-depth num-examples",
        .carry = Carry::pinned,
        .always_named = true,
        .order = -9}},
      {word_flag("--freeze", t.freeze, "N|body|all|none", {"body", "all", "none"},
                 "Leave the first N stages, or all but the classifier, as they are; all takes no step, and "
                 "only fits "
                 "the classifier"),
       kOfTheRecipe},
      {boolean_flag("--freeze-statistics", t.freezes_statistics,
                    "BatchNorm uses its running statistics in training too, and keeps them"),
       kOfTheRecipe},
      {boolean_flag("--fit-classifier", t.fits_classifier,
                    "Before the first step, fit the classifier to the body's features"),
       kOfTheRecipe},
      {number_flag("--body-lr-factor", t.body_rate_factors, {},
                   "Multiply the rate of all but the classifier by this, or of each such stage by its own"),
       kOfTheRecipe},
  };
}

std::vector<Option> data_options(RunConfig& c) {
  DataConfig& d = c.data;
  const auto path = [](int order) {
    return Meaning{.effect = Effect::location, .belongs_to = kData, .is_input_path = true, .order = order};
  };
  return {
      {choice_flag("--dataset", d.source.dataset, dataset_names(), "Kind of data"),
       {.belongs_to = kData, .always_named = true, .order = 4}},
      {text_flag("--data-dir", d.source.data_dir, "DIR",
                 "The data's folder, its parent, or an archive of it"),
       path(7)},
      {text_flag("--data-train", d.source.data_train, "FILE", "Training images, as a RecordIO file"),
       path(8)},
      {text_flag("--data-val", d.source.data_val, "FILE", "Validation images, as a RecordIO file"), path(9)},
      {text_flag("--val-dir", d.source.val_dir, "DIR",
                 "The validation images' class folders (found in --data-dir)"),
       path(9)},
      {text_flag("--labels", d.source.labels, "FILE",
                 "A CSV or list of files and their labels (found in --data-dir)"),
       path(9)},
      {text_flag("--val-labels", d.source.val_labels, "FILE", "The same for the validation images"), path(9)},
      {text_flag("--label-column", d.source.label_column, "NAME",
                 "The labels' column there, by name or from 1"),
       {.belongs_to = kData}},
      {number_flag("--class-depth", d.source.class_depth, {1, 16},
                   "Where class folders hold folders: how many levels down the classes are"),
       {.belongs_to = kData}},
      {number_flag("--val-fraction", d.source.val_fraction, kFraction,
                   "Share of each class that is held out, where the data has no validation part; 0 is for "
                   "--freeze all"),
       {.follows = kRecipeKey, .belongs_to = "dataset data-dir data-train data-val val-dir val-labels"}},
      {switch_flag("--skip-bad-images", d.source.skip_bad_images, "Count unreadable images and go on")},
      {number_flag("--num-examples", d.source.train_limit, kAtLeastOne,
                   "Train on at most the first N examples"),
       {.follows = kExamples, .order = 5}},
      {number_flag("--num-val-examples", d.source.val_limit, kAtLeastOne,
                   "Validate on at most the first N examples"),
       {.follows = kExamples, .order = 6}},
      {number_flag(
           "--cache-mb", d.cache_megabytes, {},
           "Megabytes of decoded images that a worker keeps (its share of a quarter of the free memory)"),
       {.effect = Effect::none}},
      {switch_flag("--no-shuffle", d.keeps_order, "Keep the examples in their stored order")},
      {number_flag(
          "--shard-skew", d.skew, {1e-3, 1e6},
          "Give each worker examples of its own, in class shares from a Dirichlet of this parameter")},
      {number_flag("--seed", c.seed, {}, "Decides initial weights, order, augmentation and dropout"),
       {.costs_no_time = true}},
  };
}

std::vector<Option> image_options(DataConfig& d, Shape& image) {
  Resizing& resizing = d.augmentation.resizing;
  return {
      {image_flag("--image-shape", image, "Channels, height and width (3,32,32; 3,224,224 for large images)"),
       {.follows = "recipe image-shape init-weights dataset data-dir data-train"}},
      {enum_flag("--resize", resizing.fit, fit_names(),
                 "How an image of another aspect is fitted (as for --init-weights, or crop; squash where a "
                 "crop would lose over half)"),
       {.follows = kImages}},
      {enum_flag("--interpolation", resizing.filter, filter_names(),
                 "Filter for resizing (as for --init-weights, or bilinear)"),
       {.follows = "init-weights"}},
      {number_flag("--crop-fraction", resizing.crop_fraction, {kLeastCropFraction, 1},
                   "Share of each side that validation takes (as for --init-weights, or 0.875 of large "
                   "images and all of small ones)"),
       {.follows = "recipe image-shape init-weights dataset data-dir data-train",
        .only_with = {"resize", "crop"}}},
      {enum_flag("--alpha", d.source.tones.alpha, alpha_names(),
                 "Lay transparent images on white, or ignore their alpha")},
      {number_flag("--pixel-range", d.source.tones.range, {0, UINT16_MAX},
                   "The values of black and white in images of more than 8 bits (the format's, or those in "
                   "use if they are few)"),
       {.follows = kData}},
      {boolean_flag("--random-crop", d.augmentation.random_crop, "Crop training images at random")},
      {number_flag("--crop-scale", d.augmentation.crop_scale, {.high = 1, .low_open = true},
                   "Least and most area of a large image's random crop"),
       kOfTheRecipe},
      {boolean_flag("--random-mirror", d.augmentation.random_mirror,
                    "Mirror half of the training images (1, but 0 for MNIST's files)"),
       {.follows = kData}},
      {number_flag("--pad-size", d.augmentation.pad, {0, 64},
                   "Border added to a small image before the crop"),
       kOfTheRecipe},
      {enum_flag("--pad-mode", d.augmentation.reflects, {"black", "reflect"}, "What that border holds"),
       kOfTheRecipe},
      {boolean_flag("--alternate-mirror", d.augmentation.alternates_mirror,
                    "Draw an image's mirroring once, and alternate it by epoch"),
       kOfTheRecipe},
      {number_flag("--mixup", d.mixing.mixup, kMixing,
                   "Blend pairs of images, in shares from a beta distribution of this parameter; 0 is off")},
      {number_flag("--cutmix", d.mixing.cutmix, kMixing,
                   "Paste a box of another image, with an area from such a distribution; 0 is off")},
      {number_flag(
           "--tta", d.tta, {0, kMostTta},
           "Views in the last validation: 0 is one, 1 adds its mirror, 2 adds both shifted up and down"),
       kOfTheRecipe},
      {number_flag("--rgb-mean", d.normalization.mean, {0, 255},
                   "Mean of each channel, on the 0-255 scale (CIFAR's or ImageNet's)"),
       {.follows = kImages}},
      {number_flag("--rgb-std", d.normalization.deviation, kPositive,
                   "Deviation of each channel, on the 0-255 scale (CIFAR's or ImageNet's)"),
       {.follows = kImages}},
  };
}

std::vector<Option> optimization_options(OptimizerConfig& o, Layout& l) {
  return {
      {number_flag("--num-epochs", o.schedule.epochs, kCount, "Passes over the data"),
       {.follows = kRecipeKey, .may_grow = true}},
      {number_flag("--batch-size", l.worker_batch, kCount,
                   "Examples a step on each worker, split over its devices (a share of a global batch of "
                   "128, and at least 16 a device)"),
       {.effect = Effect::layout,
        .follows = "kv-store num-workers",
        .rivals = "batch",
        .carry = Carry::never,
        .order = 1}},
      {number_flag("--device-batch-size", l.device_batch, kCount, "Instead: examples a step on each device"),
       {.effect = Effect::layout, .follows = kLayout, .rivals = "batch", .carry = Carry::never, .order = 3}},
      {number_flag("--global-batch-size", l.global_batch, {1, 1 << 24},
                   "Instead: examples a step over all devices"),
       {.follows = "recipe kv-store num-workers gpus num-gpus cpu-replicas accumulate batch-size",
        .rivals = "batch",
        .carry = Carry::pinned,
        .order = 2}},
      {number_flag("--accumulate", l.passes, kCount, "A device takes its share in N passes, to save memory"),
       {.effect = Effect::layout}},
      {number_flag("--bn-group", l.bn_group, kCount,
                   "Examples that BatchNorm takes its statistics over (one pass)"),
       {.follows = "kv-store num-workers gpus num-gpus cpu-replicas accumulate batch-size device-batch-size "
                   "global-batch-size recipe",
        .carry = Carry::if_it_fits,
        .order = 11}},
      {switch_flag("--balance", l.balances,
                   "Time the devices first, and give each a share to suit its speed"),
       {.effect = Effect::link}},
      {number_flag("--shares", l.shares, {1, 1 << 24},
                   "Examples a step on each device, worker by worker (as even as --bn-group allows)"),
       {.effect = Effect::rounding, .follows = kShareDeciders, .belongs_to = kShareDeciders, .order = 12}},
      {enum_flag("--optimizer", o.rule.kind, optimizer_names(),
                 "Update rule (sgd; adam without BatchNorm, unless --lr or --mom is given)"),
       {.follows = "recipe network", .always_named = true, .order = -6}},
      {number_flag("--lr", o.rate, {},
                   "Learning rate (0.1; lower for adam, adamw, signum, muon and without BatchNorm)"),
       {.follows = "recipe optimizer network", .always_named = true, .costs_no_time = true}},
      {number_flag("--lr-base-batch", o.base_batch, kCount, "Multiply the rate by the global batch over N")},
      {number_flag(
           "--mom,--momentum", o.momentum, kFraction,
           "Momentum; for adam and adamw, the first beta (0.9; 0.6 for muon's filters, or 0.75 under 1bit)"),
       {.follows = "optimizer gc-type sync-every", .costs_no_time = true}},
      {number_flag("--wd", o.decay, {},
                   "Weight decay; biases get none (0.0001; 0.01 for adamw; muon has its own)"),
       {.follows = "optimizer", .costs_no_time = true}},
      {number_flag("--lr-step-epochs,--lr-decay-epoch", o.schedule.step_epochs, kCount,
                   "Lower the rate after these epochs (after half and three quarters of the run)"),
       {.follows = "recipe num-epochs",
        .only_with = {"lr-schedule", "step"},
        .carry = Carry::pinned,
        .order = 10}},
      {number_flag("--lr-factor,--lr-decay", o.schedule.factor, kPositive, "Factor of each such step"),
       {.only_with = {.key = "lr-schedule", .values = "step", .is_always_recorded = true}}},
      {enum_flag("--lr-schedule", o.schedule.kind, {"step", "cosine", "linear"}, "How the rate falls"),
       kOfTheRecipe},
      {number_flag("--warmup-epochs", o.schedule.warmup_epochs, {},
                   "Raise the rate linearly over this many epochs"),
       kOfTheRecipe},
      {number_flag("--label-smoothing", o.label_smoothing, kFraction,
                   "Share of the target spread over all classes"),
       kOfTheRecipe},
      {word_flag("--class-weights", o.class_weighting, "balanced|none|LIST", {"balanced", "none"},
                 "Weight of each class in the loss"),
       kOfTheRecipe},
      {number_flag("--sample-classes", o.class_share, {.high = 1, .low_open = true},
                   "Share of the classes that a step's softmax covers, the batch's own among them")},
      {automatic_flag("--lazy-update", o.tables.lazy,
                      "The other classes' rows catch up when they are next drawn; 1 leaves them alone, and 0 "
                      "updates them in every step"),
       {.only_with = {.key = "sample-classes", .values = "below 1", .tolerated = "1", .except = "1"}}},
      {number_flag("--clip-gradient", o.clip, kPositive,
                   "Clip each element of the mean gradient to this size")},
      {number_flag("--clip-norm", o.clip_norm, {1e-30, 1e30},
                   "Shorten the whole mean gradient to at most this norm")},
      {number_flag(
          "--ema", o.average_decay, kFraction,
          "Validate and save a moving average of the model, which keeps this share in each step; 0 is off")},
      {number_flag("--patience", o.patience, kCount,
                   "Stop after N epochs with no better validation accuracy")},
      {enum_flag("--best-by", o.best_by, {"accuracy", "balanced", "last"},
                 "What makes an epoch the best (accuracy; last where the validation images are a test set)"),
       {.follows = "recipe patience dataset data-dir data-train"}},
  };
}

std::vector<Option> device_options(DeviceConfig& d, Layout& l) {
  return {
      {number_or_none_flag(
           "--gpus", l.gpus, {0, 1023},
           "The GPUs that each worker uses, such as 0,1, or none for the CPU (one each, if there are any)"),
       {.effect = Effect::layout, .rivals = "devices", .order = -2}},
      {number_flag("--num-gpus", l.num_gpus, {0, 1024},
                   "Instead: N for each worker; those on one host take different ones"),
       {.effect = Effect::layout, .rivals = "devices", .order = -3}},
      {number_flag("--cpu-replicas", l.cpu_replicas, {1, 256}, "Replicas of the model on each worker's CPU"),
       {.effect = Effect::layout, .rivals = "devices", .order = -1}},
      {switch_flag("--deterministic", d.deterministic, "On a GPU, only engines that repeat bit for bit")},
      {enum_flag("--dtype", d.bfloat16, {"float32", "bfloat16"},
                 "What convolutions multiply; weights and statistics stay float32"),
       kOfTheRecipe},
      {boolean_flag(
          "--tf32", d.tf32,
          "On a GPU, let float32 convolutions and matrix products round their inputs for tensor cores")},
      {number_flag("--threads", d.threads, kThreads,
                   "Compute threads of each worker (a fair share of the host)"),
       {.effect = Effect::rounding, .follows = kCoreSharers, .order = 12}},
      {number_flag("--data-nthreads,--num-data-workers,-j", d.data_threads, kThreads,
                   "Threads that read images on each worker (automatic)"),
       {.effect = Effect::placement, .follows = kCoreSharers, .order = 13}},
  };
}

std::vector<Option> distribution_options(Layout& l, LaunchConfig& launch) {
  // Ranks connect before they read a saved run, so no record can say how.
  constexpr Meaning kOfTheConnection{
      .effect = Effect::none, .only_with = kWithRanks, .carry = Carry::never, .must_be_named = true};
  constexpr Meaning kOfTheKey{
      .effect = Effect::none, .only_with = kWithRanks, .carry = Carry::never, .is_input_path = true};
  return {
      {enum_flag("--kv-store", l.store, store_names(), "How gradients are summed"),
       {.effect = Effect::layout, .order = -5}},
      {number_flag("--num-workers,-n", l.workers, {1, kMostRanks}, "Worker processes of a dist store (2)"),
       {.effect = Effect::layout, .follows = "kv-store", .always_named = true, .order = -4}},
      {number_flag("--num-servers,-s", l.servers, {0, kMostRanks}, "Server processes of a dist store (1)"),
       {.effect = Effect::layout, .follows = "kv-store", .belongs_to = "kv-store"}},
      {text_flag("--hostfile,-H", launch.hostfile, "FILE", "Hosts to start the ranks on (this one)"),
       {.effect = Effect::placement, .is_input_path = true, .always_named = true, .must_be_named = true}},
      {text_flag("--net-interface", launch.net_interface, "NAME",
                 "The interface or subnet that ranks talk over"),
       {.effect = Effect::link, .must_be_named = true}},
      {texts_flag("--mpirun-arg", launch.mpirun_arguments, "WORDS", "Passed on to mpirun; may be repeated"),
       {.effect = Effect::link, .must_be_named = true}},
      {boolean_flag("--seal", launch.sealing.is_on,
                    "Encrypt and authenticate every message between hosts; 0 is for a trusted network"),
       kOfTheConnection},
      {text_flag("--key-file", launch.sealing.key_file, "FILE",
                 "The secret for that, at this path on every host (a new one, if trainctl starts the ranks)"),
       kOfTheKey},
      {number_flag("--max-staleness", l.max_staleness, {0, 1e6},
                   "Steps that a dist_async worker may be ahead of the slowest"),
       {.only_with = {"kv-store", "dist_async"}}},
      {number_flag("--timeout", launch.timeout, kAtLeastOne, "Seconds that a silent rank is waited for"),
       {.effect = Effect::none}},
  };
}

Flag unit_flag(const std::string& name, std::optional<double>& target, const std::string& placeholder,
               const std::function<double(const std::string&)>& parse, std::string (*word)(double),
               const std::string& help) {
  return {.names = name,
          .help = help,
          .placeholder = placeholder,
          .set = [&target, parse](const std::string& text) { target = parse(text); },
          .get = [&target, word] { return target ? FlagValue(word(*target)) : FlagValue(); }};
}

std::vector<Option> link_options(LinkConfig& link) {
  constexpr Meaning kOfTheLink{.only_with = kWithRanks, .always_named = true, .is_of_the_link = true};
  return {
      {unit_flag(
           "--bandwidth", link.bytes_per_second, "RATE",
           [](const std::string& text) { return parse_bandwidth("--bandwidth", text); }, bandwidth_word,
           "Train as if each rank had a link of this rate each way, such as 100mbit"),
       kOfTheLink},
      {unit_flag(
           "--latency", link.latency, "TIME",
           [](const std::string& text) { return parse_duration("--latency", text, false); }, duration_word,
           "Delay that this link adds, one way, such as 2ms"),
       kOfTheLink},
      {text_flag("--project-from", link.project_from, "RUN",
                 "Only time a few steps, and take the rest from this run on another link"),
       {.effect = Effect::none,
        .only_with = {"kv-store", "dist_sync dist_device_sync dist_allreduce"},
        .carry = Carry::never,
        .is_input_path = true}},
  };
}

/// Experiment files write the two ends as true and false.
Flag feedback_flag(double& feedback) {
  Flag flag = number_flag("--gc-feedback", feedback, {0, 1},
                          "Share of what a codec leaves out that is added to the next step's (1; less for "
                          "signs under adam, adamw and muon)");
  flag.set = [parse = flag.set](const std::string& text) {
    const std::string word = lower_case(text);
    parse(word == "true" ? "1" : word == "false" ? "0" : text);
  };
  return flag;
}

Flag codec_flag(CompressionConfig& c) {
  std::vector<std::string> names = codec_names();
  names.emplace_back(kAutomaticCodec);
  Flag flag = enum_flag("--gc-type", c.codec.kind, names, "Gradient compression");
  flag.set = [&c, parse = flag.set, name = flag.get](const std::string& text) {
    parse(text);
    c.is_automatic = to_text(name()) == kAutomaticCodec;
    if (c.is_automatic) c.codec.kind = CodecKind::none;
  };
  flag.get = [&c] { return c.is_automatic ? kAutomaticCodec : name_of(c.codec.kind); };
  return flag;
}

Flag plugin_option_flag(std::map<std::string, std::string>& options) {
  constexpr std::string_view kKeyLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  return {.names = std::string("--") + kPluginOptionKey,
          .help = "For plugin: an option for its class; may be repeated",
          .placeholder = "KEY=VALUE",
          .arity = Flag::Arity::many,
          .set =
              [&options, kKeyLetters](const std::string& text) {
                const size_t end = text.find_first_not_of(kKeyLetters);
                if (end == 0 || end == std::string::npos || text[end] != '=')
                  refuse("--gc-option takes KEY=VALUE, with a key of letters, digits, _ and -, not \"{}\"",
                         text);
                options[text.substr(0, end)] = text.substr(end + 1);
              },
          .get =
              [&options] {
                std::vector<std::string> pairs;
                pairs.reserve(options.size());
                for (const auto& [key, value] : options) pairs.push_back(fmt::format("{}={}", key, value));
                return pairs.empty() ? FlagValue() : FlagValue(pairs);
              }};
}

/// Stages of one length are one stage, which is recorded as a number.
Flag round_lengths_flag(LocalSteps& local) {
  const auto lengths = std::make_shared<std::vector<int>>();
  Flag flag =
      number_flag("--sync-every", *lengths, kCount,
                  "Steps that each worker takes alone before their weights are joined, or a number for "
                  "each stage of a step schedule");
  flag.set = [&local, lengths, parse = flag.set](const std::string& text) {
    parse(text);
    if (lengths->empty()) refuse("--sync-every takes a number of steps, such as 32");
    local.every = lengths->front();
    local.later_stages.clear();
    if (std::ranges::count(*lengths, local.every) == std::ssize(*lengths)) return;
    for (const int every : std::span(*lengths).subspan(1)) local.later_stages.push_back({every});
  };
  flag.get = [&local] {
    return local.later_stages.empty() ? FlagValue(int64_t{local.every}) : FlagValue(local.lengths());
  };
  return flag;
}

std::vector<Option> compression_options(CompressionConfig& c) {
  return {
      {codec_flag(c), {.order = -8}},
      {text_flag("--gc-threshold", c.threshold, "X|auto",
                 "For 1bit and 2bit: a number selects MXNet's rule; auto adapts to each tensor"),
       {.belongs_to = "gc-type", .only_with = kWithSigns}},
      {enum_flag("--gc-pull", c.pull, {"compact", "full", "requantize"},
                 "For 1bit and 2bit: form of the sum on its way back (compact)"),
       {.follows = "kv-store", .belongs_to = "gc-type", .only_with = kWithSigns}},
      {number_flag("--gc-rank", c.codec.rank, {1, 256}, "For powersgd: rank of each tensor's approximation"),
       {.only_with = {"gc-type", "powersgd"}}},
      {number_flag("--gc-ratio", c.codec.ratio, {.high = 1, .low_open = true},
                   "For topk: share of the entries that a worker sends"),
       {.only_with = {"gc-type", "topk"}}},
      {number_flag(
           "--gc-warmup-epochs", c.codec.warmup_epochs, {0, 1e6},
           "For topk: epochs in which that share falls from a quarter (a tenth of the run, at most 4)"),
       {.follows = "num-epochs", .only_with = {"gc-type", "topk"}}},
      {number_flag("--gc-whole", c.codec.whole, {0, 1e9},
                   "For 1bit and 2bit: tensors of up to N elements travel as floats (1024)"),
       {.only_with = {"gc-type", "1bit 2bit"}}},
      {text_flag("--gc-plugin", c.codec.plugin.path, "FILE", "For plugin: the Python file of the codec"),
       {.only_with = {"gc-type", "plugin"},
        .is_input_path = true,
        .must_be_named = true,
        .is_checksummed = true}},
      {plugin_option_flag(c.codec.plugin.options), {.only_with = {"gc-type", "plugin"}}},
      {feedback_flag(c.codec.feedback),
       {.follows = "optimizer gc-type gc-threshold gc-pull sync-every",
        .only_with =
            {.key = "gc-type", .values = "other than none", .is_always_recorded = true, .except = "none"}}},
      {round_lengths_flag(c.local)},
      {number_flag("--sync-delay", c.local.delay, kCountOrOff,
                   "Steps that a worker takes while a round's exchange is under way"),
       {.only_with = {.key = "sync-every", .values = "above 1", .is_always_recorded = true, .except = "1"}}},
      {number_flag("--outer-momentum", c.local.momentum, kFraction,
                   "Momentum of that joining; 0 is plain averaging (0.7; 0 for muon)"),
       {.follows = "optimizer", .only_with = kWithLocalSteps, .costs_no_time = true}},
      {number_flag("--outer-lr", c.local.rate, kPositive, "Rate of that joining"),
       {.only_with = kWithLocalSteps, .costs_no_time = true}},
  };
}

std::vector<Option> output_options(OutputConfig& o, LaunchConfig& launch) {
  constexpr Meaning kOnce{.effect = Effect::none, .carry = Carry::never};
  return {
      {text_flag("--output-dir", o.folder, "DIR", "The run's folder (a new one in runs/)"), kOnce},
      {switch_flag("--resume", o.resume, "Go on with the run in --output-dir"), kOnce},
      {number_flag("--max-restarts", launch.max_restarts, {0, 1e6},
                   "After a failure, go on from the last save up to N times"),
       {.effect = Effect::none, .carry = Carry::to_a_repeat}},
      {number_flag("--min-workers", launch.min_workers, {1, kMostRanks},
                   "A restart leaves out hosts that do not answer, down to N workers"),
       {.effect = Effect::none, .carry = Carry::to_a_repeat}},
      {number_flag("--save-minutes", o.save_minutes, kPositive, "Also save within an epoch, this often"),
       {.effect = Effect::none}},
      {number_flag("--save-period", o.save_period, kCountOrOff,
                   "Also keep the weights of every Nth epoch; 0 is off"),
       {.effect = Effect::none}},
      {number_flag("--top-k", o.top_k, kCountOrOff,
                   "Also record how often the label is among the N likeliest; 0 is off")},
      {switch_flag("--tensorboard", o.tensorboard,
                   "Also write an event file for TensorBoard in the run's folder"),
       {.effect = Effect::none}},
      {text_flag("--trace", o.trace, "FILE", "Write a timeline of all ranks' first steps, for Perfetto"),
       kOnce},
  };
}

}  // namespace

bool Condition::holds_for(const std::string& value) const {
  const std::string word = lower_case(trimmed(value));
  if (!except.empty()) return word != except || word == tolerated;
  if (is_imported(word) || has_word(kImageNetDenseNetNames, word)) return key.empty();
  const auto family = std::string_view(word).substr(0, word.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
  return key.empty() || (!word.empty() && (word == tolerated || has_word(values, word) ||
                                           (!family.empty() && has_word(values, family))));
}

bool Condition::takes_effect_for(const std::string& value) const {
  return holds_for(value) && (tolerated.empty() || lower_case(trimmed(value)) != tolerated);
}

std::string Condition::text() const {
  return fmt::format("--{} {}", key, fmt::join(split(values, " "), except.empty() ? " or " : " "));
}

bool Meaning::depends_on(std::string_view key) const {
  return has_word(follows, key) || has_word(belongs_to, key) || only_with.key == key;
}

std::vector<Option> options_of(RunConfig& c) {
  std::vector<Option> all;
  const auto add_group = [&](const char* group, std::vector<Option> options) {
    for (Option& option : options) all.emplace_back(std::move(option)).flag.group = group;
  };
  add_group("Model", model_options(c.model));
  add_group("Fine-tuning", tuning_options(c.tuning));
  add_group("Data", data_options(c));
  add_group("Images", image_options(c.data, c.model.spec.image));
  add_group("Optimization", optimization_options(c.optimizer, c.layout));
  add_group("Devices", device_options(c.devices, c.layout));
  add_group("Distribution", distribution_options(c.layout, c.launch));
  add_group(kLinkGroup, link_options(c.link));
  add_group("Compression", compression_options(c.compression));
  add_group("Output", output_options(c.output, c.launch));
  all.push_back({former_rules_flag(c.former),
                 {.follows = "dataset gc-type gc-threshold gc-pull optimizer mom sync-every",
                  .carry = Carry::pinned,
                  .order = 20}});
  return all;
}

std::vector<Flag> flags_of(RunConfig& config, std::string_view keys) {
  std::vector<Flag> flags;
  for (const Option& option : options_of(config)) {
    if (has_word(keys, option.key())) flags.emplace_back(option.flag).group.clear();
  }
  return flags;
}

Meaning meaning_of(const std::string& key) {
  static const auto kByKey = [] {
    RunConfig unused;
    std::map<std::string, Meaning> by_key;
    for (const Option& option : options_of(unused)) by_key[option.key()] = option.meaning;
    return by_key;
  }();
  const auto found = kByKey.find(key.substr(0, key.find('.')));
  return found == kByKey.end() ? Meaning{} : found->second;
}

std::vector<std::string> dataset_names() {
  return {"auto", "cifar10", "cifar100", "folder", kMnistName, "recordio", "shapes", "shapes50k", "weaves"};
}

}  // namespace trainctl

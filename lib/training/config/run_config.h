#pragma once

#include "data/loader.h"
#include "lib/base/text/flag.h"
#include "lib/distributed/comm/link.h"
#include "lib/distributed/comm/sealing.h"
#include "lib/distributed/compress/config.h"
#include "lib/engine/optim/local_steps.h"
#include "lib/engine/optim/optimizer.h"
#include "lib/engine/optim/schedule.h"
#include "lib/training/checkpoint/model_card.h"
#include "lib/training/config/layout.h"

// A run in plain values. options.cpp binds a flag to each, and resolve.cpp works out the rest.
namespace trainctl {

enum class Recipe { none, fine_tune, airbench, transformer };
inline std::vector<std::string> recipe_names() { return {"none", "fine-tune", "airbench", "transformer"}; }

struct ModelConfig {
  ModelSpec spec{.network = ""};
  std::optional<int> layers;
  std::string init_weights;
  std::string init_fingerprint;     ///< Of that file's tensors.
  std::string network_fingerprint;  ///< Of an imported network's graph and file.
};

struct TuningConfig {
  Recipe recipe = Recipe::none;
  std::string freeze = "none";
  bool freezes_statistics = false;
  bool fits_classifier = false;
  std::vector<double> body_rate_factors{1};
  /// The flags that the recipe added, as they would be typed.
  std::string added;

  /// No step is taken: the classifier that is fitted to the frozen body's features is the result.
  bool only_fits() const { return freeze == "all"; }
};

enum class BestBy { accuracy, balanced, last };

struct DataConfig {
  DataSpec source;  ///< Once the data is known, its limits are the numbers of examples.
  Augmentation augmentation{.random_crop = true, .random_mirror = true, .pad = 4};
  Mixing mixing;
  Normalization normalization;
  bool keeps_order = false;
  std::optional<int> cache_megabytes;
  int tta = 0;
  std::optional<double> skew;
};

struct OptimizerConfig {
  double rate = 0;
  std::optional<int> base_batch;
  double momentum = 0.9;
  double decay = 1e-4;
  std::optional<double> clip, clip_norm;
  double average_decay = 0;  ///< 0 keeps no moving average.
  double label_smoothing = 0;
  std::string class_weighting = "none";
  std::vector<float> class_weights;  ///< Empty for none.
  std::optional<int> patience;
  BestBy best_by = BestBy::accuracy;
  Schedule schedule{.epochs = 10};
  /// As the optimizer applies it, after any momentum that the codec has taken. update_rule adds the scale.
  UpdateRule rule;
  double class_share = 1;
  int sampled_classes = 0;  ///< 0 where that share is all of them.
  TableRule tables;
};

struct DeviceConfig {
  bool deterministic = false;
  bool bfloat16 = false;
  bool tf32 = true;
  int threads = 0;
  int data_threads = 0;
};

struct CompressionConfig {
  bool is_automatic = false;  ///< --gc-type auto, which has yet to choose. Until then there is no codec.
  std::string threshold = "auto";
  Pull pull = Pull::compact;
  CodecConfig codec{.rank = 4, .ratio = 0.01};
  LocalSteps local;
};

struct LaunchConfig {
  std::string hostfile, net_interface;
  std::vector<std::string> mpirun_arguments;
  double timeout = 300;
  int max_restarts = 0;
  std::optional<int> min_workers;
  Sealing sealing;

  bool places_ranks() const {
    return !hostfile.empty() || !net_interface.empty() || !mpirun_arguments.empty();
  }
};

struct LinkConfig {
  std::optional<double> bytes_per_second, latency;
  std::string project_from;

  std::optional<Link> emulated() const {
    return bytes_per_second ? std::optional(Link{*bytes_per_second, latency.value_or(0)}) : std::nullopt;
  }
};

struct OutputConfig {
  std::string folder, trace;
  bool resume = false;
  bool tensorboard = false;
  std::optional<int> save_period, top_k;
  std::optional<double> save_minutes;
};

constexpr double kFormerAdamBeta = 0.9;

/// Rules of earlier releases, which a run that began under one of them keeps.
struct FormerRules {
  bool first_splits = false;       ///< SplitRules::first.
  bool second_splits = false;      ///< SplitRules::second.
  bool rms_level = false;          ///< Quantizer::takes_rms.
  bool fixed_adam_beta = false;    ///< Adam takes kFormerAdamBeta, whatever --mom is.
  bool epochs_end_rounds = false;  ///< No round of local steps spans epochs.
};

struct RunConfig {
  int64_t seed = 0;
  ModelConfig model;
  TuningConfig tuning;
  DataConfig data;
  OptimizerConfig optimizer;
  DeviceConfig devices;
  Layout layout;
  CompressionConfig compression;
  LaunchConfig launch;
  LinkConfig link;
  OutputConfig output;
  FormerRules former;

  /// The keys that the user gave. Nothing for the repeat of a run that did not record its own.
  std::optional<std::vector<std::string>> typed;
  /// Once --gc-type auto has chosen: the values that its choice replaced, which are those that `config`
  /// records.
  std::map<std::string, FlagValue> before_choice;
  /// What the user should know of the layout and the data.
  std::vector<std::string> notices;

  /// Only the last epoch is validated with several views.
  int tta_of(int epoch) const { return epoch == optimizer.schedule.epochs ? data.tta : 0; }
};

}  // namespace trainctl

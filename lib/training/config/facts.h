#pragma once

#include "lib/training/checkpoint/model_card.h"

namespace trainctl {

/// What ranks that do not read the data need to know about it.
struct DataSummary {
  std::string name;
  int64_t train_examples = 0;
  int64_t val_examples = 0;
  std::vector<std::string> class_names;
  std::string fingerprint;
  std::vector<std::string> notices;
  int64_t skipped_images = 0;
  bool large_images = false;
  bool streams = false;
  std::vector<int64_t> class_counts;  ///< Of the training images.
  double aspect = 1;                  ///< The typical image's.
  std::string held_out;
  /// Unlike `fingerprint`, it is the same under every seed.
  std::string content;
  std::string val_fingerprint;
  int64_t test_examples = 0;
  // As in Data.
  bool validates_on_test = false, holds_nothing_out = false, has_seen_images = false;
  std::string trained_on;
  std::vector<int> pixel_range;
  std::string test_fingerprint;
};
DataSummary summarize(const Data& data);

/// What a run depends on besides its flags, in the order in which it becomes known.
struct Facts {
  std::optional<int> ranks;          ///< Once the job is launched.
  std::optional<ModelCard> weights;  ///< Of --init-weights.
  std::optional<DataSummary> data;
  int core_share = 1;
  /// On every worker's device. It is looked for only where a default follows it.
  bool is_bfloat16_faster = false;
  std::string plugin;  ///< The text of --gc-plugin.
  std::string weights_fingerprint;
  /// Of a network that is not in the zoo. It depends on the data's classes and the images' size.
  std::shared_ptr<const Graph> graph;
  std::string network_fingerprint;
  /// For a resumed run, which has no `weights`: the images that its initial weights had seen.
  SeenImages seen;
};

}  // namespace trainctl

#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "lib/base/os/files.h"

namespace trainctl {

/// What a run did not record is NaN.
struct EpochResult {
  double seconds = NAN;
  double train_accuracy = NAN, val_accuracy = NAN;
  double train_loss = NAN, val_loss = NAN;
  double data_seconds = NAN, compute_seconds = NAN, codec_seconds = NAN, wait_seconds = NAN;
  double bytes_per_step = NAN;
  double val_examples = NAN, train_examples = NAN, skipped_images = NAN;
  double epoch = NAN, rate = NAN, steps = NAN;
  double images_per_second = NAN, val_seconds = NAN, network_seconds = NAN;
  double push_bytes = NAN, pull_bytes = NAN;
  double train_top_k_accuracy = NAN, val_top_k_accuracy = NAN;
  double val_balanced_accuracy = NAN, codec_error = NAN;
  double wall_seconds = NAN, other_bytes = NAN;

  /// All that is neither training nor validation.
  double saving_seconds() const { return std::max(0.0, wall_seconds - seconds - val_seconds); }
};

/// A figure of an epoch, under its key in result.json.
struct EpochKey {
  const char* name;
  double EpochResult::*figure;
  bool is_whole = false;
};
std::span<const EpochKey> epoch_keys();

/// The part of a result.json, or of an MXNet log, that comparisons use.
struct RunResult {
  fs::path path;     ///< Its folder, or the log.
  std::string name;  ///< Of its column, if a sweep or a log's file name gives one.
  fs::path sweep;
  std::string status, error;
  std::map<std::string, std::string> config;  ///< Without the options that are unset.
  std::vector<std::string> typed;             ///< The keys that the user gave.
  std::string data, fingerprint, hardware, global_batch, plugin_checksum, network_fingerprint;
  std::string content, weights_fingerprint;  ///< Of the data under any seed, and of --init-weights.
  std::vector<EpochResult> epochs;
  double startup_seconds = 0, startup_bytes = 0;
  bool simulated = false;
  size_t hosts = 0;
  size_t layouts = 1;              ///< That it has run on. `config` has the last.
  double real_link_rate = NAN;     ///< In bytes a second.
  double projection_margin = NAN;  ///< As a share of its times.

  bool is_projected() const { return !std::isnan(projection_margin); }
  std::string option(const std::string& key) const {
    const auto found = config.find(key);
    return found == config.end() ? "" : found->second;
  }
  /// NaN for an epoch that it has not reached. Epochs count from 1.
  double at(size_t epoch, double EpochResult::*figure) const {
    return epoch >= 1 && epoch <= epochs.size() ? epochs[epoch - 1].*figure : NAN;
  }
};

RunResult read_result(const fs::path& file);

}  // namespace trainctl

#pragma once

#include "tests/support/sandbox.h"

namespace trainctl::testing {

/// Writes FOLDER/result.json for a made-up run. `changes` is a JSON merge patch.
inline void write_result(const Sandbox& box, const std::string& folder, const std::vector<double>& accuracies,
                         const std::string& changes = "{}", double epoch_seconds = 10,
                         double compute_seconds = 2) {
  auto result = nlohmann::json::parse(R"({
    "format": 1, "status": "finished", "global_batch_size": 128, "epochs": [],
    "config": {"network": "resnet20", "gc-type": "none", "seed": 0, "lr": 0.1, "threads": 2},
    "system": {"devices": ["A processor"]},
    "dataset": {"name": "cifar10", "train_examples": 50000, "val_examples": 10000, "fingerprint": "f"}})");
  result.merge_patch(nlohmann::json::parse(changes));
  for (const double accuracy : accuracies) {
    result["epochs"].push_back({{"time_s", epoch_seconds},
                                {"compute_s", compute_seconds},
                                {"wait_s", epoch_seconds - compute_seconds - 1},
                                {"codec_s", 0.5},
                                {"data_s", 0.5},
                                {"val_accuracy", accuracy},
                                {"train_loss", 1 - accuracy},
                                {"val_loss", 1.1 - accuracy},
                                {"val_examples", 10000},
                                {"steps", 2},
                                {"push_bytes", 100 * epoch_seconds},
                                {"pull_bytes", 2000}});
  }
  box.write(folder + "/result.json", result.dump());
}

/// A study of codecs by rate by link, over two seeds. The middle rate is best for every codec but the last,
/// and each codec is a point worse and a second faster than the one before.
inline void write_study(const Sandbox& box, const std::vector<std::string>& codecs,
                        const std::vector<double>& rates, const std::vector<int>& megabits) {
  int index = 100;
  for (size_t codec = 0; codec < codecs.size(); ++codec) {
    for (size_t rate = 0; rate < rates.size(); ++rate) {
      const bool is_best = rate == (codec + 1 == codecs.size() ? rates.size() - 1 : rates.size() / 2);
      for (const int link : megabits) {
        for (const int seed : {0, 1}) {
          const auto place = static_cast<double>(codec);
          const double accuracy = (is_best ? 0.9 : 0.8) - 0.01 * place + 0.001 * seed;
          const nlohmann::json config{{"kv-store", "dist_sync"},
                                      {"gc-type", codecs[codec]},
                                      {"lr", rates[rate]},
                                      {"bandwidth", fmt::format("{}mbit", link)},
                                      {"seed", seed}};
          write_result(box, fmt::format("runs/{}", index++), {accuracy / 2, accuracy},
                       nlohmann::json{{"config", config}}.dump(), 10 + 1000.0 / link - place + 0.01 * seed);
        }
      }
    }
  }
}

}  // namespace trainctl::testing

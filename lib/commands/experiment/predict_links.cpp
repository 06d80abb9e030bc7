#include "lib/commands/experiment/predict_links.h"

#include <fmt/ranges.h>

#include <set>

#include "lib/base/os/child.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/commands/report/statistics.h"
#include "lib/training/config/choice.h"
#include "lib/training/config/options.h"
#include "lib/training/record/run_folder.h"
#include "lib/training/record/run_result.h"

namespace trainctl {
namespace {

constexpr int kPointsADecade = 8;
/// Each takes a few seconds, and a plot tells no more apart.
constexpr size_t kMostQuestions = 21;

/// Empty unless there are several.
std::vector<std::string> rates_spanning(const Experiment& experiment) {
  std::set<double> rates;
  for (const Configuration& one : experiment.configurations) {
    if (has(one.settings, "bandwidth"))
      rates.insert(parse_bandwidth("bandwidth", one.settings.at("bandwidth").front()));
  }
  std::vector<std::string> words;
  if (rates.size() < 2) return words;
  const double span = *rates.rbegin() / *rates.begin();
  const auto steps = static_cast<int>(std::ceil(kPointsADecade * std::log10(span)));
  for (int i = 0; i <= steps; ++i)
    words.push_back(bandwidth_word(*rates.begin() * std::pow(span, static_cast<double>(i) / steps)));
  return words;
}

/// Configurations that differ only in the rest take as long.
Settings timed_part(Settings settings) {
  std::erase_if(settings, [](const auto& entry) {
    const Meaning meaning = meaning_of(entry.first);
    return entry.first == "bandwidth" || meaning.costs_no_time || meaning.effect == Effect::none ||
           meaning.effect == Effect::placement || meaning.effect == Effect::link;
  });
  return settings;
}

struct Questions {
  std::map<Settings, std::set<std::string>> names;
  /// Without the network and the codec. Codecs share one list, so that a drift in speed favours none.
  std::map<Settings, std::vector<double>> step_seconds;
};

Questions questions_of(const Experiment& experiment, const fs::path& folder) {
  Questions questions;
  for (const PlannedRun& planned : experiment.runs) {
    const fs::path file = folder / planned.folder / kResultFile;
    const RunConfig given = as_given(planned.settings);
    if (!has(planned.settings, "bandwidth") || given.layout.is_asynchronous() ||
        given.compression.is_automatic || !fs::exists(file))
      continue;
    const Settings settings = timed_part(planned.settings);
    questions.names[settings].insert(planned.name);
    std::vector<double>& seconds = questions.step_seconds[uncompressed(settings)];
    const RunResult run = read_result(file);
    for (const EpochResult& epoch : run.is_projected() ? std::vector<EpochResult>{} : run.epochs)
      seconds.push_back((epoch.seconds - epoch.network_seconds - epoch.codec_seconds) / epoch.steps);
  }
  return questions;
}

}  // namespace

Predictions predict_links(const Experiment& experiment, const fs::path& folder,
                          const std::function<void(const std::string&)>& note) {
  const std::vector<std::string> rates = rates_spanning(experiment);
  Predictions predictions;
  if (rates.empty()) return predictions;
  size_t asked = 0;
  const Questions questions = questions_of(experiment, folder);
  for (const auto& [settings, names] : questions.names) {
    const double step = median_of(questions.step_seconds.at(uncompressed(settings)));
    if (std::isnan(step) || ++asked > kMostQuestions) continue;
    std::vector<std::string> command = arguments_of(settings);
    command.insert(command.begin(), {own_executable(), "explain", "--json", "--only-as-typed",
                                     fmt::format("--bandwidth={}", fmt::join(rates, ",")),
                                     fmt::format("--step-time={}", step)});
    const Finished explained = run_to_end(command);
    if (explained.status != 0) {
      note(fmt::format("the plots get no predicted curve for {}: {}", *names.begin(),
                       trimmed(explained.errors)));
      continue;
    }
    const Json answer = parse_json(explained.output, "explain's answer");
    for (const Json& link : answer.at("links")) {
      for (const std::string& name : names)
        predictions[name][link.at("bandwidth_bits_per_s").get<double>() / 8] =
            link.at("codecs").back().at("step_s");
    }
  }
  return predictions;
}

}  // namespace trainctl

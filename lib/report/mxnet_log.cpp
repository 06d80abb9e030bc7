#include "lib/report/mxnet_log.h"

#include <algorithm>
#include <array>
#include <set>

#include "lib/core/error.h"
#include "lib/os/text_file.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

constexpr size_t kMostEpochs = 1'000'000;
constexpr std::string_view kMarker = "epoch[";

struct Metric {
  std::string_view label;
  double EpochResult::*figure;
  double most;
};
constexpr std::array<Metric, 5> kMetrics{{{"validation-accuracy", &EpochResult::val_accuracy, 1},
                                          {"train-accuracy", &EpochResult::train_accuracy, 1},
                                          {"time cost", &EpochResult::seconds, 1e9},
                                          {"validation-cross-entropy", &EpochResult::val_loss, 1e30},
                                          {"train-cross-entropy", &EpochResult::train_loss, 1e30}}};

/// Takes `word`, and any blanks before it, off the front of `text`.
bool take(std::string_view& text, std::string_view word) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  if (!text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

template <class T>
bool take_number(std::string_view& text, T& number) {
  take(text, "");
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

/// The K of a "Node[K] " just before `at`, or -1.
int node_before(std::string_view text, size_t at) {
  constexpr size_t kLongestNode = 14;
  std::string_view before = text.substr(0, at).substr(at - std::min(at, kLongestNode));
  const size_t start = before.rfind("node[");
  if (start == std::string_view::npos) return -1;
  before.remove_prefix(start);
  int node = -1;
  return take(before, "node[") && take_number(before, node) ? node : -1;
}

}  // namespace

std::vector<EpochResult> parse_mxnet_log(std::string_view original, const std::string& source) {
  struct Reports {
    double sum = 0;
    int count = 0;
    std::set<int> nodes;
  };
  std::map<std::pair<size_t, size_t>, Reports> found;  // By epoch and metric.
  const std::string text = with_plain_blanks(lower_case(original));
  // Workers' lines can run into each other, so this looks for markers rather than lines.
  for (size_t at = text.find(kMarker); at != std::string::npos; at = text.find(kMarker, at + 1)) {
    std::string_view rest = std::string_view(text).substr(at + kMarker.size());
    const auto line = [&] {
      return 1 + std::count(text.begin(), text.begin() + static_cast<ptrdiff_t>(at), '\n');
    };
    size_t epoch = 0;
    if (!take_number(rest, epoch) || !take(rest, "]")) continue;
    const auto* metric =
        std::find_if(kMetrics.begin(), kMetrics.end(), [&](const Metric& m) { return take(rest, m.label); });
    // A log that is still being written may end anywhere in its last line.
    if (metric == kMetrics.end() || !take(rest, "=") ||
        rest.find_first_not_of(" \t\r\n") == std::string::npos)
      continue;
    double value = 0;
    const bool is_number = take_number(rest, value);
    const bool has_decimal_comma =
        rest.size() > 1 && rest[0] == ',' && std::isdigit(static_cast<unsigned char>(rest[1])) != 0;
    if (is_number && !std::isfinite(value)) continue;
    if (!is_number || has_decimal_comma || value < 0 || value > metric->most) {
      refuse("{}, line {}: {} is not a number from 0 to {:g} with a decimal point. Mend or remove that line",
             source, line(), metric->label, metric->most);
    }
    if (epoch >= kMostEpochs)
      refuse("{}, line {}: epoch {} is past the limit of {}", source, line(), epoch, kMostEpochs);
    Reports& reports = found[{epoch, metric - kMetrics.begin()}];
    if (const int node = node_before(text, at); node >= 0 && !reports.nodes.insert(node).second) {
      refuse("{}, line {}: Node[{}] reports Epoch[{}] a second time, so the log holds several runs. Split it",
             source, line(), node, epoch);
    }
    reports.sum += value;
    ++reports.count;
  }
  std::vector<EpochResult> epochs(found.empty() ? 0 : found.rbegin()->first.first + 1);
  for (const auto& [key, reports] : found)
    epochs[key.first].*kMetrics[key.second].figure = reports.sum / reports.count;
  return epochs;
}

}  // namespace trainctl

#include "lib/training/record/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>

namespace trainctl {
namespace {

/// Loading and sending run beside compute, so only their overrun is ever waited for. Once that is this share
/// of the time, faster compute would gain little.
constexpr double kBindingWait = 0.2;
constexpr double kWorthSaving = 0.05;

}  // namespace

Diagnosis diagnose(const std::vector<EpochResult>& epochs) {
  Diagnosis seconds;
  double total = 0;
  for (const EpochResult& e : epochs) {
    // Epochs of an older trainctl have no network_s, so all their waiting counts as the network's.
    const double network = std::isnan(e.network_seconds) ? e.wait_seconds : e.network_seconds;
    seconds.data += e.data_seconds;
    seconds.compute += e.compute_seconds;
    seconds.codec += e.codec_seconds;
    seconds.network += network;
    seconds.slower_workers += std::max(0.0, e.wait_seconds - network);
    total += std::fmax(e.seconds, e.wall_seconds);
    if (std::isnan(e.wall_seconds)) continue;
    seconds.validation += e.val_seconds;
    seconds.saving += e.saving_seconds();
  }
  return {seconds.data / total,    seconds.compute / total,        seconds.codec / total,
          seconds.network / total, seconds.slower_workers / total, seconds.validation / total,
          seconds.saving / total};
}

std::string Diagnosis::bound() const {
  const double longest = std::max({data, network, saving});
  if (longest < kBindingWait) return "compute";
  return longest == network ? "network" : longest == data ? "data" : "saving";
}

Json Diagnosis::to_json() const {
  return {{"bound", bound()},         {"data", data},       {"compute", compute},
          {"codec", codec},           {"network", network}, {"slower_workers", slower_workers},
          {"validation", validation}, {"saving", saving},   {"most_speedup", 1 / (1 - network)}};
}

std::string Diagnosis::to_text(const std::string& gc_type, int sync_every) const {
  std::string text = fmt::format(
      "diagnosis: bound by {}{}. Of the time, {:.0f}% went to compute, {:.0f}% to the codec, {:.0f}% to "
      "validation, {:.0f}% to saving, and {:.0f}% to waiting for data, {:.0f}% for the network and {:.0f}% "
      "for slower workers.\n"
      "{} could save at most {:.0f}% of the time ({:.2f}x)",
      bound() == "network" ? "the " : "", bound(), 100 * compute, 100 * codec, 100 * validation, 100 * saving,
      100 * data, 100 * network, 100 * slower_workers,
      sync_every > 1      ? "Longer rounds or more compression"
      : gc_type == "none" ? "Compression"
                          : "More compression",
      100 * network, 1 / (1 - network));
  if (bound() == "data") return text + ". Raise --data-nthreads, or store smaller images or on a faster disk";
  if (bound() == "saving")
    return text +
           ". Each epoch's save writes the workers' state to disk, and brings the model to a server, which "
           "--kv-store dist_allreduce spares";
  if (network < kWorthSaving) return text + ", so it is not worth trying here";
  return text + ". `trainctl explain` with these flags compares the codecs, and " +
         (sync_every > 1 ? "longer rounds" : "local steps");
}

}  // namespace trainctl

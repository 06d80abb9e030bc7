#include "lib/training/config/resolve_compression.h"

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/distributed/compress/codec.h"
#include "lib/training/config/choice.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

constexpr int kLongestDefaultWarmup = 4;

[[noreturn]] void refuse_alone(const Layout& l, const std::string& flag, const char* besides) {
  refuse("{} can have no effect with one {}{}. {}", flag, l.is_distributed() ? "worker" : "device", besides,
         l.is_distributed() ? "Raise -n"
                            : "Add --kv-store dist_sync, or more devices with --gpus or --cpu-replicas");
}

void resolve_stages(LocalSteps& local, const Schedule& schedule) {
  if (local.later_stages.empty()) return;
  if (schedule.kind != Schedule::Kind::step)
    refuse("--sync-every takes a list only for the stages of --lr-schedule step. Give one number");
  if (local.later_stages.size() != schedule.step_epochs.size()) {
    refuse("--sync-every has {}, and the rate's {} make {}. Give one number, or one for each stage",
           counted(std::ssize(local.lengths()), "number"), counted(std::ssize(schedule.step_epochs), "drop"),
           counted(std::ssize(schedule.step_epochs) + 1, "stage"));
  }
  std::vector<int> ends = schedule.step_epochs;
  std::ranges::sort(ends);
  for (size_t i = 0; i < ends.size(); ++i) local.later_stages[i].after_epoch = ends[i];
}

void check_delay(const RunConfig& c, bool knows_data) {
  const LocalSteps& local = c.compression.local;
  if (local.delay == 0) return;
  if (local.delay >= local.longest())
    refuse("--sync-delay {} must be less than --sync-every {}, since one exchange is under way at a time",
           local.delay, local.longest());
  if (c.optimizer.average_decay > 0)
    refuse("--ema follows the shared weights, which under --sync-delay no worker holds. Drop one of them");
  if (!knows_data) return;
  for (Round round = local.round_numbered(1); round.last < local.run_steps;
       round = local.round_numbered(round.number + 1)) {
    if (local.merge_step(round) > round.last) return;
  }
  refuse(
      "--sync-delay can have no effect, since every round ends with an epoch of {}, whose validation "
      "waits for it. Drop it, or change --sync-every",
      counted(local.steps_per_epoch, "step"));
}

void check_rounds_by_epoch(const RunConfig& c) {
  const LocalSteps& local = c.compression.local;
  if (!c.link.project_from.empty() && !local.repeat_each_epoch())
    refuse(
        "--project-from takes all epochs to be alike, and under this --sync-every their rounds differ. "
        "Train on this link");
  const int64_t epochs = ceil_div(local.period_of(local.longest()), local.steps_per_epoch);
  if (const std::optional<int> patience = c.optimizer.patience; patience && *patience < epochs)
    refuse("--patience {} could end the run within a round, which takes up to {}. Raise it", *patience,
           counted(epochs, "epoch"));
}

void resolve_local_steps(RunConfig& c, const Settings& given, bool knows_data) {
  LocalSteps& local = c.compression.local;
  const Layout& l = c.layout;
  local.steps_per_epoch = c.optimizer.schedule.steps_per_epoch;
  if (!local.are_taken()) return;
  local.run_steps = c.optimizer.schedule.epochs * local.steps_per_epoch;
  local.may_span_epochs = !c.former.epochs_end_rounds;
  if (l.is_asynchronous())
    refuse(
        "--sync-every joins all workers' weights, which --kv-store dist_async never does. Use dist_sync or "
        "dist_allreduce");
  if (l.servers == 0 && l.codec_workers() == 1)
    refuse_alone(l, fmt::format("--sync-every {}", local.longest()), " and no server");
  // Muon's steps have one length however well they agree, and outer momentum then overshoots.
  if (c.optimizer.rule.kind == OptimizerKind::muon && !has(given, "outer-momentum")) local.momentum = 0;
  // A recipe may choose the schedule, and only once the data is known.
  if (knows_data) resolve_stages(local, c.optimizer.schedule);
  check_delay(c, knows_data);
  if (!knows_data) return;
  check_rounds_by_epoch(c);
  if (local.round_numbered(1).last == local.run_steps && local.every > local.steps_per_epoch)
    c.notices.push_back(fmt::format(
        "the run's {} are one round of --sync-every {}, so the workers join their weights only at its end",
        counted(local.run_steps, "step"), local.every));
}

void check_automatic(const RunConfig& c, const Settings& given) {
  for (const auto& entry : given) {
    if (is_of_compression(entry.first) && entry.first != "gc-type" && is_typed(given, entry.first))
      refuse("--gc-type auto chooses --{} itself. Drop that flag, or name a codec", entry.first);
  }
  if (c.layout.is_asynchronous())
    refuse(
        "--gc-type auto chooses for synchronous workers, not for --kv-store dist_async. Use dist_allreduce");
  if (!c.link.project_from.empty())
    refuse("--gc-type auto chooses by the link, so no run on another link stands for it. Train on this link");
}

void resolve_threshold(CompressionConfig& c) {
  c.threshold = lower_case(trimmed(c.threshold));
  if (c.threshold == "auto") return;
  if (!parse_number<double>(c.threshold))
    refuse("--gc-threshold takes auto or a number, not \"{}\"", c.threshold);
  // 1bit cuts at the threshold, wherever it is; for 2bit it is also the size of what is sent.
  const Range range =
      c.codec.kind == CodecKind::two_bit ? Range{.high = 1e30, .low_open = true} : Range{-1e30, 1e30};
  c.codec.threshold = static_cast<float>(parse_real("--gc-threshold", c.threshold, range));
}

/// An asynchronous server decodes each push alone, and no counts travel back.
void resolve_asynchronous_codec(CompressionConfig& c, const Settings& given, const std::string& name) {
  if (!meaning_of("gc-threshold").only_with.holds_for(name)) {
    refuse(
        "--gc-type {} needs the sum of all workers' gradients, which --kv-store dist_async never forms. Use "
        "dist_sync or dist_allreduce",
        name);
  }
  if (has(given, "gc-pull") && c.pull != Pull::full)
    refuse("--kv-store dist_async pulls weights, so it has no --gc-pull {}. Drop the flag",
           given.at("gc-pull").front());
  c.pull = Pull::full;
  if (c.codec.kind != CodecKind::none && !c.codec.threshold) {
    refuse(
        "--kv-store dist_async shares no levels between workers, so it has no automatic threshold. Add "
        "--gc-threshold 0.5");
  }
}

void resolve_plugin(Plugin& plugin, const RunConfig& c, const Facts& facts) {
  if (plugin.path.empty()) refuse("--gc-type plugin needs a Python file. Add --gc-plugin FILE.py");
  // A resume may start from another working directory.
  plugin = {fs::absolute(plugin.path).lexically_normal(), facts.plugin, c.launch.timeout, plugin.options};
}

/// A residual sends a large gradient late, spread over many steps. SGD's steps add up to the same in the end,
/// but Adam and Muon rescale each step, so they follow the stale direction at full length.
double default_feedback(const RunConfig& c) {
  const CodecConfig& codec = c.compression.codec;
  const bool is_one_bit = codec.kind == CodecKind::one_bit;
  if (!(is_one_bit || codec.kind == CodecKind::two_bit) || codec.threshold || c.compression.local.are_taken())
    return 1;
  const OptimizerKind optimizer = c.optimizer.rule.kind;
  if (optimizer == OptimizerKind::muon) return is_one_bit ? 0.5 : 1;
  if (optimizer != OptimizerKind::adam && optimizer != OptimizerKind::adamw) return 1;
  return codec.pull == Pull::requantize ? 0.5 : 0;  // Only its residual breaks a requantized sum's ties.
}

void check_store(RunConfig& c, const std::string& name) {
  const Layout& l = c.layout;
  const CodecConfig& codec = c.compression.codec;
  if (l.servers == 0 && codec.workers == 1) refuse_alone(l, "--gc-type " + name, " and no server");
  const bool needs_host = type_of(codec).needs_host;
  if (l.store == StoreKind::nccl && needs_host) {
    refuse(
        "--kv-store nccl keeps payloads on the GPUs, and --gc-type {} makes them on the "
        "host. Use --kv-store local",
        name);
  }
  if (l.store == StoreKind::device && (needs_host || !l.uses_gpus()))
    c.notices.emplace_back(
        "codes are added on the host, so under compression --kv-store device works as local does");
}

}  // namespace

void resolve_compression(RunConfig& c, const Settings& given, const Facts& facts) {
  CodecConfig& codec = c.compression.codec;
  const Layout& l = c.layout;
  const std::string name = name_of(codec.kind);
  if (c.data.skew && l.codec_workers() == 1) refuse_alone(l, "--shard-skew", "");
  if (c.compression.is_automatic) check_automatic(c, given);
  if (!codec.plugin.options.empty() && codec.kind != CodecKind::plugin)
    refuse("--gc-option is for --gc-type plugin, not {}. Drop it, or change --gc-type", name);
  resolve_local_steps(c, given, facts.data.has_value());
  resolve_threshold(c.compression);
  if (codec.whole && codec.threshold)
    refuse("--gc-whole is for --gc-threshold auto, since MXNet's rule codes every tensor. Drop one of them");
  if (l.is_asynchronous()) return resolve_asynchronous_codec(c.compression, given, name);
  codec.pull = c.compression.pull;
  codec.workers = l.codec_workers();
  codec.seed = c.seed;
  codec.takes_rms = c.former.rms_level && codec.kind == CodecKind::one_bit;
  codec.has_fresh_levels = c.compression.local.are_taken();
  codec.schedule = c.optimizer.schedule;
  codec.rounds = c.compression.local;
  codec.divisor = codec.rounds.are_taken() ? codec.workers : l.global_batch;
  if (!has(given, "gc-warmup-epochs"))
    codec.warmup_epochs = std::min(kLongestDefaultWarmup, c.optimizer.schedule.epochs / 10);
  if (codec.kind == CodecKind::none) {
    if (codec.pull == Pull::requantize)
      refuse("--gc-pull requantize is for --gc-type 1bit or 2bit, not none. Drop it, or change --gc-type");
    return;
  }
  if (codec.kind == CodecKind::plugin) resolve_plugin(codec.plugin, c, facts);
  check_store(c, name);
  if (!has(given, "gc-feedback")) codec.feedback = default_feedback(c);
  if (codec.kind == CodecKind::one_bit && codec.pull == Pull::requantize && !codec.keeps_residuals() &&
      codec.workers % 2 == 0) {
    c.notices.push_back(fmt::format(
        "the signs of {} often tie, and with --gc-feedback 0 a requantized tie is always negative, which can "
        "stop the learning. --gc-feedback 0.5 breaks ties evenly",
        counted(codec.workers, "worker")));
  }
  // An entry is larger than a float, and the pull is the union of all workers' entries.
  if (codec.kind == CodecKind::sparse && codec.ratio * (1 + codec.workers) >= 1) {
    c.notices.push_back(
        fmt::format("with {}, --gc-ratio {:g} moves about as many bytes as no compression, or more",
                    counted(codec.workers, "worker"), codec.ratio));
  }
  if (!c.compression.local.are_taken()) split_momentum(codec, c.optimizer.rule);
}

}  // namespace trainctl

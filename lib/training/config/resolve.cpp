#include "lib/training/config/resolve.h"

#include <fmt/format.h>
#include <cmath>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/engine/optim/optimizer.h"
#include "lib/training/config/fine_tuning.h"
#include "lib/training/config/options.h"
#include "lib/training/config/recipe.h"
#include "lib/training/config/resolve_compression.h"
#include "lib/training/config/resolve_data.h"
#include "models/imported_name.h"

namespace trainctl {
namespace {

/// The network stays unnamed while it waits for the card of --init-weights.
void resolve_network(ModelConfig& model, const Settings& given, const Facts& facts) {
  ModelSpec& spec = model.spec;
  if (spec.network.empty() && model.layers) spec.network = "resnet";
  if (spec.network.empty() && facts.weights) spec.network = facts.weights->spec.network;
  if (spec.network.empty() && (model.init_weights.empty() || facts.data)) spec.network = "resnet20";
  if (spec.network.empty()) return;
  spec.network = canonical_network(spec.network, model.layers.value_or(0));
  if (is_imported(spec.network)) {
    spec.graph = facts.graph;
    model.network_fingerprint = facts.network_fingerprint;
    return;
  }
  if (facts.weights && !has(given, "growth-rate")) spec.growth_rate = facts.weights->spec.growth_rate;
  if (facts.weights && !has(given, "width")) spec.width = facts.weights->spec.width;
  spec.dropout = spec.dropout.value_or(family_of(spec.network).default_dropout);
}

void refuse_misplaced_flags(RunConfig& c, const Settings& given) {
  const std::vector<Option> options = options_of(c);
  for (const Option& option : options) {
    const Condition& needed = option.meaning.only_with;
    if (needed.key.empty() || !has(given, option.key())) continue;
    const auto leader =
        std::find_if(options.begin(), options.end(), [&](const Option& o) { return o.key() == needed.key; });
    if (const std::string value = to_text(leader->flag.get()); !value.empty() && !needed.holds_for(value)) {
      refuse("--{} is for {}, not {}. Drop it, or change --{}", option.key(), needed.text(), value,
             needed.key);
    }
  }
}

void check_link(const RunConfig& c) {
  if (!c.launch.sealing.is_on && !c.launch.sealing.key_file.empty())
    refuse("--seal 0 has no use for --key-file. Drop one of them");
  if (c.link.latency && !c.link.bytes_per_second)
    refuse("--latency describes a link together with --bandwidth. Add that");
  if (c.link.bytes_per_second && c.layout.workers + c.layout.servers == 1)
    refuse(
        "with -n 1, --kv-store dist_allreduce sends nothing for --bandwidth to slow. Raise -n, or drop it");
  if (!c.link.project_from.empty() && (c.output.resume || c.output.tensorboard))
    refuse("--project-from trains no epoch, so it has none for --resume or --tensorboard. Drop one of them");
}

void check_restarts(const RunConfig& c) {
  const std::optional<int>& fewest = c.launch.min_workers;
  if (!fewest) return;
  if (c.launch.hostfile.empty() || c.launch.max_restarts == 0)
    refuse("--min-workers leaves hosts out of a restart, so it needs -H and --max-restarts. Add them");
  if (c.data.skew)
    refuse("--shard-skew ties examples to workers, so none can be left out. Drop --min-workers");
}

void resolve_threads(RunConfig& c, const Settings& given, const DataSummary& data, int core_share) {
  if (!has(given, "threads")) c.devices.threads = core_share;
  // A GPU needs all the cores to decode for it; on the CPU, computing takes most of them.
  const bool only_copies = !data.streams && c.model.spec.image == kSmallImage && !c.data.mixing.is_on();
  if (!has(given, "data-nthreads"))
    c.devices.data_threads = only_copies ? 1 : c.layout.uses_gpus() ? core_share : ceil_div(core_share, 2);
}

/// Where the devices are too many for the usual batch, the rate follows the default one, after a warm-up.
/// Local steps still see only a worker's own batch, so their rate stays.
void follow_default_batch(RunConfig& c, const Settings& given) {
  constexpr double kLongestWarmup = 5, kWarmupShare = 0.2;
  OptimizerConfig& o = c.optimizer;
  const int batch = c.layout.global_batch;
  const bool is_only_rounded = batch < kUsualBatch + c.layout.devices() / 2 + 1;
  if (gives_batch(given) || is_only_rounded || c.compression.local.are_taken()) return;
  // A normalized step suits a rate that grows as the square root of the batch.
  const double base = type_of(o.rule.kind).normalizes ? std::sqrt(double{kUsualBatch} * batch) : kUsualBatch;
  if (!o.base_batch) o.base_batch = static_cast<int>(std::lround(base));
  if (!has(given, "warmup-epochs"))
    o.schedule.warmup_epochs =
        std::min(kLongestWarmup, std::round(10 * kWarmupShare * o.schedule.epochs) / 10);
}

void resolve_optimizer(RunConfig& c, const Settings& given) {
  OptimizerConfig& o = c.optimizer;
  // Without BatchNorm, SGD at a safe rate spends hundreds of steps on a plateau. A rate or a momentum that
  // is given was chosen for SGD, as in MXNet's scripts.
  const bool lacks_norms = !c.model.spec.network.empty() && !has_batch_norm(c.model.spec);
  if (lacks_norms && !has(given, "optimizer") && !has(given, "lr") && !has(given, "mom"))
    o.rule.kind = OptimizerKind::adam;
  follow_default_batch(c, given);
  if (!has(given, "lr") && !c.model.spec.network.empty())
    o.rate = lacks_norms ? type_of(o.rule.kind).rate_without_norms : type_of(o.rule.kind).rate;
  if (!has(given, "wd")) o.decay = type_of(o.rule.kind).decay;
  // Muon magnifies the weak directions of its momentum, where the noise of signs lies. A longer average
  // cancels more of that noise.
  constexpr double kMuonMomentumOverSigns = 0.75;
  const bool muon_gets_signs = o.rule.kind == OptimizerKind::muon &&
                               c.compression.codec.kind == CodecKind::one_bit &&
                               !c.compression.local.are_taken();
  if (!has(given, "mom"))
    o.momentum = muon_gets_signs ? kMuonMomentumOverSigns : type_of(o.rule.kind).momentum;
  if (o.rule.kind == OptimizerKind::muon && c.layout.is_asynchronous())
    refuse(
        "muon needs whole filters, and --kv-store dist_async cuts them up among its servers. Use dist_sync, "
        "or another --optimizer");
  if (o.clip_norm && c.layout.is_asynchronous())
    refuse(
        "--clip-norm needs the whole mean gradient, which --kv-store dist_async never forms. Use dist_sync, "
        "or --clip-gradient");
  if (o.patience && o.best_by == BestBy::last)
    refuse(
        "--patience waits for a better epoch, and under --best-by last every epoch is one. Drop one of them");
  const int batch = c.layout.global_batch;
  o.schedule.base_rate = o.rate * (o.base_batch ? static_cast<double>(batch) / *o.base_batch : 1);
  if (o.schedule.kind == Schedule::Kind::step && !has(given, "lr-step-epochs"))
    o.schedule.step_epochs = default_step_epochs(o.schedule.epochs);
  o.rule = {.kind = o.rule.kind,
            .momentum = static_cast<float>(o.momentum),
            .decay = static_cast<float>(o.decay),
            .clip = static_cast<float>(o.clip.value_or(0)),
            .clip_norm = static_cast<float>(o.clip_norm.value_or(0))};
  if (c.former.fixed_adam_beta && o.rule.kind == OptimizerKind::adam) o.rule.momentum = kFormerAdamBeta;
  o.tables.momentum = o.rule.momentum;
  o.tables.decay = o.rule.decay;
}

void check_sampling(const RunConfig& c) {
  if (c.optimizer.class_share == 1) return;
  if (c.layout.is_asynchronous())
    refuse(
        "--sample-classes needs all workers in one step, which --kv-store dist_async never has. Use "
        "dist_sync or dist_allreduce");
  if (c.compression.local.are_taken())
    refuse(
        "a round of --sync-every would change many more rows than --sample-classes sends. Drop one of them");
  if (c.optimizer.rule.kind == OptimizerKind::muon)
    refuse("--sample-classes has no row-sparse muon. Use --optimizer sgd, adam or adamw");
  if (c.optimizer.average_decay > 0)
    refuse(
        "--ema would read every row of the classifier in every step, which --sample-classes is there to "
        "avoid. Drop one of them");
}

void check_mixing(const DataConfig& data) {
  if (data.mixing.is_on() && data.skew)
    refuse(
        "{} would show each worker the examples of others, which --shard-skew keeps apart. Drop one of them",
        data.mixing.mixup > 0 ? "--mixup" : "--cutmix");
}

SeenImages seen_by(const ModelCard& card) {
  if (!card.data) return {};
  const bool has_no_marks = card.trained_on.empty() && card.data->held_out.empty();
  return {
      card.trained_on, card.data->held_out,
      has_no_marks && is_of_image_files(card.data->dataset) ? card.class_names : std::vector<std::string>()};
}

/// All that does not wait for the data's size.
RunConfig resolve_model_and_layout(const Settings& given, const Facts& facts) {
  RunConfig c = as_given(given);
  c.data.source.seed = c.data.augmentation.seed = c.seed;
  if (has(given, "num-classes")) c.data.source.classes = c.model.spec.classes;
  c.data.source.split_rules = c.former.first_splits    ? SplitRules::first
                              : c.former.second_splits ? SplitRules::second
                                                       : SplitRules::third;
  if (const auto& card = facts.weights; c.data.source.split_rules == SplitRules::third)
    c.data.source.seen = card ? seen_by(*card) : facts.seen;
  c.model.init_fingerprint = facts.weights_fingerprint;
  // MXNet's way to turn them off.
  if (c.output.top_k == 0) c.output.top_k.reset();
  if (c.output.save_period == 0) c.output.save_period.reset();
  resolve_fit(c, given);
  resolve_network(c.model, given, facts);
  resolve_images(c, given, facts);
  refuse_misplaced_flags(c, given);
  resolve_layout(c, given, facts.ranks);
  check_link(c);
  check_restarts(c);
  return c;
}

/// With a batch that any layout can split, while a recipe may still choose one.
RunConfig resolve_before_recipe(Settings given, const Facts& facts) {
  if (may_get_a_batch(given)) {
    given.erase("shares");
    const Layout typed = as_given(given).layout;
    given["device-batch-size"] = {
        std::to_string(int64_t{typed.passes} * (is_typed(given, "bn-group") ? typed.bn_group : 1))};
  }
  return resolve_model_and_layout(given, facts);
}

}  // namespace

RunConfig resolve(const Settings& typed, const Facts& facts) {
  Settings given = typed;
  RunConfig c = resolve_before_recipe(given, facts);
  if (facts.data) {
    DataDefaults defaults = add_recipe(given, c, facts);
    if (const auto notice = shrink_batch(given, resolve_model_and_layout(given, facts), *facts.data))
      defaults.notices.push_back(*notice);
    c = resolve_model_and_layout(given, facts);
    c.tuning.added = defaults.of_recipe;
    c.notices.insert(c.notices.end(), defaults.notices.begin(), defaults.notices.end());
    resolve_data(c, given, *facts.data);
    check_held_out_share(c);
    check_balance(c.layout);
    resolve_threads(c, given, *facts.data, facts.core_share);
  }
  resolve_optimizer(c, given);
  check_sampling(c);
  check_mixing(c.data);
  resolve_compression(c, given, facts);
  return c;
}

ModelCard model_card(const RunConfig& c, const DataSummary& data) {
  DataSpec source = c.data.source;
  // A checkpoint is passed on, and a path would tell of its maker's machine.
  for (std::string* path : source.paths()) path->clear();
  source.held_out = data.held_out;
  source.classes = static_cast<int>(data.class_names.size());
  ModelSpec spec = c.model.spec;
  spec.network = without_folder(spec.network);
  spec.graph = std::make_shared<Graph>(build_model(spec));
  return {.spec = spec,
          .normalization = c.data.normalization,
          .class_names = data.class_names,
          .data = source,
          .resizing = c.data.augmentation.resizing,
          .tones = source.tones,
          .tta = c.data.tta,
          .trained_on = data.trained_on};
}

PlanOptions plan_options(const RunConfig& c, const Target& target, std::optional<int> device) {
  const int batch = device ? c.layout.share(*device) / c.layout.passes : c.layout.pass_size();
  return {.batch = batch,
          .norm_groups = c.layout.groups_matter ? batch / c.layout.bn_group : 1,
          .pixels = c.data.normalization.as_statistics(),
          .label_smoothing = static_cast<float>(c.optimizer.label_smoothing),
          .top_k = c.output.top_k.value_or(1),
          .target = target,
          .passes = c.layout.passes,
          .bfloat16 = c.devices.bfloat16,
          .class_weights = c.optimizer.class_weights,
          .freezes_statistics = c.tuning.freezes_statistics};
}

}  // namespace trainctl

#include "lib/config/resolve.h"

#include <fmt/format.h>

#include "lib/compress/codec.h"
#include "lib/config/options.h"
#include "lib/config/recipe.h"
#include "lib/config/resolve_data.h"
#include "lib/core/error.h"
#include "lib/optim/optimizer.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

constexpr int kLongestDefaultWarmup = 4;

/// The network stays unnamed while it waits for the card of --init-weights.
void resolve_network(ModelConfig& model, const Settings& given, const Facts& facts) {
  ModelSpec& spec = model.spec;
  if (spec.network.empty() && model.layers) spec.network = "resnet";
  if (spec.network.empty() && facts.weights) spec.network = facts.weights->spec.network;
  if (spec.network.empty() && (model.init_weights.empty() || facts.data)) spec.network = "resnet20";
  if (spec.network.empty()) return;
  spec.network = canonical_network(spec.network, model.layers.value_or(0));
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
      refuse("--{0} is for --{1} {2}, not {3}. Drop it, or change --{1}", option.key(), needed.key,
             fmt::join(split(needed.values, " "), " or "), value);
    }
  }
}

void resolve_threads(RunConfig& c, const Settings& given, const DataSummary& data, int core_share) {
  if (!has(given, "threads")) c.devices.threads = core_share;
  // A GPU needs all the cores to decode for it; on the CPU, computing takes most of them.
  const bool only_copies = !data.streams && c.model.spec.image == kSmallImage;
  if (!has(given, "data-nthreads"))
    c.devices.data_threads = only_copies ? 1 : c.layout.uses_gpus() ? core_share : ceil_div(core_share, 2);
}

void resolve_optimizer(RunConfig& c, const Settings& given) {
  OptimizerConfig& o = c.optimizer;
  if (const std::string& network = c.model.spec.network; !has(given, "lr") && !network.empty())
    o.rate = family_of(network).has_batch_norm ? type_of(o.rule.kind).rate
                                               : type_of(o.rule.kind).rate_without_norms;
  if (!has(given, "wd")) o.decay = type_of(o.rule.kind).decay;
  if (!has(given, "mom")) o.momentum = type_of(o.rule.kind).momentum;
  if (o.rule.kind == OptimizerKind::muon && c.layout.is_asynchronous())
    refuse(
        "muon needs whole filters, and --kv-store dist_async cuts them up among its servers. Use dist_sync, "
        "or another --optimizer");
  if (o.patience && o.best_by == BestBy::last)
    refuse(
        "--patience waits for a better epoch, and under --best-by last every epoch is one. Drop one of them");
  const int batch = c.layout.global_batch;
  o.schedule.base_rate = o.rate * (o.base_batch ? static_cast<double>(batch) / *o.base_batch : 1);
  if (o.schedule.kind == Schedule::Kind::step && !has(given, "lr-step-epochs"))
    o.schedule.step_epochs = default_step_epochs(o.schedule.epochs);
  o.rule = {o.rule.kind, static_cast<float>(o.momentum), static_cast<float>(o.decay),
            static_cast<float>(o.clip.value_or(0)), 1.0F / static_cast<float>(batch)};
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

void resolve_codec(RunConfig& c, const Settings& given) {
  CodecConfig& codec = c.compression.codec;
  const Layout& l = c.layout;
  const std::string name = name_of(codec.kind);
  resolve_threshold(c.compression);
  if (l.is_asynchronous()) return resolve_asynchronous_codec(c.compression, given, name);
  codec.pull = c.compression.pull;
  codec.workers = l.codec_workers();
  codec.seed = c.seed;
  codec.steps_per_epoch = c.optimizer.schedule.steps_per_epoch;
  if (!has(given, "gc-warmup-epochs"))
    codec.warmup_epochs = std::min(kLongestDefaultWarmup, c.optimizer.schedule.epochs / 10);
  if (codec.kind == CodecKind::none) {
    if (codec.pull == Pull::requantize)
      refuse("--gc-pull requantize is for --gc-type 1bit or 2bit, not none. Drop it, or change --gc-type");
    return;
  }
  if (l.servers == 0 && codec.workers == 1) {
    refuse("--gc-type {} can have no effect with one {} and no server. {}", name,
           l.is_distributed() ? "worker" : "device",
           l.is_distributed() ? "Raise -n"
                              : "Add --kv-store dist_sync, or more devices with --gpus or --cpu-replicas");
  }
  if (l.store == StoreKind::device && !l.uses_gpus())
    c.notices.emplace_back(
        "codes are added on the host, so under compression --kv-store device works as local does");
  // An entry is twice the size of a float, and the pull is the union of all workers' entries.
  if (codec.kind == CodecKind::sparse && codec.ratio * (1 + codec.workers) >= 1) {
    c.notices.push_back(
        fmt::format("with {}, --gc-ratio {:g} moves about as many bytes as no compression, or more",
                    counted(codec.workers, "worker"), codec.ratio));
  }
  split_momentum(codec, c.optimizer.rule);
}

/// All that does not wait for the data's size.
RunConfig resolve_model_and_layout(const Settings& given, const Facts& facts) {
  RunConfig c = as_given(given);
  c.data.source.seed = c.data.augmentation.seed = c.seed;
  // MXNet's way to turn them off.
  if (c.output.top_k == 0) c.output.top_k.reset();
  if (c.output.save_period == 0) c.output.save_period.reset();
  resolve_network(c.model, given, facts);
  resolve_images(c, given, facts);
  refuse_misplaced_flags(c, given);
  resolve_layout(c, given, facts.ranks);
  return c;
}

/// With a batch that any layout can split, while a recipe may still choose one.
RunConfig resolve_before_recipe(Settings given, const Facts& facts) {
  if (may_get_a_batch(given)) {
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
    resolve_threads(c, given, *facts.data, facts.core_share);
  }
  resolve_optimizer(c, given);
  resolve_codec(c, given);
  return c;
}

ModelCard model_card(const RunConfig& c, const DataSummary& data) {
  DataSpec source = c.data.source;
  for (std::string* path : {&source.data_dir, &source.data_train, &source.data_val, &source.val_dir,
                            &source.labels, &source.val_labels}) {
    if (!path->empty()) *path = fs::absolute(*path).lexically_normal();
  }
  source.held_out = data.held_out;
  return {c.model.spec,
          c.data.normalization,
          data.class_names,
          source,
          0,
          c.data.augmentation.resizing,
          source.tones,
          c.data.tta};
}

PlanOptions plan_options(const RunConfig& c, const Target& target) {
  return {.batch = c.layout.pass_size(),
          .norm_groups = c.tuning.freezes_statistics ? 1 : c.layout.pass_size() / c.layout.bn_group,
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

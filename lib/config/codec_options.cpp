#include "lib/config/codec_options.h"

#include "lib/compress/codec.h"
#include "lib/config/layout.h"
#include "lib/core/error.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

constexpr int kDefaultRank = 4;
constexpr double kDefaultRatio = 0.01;
constexpr int kLongestDefaultWarmup = 4;

std::optional<float> numeric_threshold(const TrainOptions& o) {
  if (o.gc_threshold == "auto") return std::nullopt;
  if (!parse_number<double>(o.gc_threshold))
    refuse("--gc-threshold takes auto or a number, not \"{}\"", o.gc_threshold);
  // 1bit cuts at the threshold, wherever it is; for 2bit it is also the size of what is sent.
  const Range range = o.gc_type == "2bit" ? Range{.high = 1e30, .low_open = true} : Range{-1e30, 1e30};
  return static_cast<float>(parse_real("--gc-threshold", o.gc_threshold, range));
}

bool has_own_flags(const TrainOptions& o) { return !has_word("none 1bit 2bit", o.gc_type); }

void refuse_flags_of_other_codecs(const TrainOptions& o) {
  const auto check = [&](const char* flag, bool misplaced, const char* owner) {
    if (misplaced)
      refuse("{} is for --gc-type {}, not {}. Drop it, or change --gc-type", flag, owner, o.gc_type);
  };
  check("--gc-rank", o.gc_rank && o.gc_type != "powersgd", "powersgd");
  check("--gc-ratio", o.gc_ratio && o.gc_type != "topk", "topk");
  check("--gc-warmup-epochs", o.gc_warmup_epochs && o.gc_type != "topk", "topk");
  // MXNet's scripts pass a threshold along with `none`, so that is let through.
  check("--gc-threshold", o.was_given("--gc-threshold") && has_own_flags(o), "1bit or 2bit");
  check("--gc-pull", !o.gc_pull.empty() && has_own_flags(o), "1bit or 2bit");
  check("--gc-pull requantize", o.gc_pull == "requantize" && o.gc_type == "none", "1bit or 2bit");
}

void resolve_sign_flags(TrainOptions& o) {
  o.gc_threshold = lower_case(trimmed(o.gc_threshold));
  numeric_threshold(o);
  if (!o.is_asynchronous()) {
    if (o.gc_pull.empty()) o.gc_pull = "compact";
    return;
  }
  if (!o.gc_pull.empty() && o.gc_pull != "full")
    refuse("--kv-store dist_async pulls weights, so it has no --gc-pull {}. Drop the flag", o.gc_pull);
  o.gc_pull = "full";
  if (o.gc_type != "none" && !numeric_threshold(o)) {
    refuse(
        "--kv-store dist_async shares no levels between workers, so it has no automatic threshold. Add "
        "--gc-threshold 0.5");
  }
}

}  // namespace

void resolve_codec_flags(TrainOptions& o) {
  refuse_flags_of_other_codecs(o);
  if (!has_own_flags(o)) return resolve_sign_flags(o);
  if (o.is_asynchronous()) {
    refuse(
        "--gc-type {} needs the sum of all workers' gradients, which --kv-store dist_async never forms. Use "
        "dist_sync or dist_allreduce",
        o.gc_type);
  }
  o.gc_threshold.clear();
  if (o.gc_type == "powersgd") o.gc_rank = o.gc_rank.value_or(kDefaultRank);
  if (o.gc_type != "topk") return;
  o.gc_ratio = o.gc_ratio.value_or(kDefaultRatio);
  o.gc_warmup_epochs = o.gc_warmup_epochs.value_or(std::min(kLongestDefaultWarmup, o.num_epochs / 10));
}

CodecConfig codec_config(const TrainOptions& o) {
  CodecConfig config{codec_named(o.gc_type), has_own_flags(o) ? std::nullopt : numeric_threshold(o)};
  // An asynchronous server decodes each push alone, and no counts travel back.
  if (o.is_asynchronous()) return config;
  config.pull = o.gc_pull == "full"         ? Pull::full
                : o.gc_pull == "requantize" ? Pull::requantize
                                            : Pull::compact;
  config.workers = codec_workers(o);
  config.rank = o.gc_rank.value_or(1);
  config.seed = o.seed;
  config.ratio = o.gc_ratio.value_or(1);
  config.warmup_epochs = o.gc_warmup_epochs.value_or(0);
  if (o.num_examples) config.steps_per_epoch = steps_per_epoch(o);
  return config;
}

}  // namespace trainctl

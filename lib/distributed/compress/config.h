#pragma once

#include <map>
#include <optional>
#include <string>

#include "lib/distributed/compress/payload.h"
#include "lib/engine/optim/local_steps.h"
#include "lib/engine/optim/schedule.h"

namespace trainctl {

/// In the order of the table in codec.cpp.
enum class CodecKind { none, two_bit, one_bit, low_rank, sparse, float16, bfloat16, int8, plugin };

/// How the sum of 1bit or 2bit codes comes back.
enum class Pull { compact, full, requantize };

/// A user's codec.
struct Plugin {
  std::string path, source;
  double timeout = 300;  ///< Of one call, in seconds.
  std::map<std::string, std::string> options;
};

struct CodecConfig {
  CodecKind kind = CodecKind::none;
  std::optional<float> threshold;  ///< Nothing means `auto`.
  Pull pull = Pull::compact;
  int workers = 1;
  float momentum_first = 0;  ///< SGD's momentum, where it comes before the codec.

  int rank = 1;
  uint64_t seed = 0;

  double ratio = 1;
  int warmup_epochs = 0;

  /// Under automatic levels, tensors of up to this many elements travel as floats. Nothing means the default.
  std::optional<int> whole;
  double feedback = 1;  ///< What is left of a residual when the next values are added.
  /// Automatic levels come from the same step, in a round of their own, and not from the step before.
  bool has_fresh_levels = false;
  bool takes_rms = false;  ///< As in Quantizer.
  int worker = 0;          ///< This one's index.
  Plugin plugin;

  /// The run, for a codec that changes in its course. A codec's steps are the run's rounds.
  Schedule schedule;
  LocalSteps rounds;
  int divisor = 1;  ///< Of the sum: the global batch, or under local steps the number of workers.

  int64_t run_step_of(int step) const { return rounds.round_numbered(step).last; }
  int64_t epoch_of(int step) const { return (run_step_of(step) - 1) / rounds.steps_per_epoch + 1; }
  bool keeps_residuals() const { return feedback > 0; }
  WireFormat format() const { return {kind == CodecKind::two_bit ? 2 : 1, workers, pull == Pull::full}; }
};

/// The bytes of one round trip of a bucket, without headers. Floats go both ways.
struct RoundSize {
  size_t pushed_codes = 0;
  size_t pulled_codes = 0;
  size_t floats = 0;
  bool is_optional = false;  ///< Only a first step has it.
};

}  // namespace trainctl

#include "lib/training/train/final_scores.h"

#include <numeric>

#include "data/sharding.h"
#include "data/skipped.h"
#include "lib/training/replica/views.h"
#include "lib/training/train/inference_pass.h"

namespace trainctl {
namespace {

/// A temperature that is fitted to a test set would let that set choose.
bool calibrates(const JobSite& s) {
  return !s.config.model.init_weights.empty() && !s.roster.data.validates_on_test;
}

/// A fitted classifier's logits are small by design, and label smoothing keeps trained logits small.
double usual_temperature(const RunConfig& c) {
  return c.tuning.only_fits() ? 0.35 : c.optimizer.label_smoothing > 0 ? 0.6 : 1;
}

/// Of a sample of the validation images, which is smaller where the classes are very many.
void add_validation_logits(LabelledRows& all, const Graph& graph, const ModelState& model, const JobSite& s) {
  constexpr int64_t kMostImages = 2000, kMostLogits = 2'000'000;
  const int64_t images = s.roster.data.val_examples;
  std::vector<int64_t> sample = epoch_order(images, true, s.config.seed, 0);
  sample.resize(std::min({images, kMostImages, ceil_div<int64_t>(kMostLogits, graph.classes())}));
  LabelledRows mine;
  infer_each({graph, model, s.data.val.get(), sample, s.config.data.tta}, s,
             [&](int64_t example, std::span<const float> logits) {
               mine.add(s.data.val->label(example), logits);
               return true;
             });
  const LabelledRows joined{s.group.gather_joined(mine.labels), s.group.gather_joined(mine.values)};
  for (size_t i = 0; i < joined.labels.size(); ++i) all.add(joined.labels[i], joined.row(i));
}

Metrics test_score(const Graph& graph, const ModelState& model, const JobSite& s) {
  std::vector<int64_t> all(s.roster.data.test_examples);
  std::iota(all.begin(), all.end(), 0);
  Metrics mine, total;
  Tallies unused;
  infer_each({graph, model, s.data.test.get(), all, s.config.data.tta}, s,
             [&](int64_t example, std::span<const float> logits) {
               score(logits, s.data.test->label(example), 1, mine, unused);
               return true;
             });
  for (const Metrics& theirs : s.group.gather_joined(std::vector{mine})) total += theirs;
  if (s.group.is_root()) check_share_read(std::llround(total.examples), std::ssize(all), "test images");
  return total;
}

}  // namespace

bool has_final_scores(const JobSite& s) { return calibrates(s) || s.roster.data.test_examples > 0; }

FinalScores final_scores(ModelState model, LabelledRows unseen, const JobSite& s) {
  share_model(model, s.group);
  FinalScores scores;
  if (calibrates(s) && !s.roster.data.holds_nothing_out) add_validation_logits(unseen, s.graph, model, s);
  if (calibrates(s) && !unseen.labels.empty())
    scores.temperature = fit_temperature(unseen, usual_temperature(s.config));
  if (s.roster.data.test_examples > 0) scores.test = test_score(s.graph, model, s);
  return scores;
}

}  // namespace trainctl

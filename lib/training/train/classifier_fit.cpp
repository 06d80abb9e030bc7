#include "lib/training/train/classifier_fit.h"

#include <map>
#include <numeric>

#include "data/sharding.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/units.h"
#include "lib/training/replica/views.h"
#include "lib/training/train/discriminant.h"
#include "lib/training/train/inference_pass.h"

namespace trainctl {
namespace {

constexpr int kFolds = 5;

/// Where steps follow, more than a hundred images move a class's mean too little to be worth their time.
int64_t most_images_a_class(const JobSite& s) {
  if (s.roster.data.holds_nothing_out) return s.roster.data.train_examples;
  const int64_t most = std::max<int64_t>(1, 50'000 / std::ssize(s.roster.data.class_names));
  return s.config.tuning.only_fits() ? most : std::min<int64_t>(most, 100);
}

std::vector<int64_t> fitting_sample(const JobSite& s) {
  if (!s.group.is_worker()) return {};
  std::vector<int64_t> taken(s.data.class_names.size());
  std::vector<int64_t> sample = epoch_order(s.data.train->size(), true, s.config.seed, 0);
  std::erase_if(sample, [&](int64_t example) {
    return ++taken[s.data.train->label(example)] > most_images_a_class(s);
  });
  return sample;
}

/// The graph as far as the classifier's input, averaged over its pixels. It has the same buffers.
Graph body_of(Graph graph) {
  const Value features = graph.classifier().inputs.front();
  graph.nodes.resize(features + 1);
  const Shape shape = graph.nodes.back().shape;
  graph.nodes.push_back({.kind = NodeKind::pool,
                         .inputs = {features},
                         .shape = vector_shape(shape.c),
                         .window = {shape.h, shape.w},
                         .pool = PoolKind::mean});
  return graph;
}

/// Each class's images are dealt to the folds in the data's order, which no layout changes. Copies of an
/// image have the same features and share a fold, since each would give the other's answer away.
std::vector<int> folds_of(const LabelledRows& features, const std::vector<int64_t>& examples, int classes) {
  std::vector<size_t> order(examples.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t row) { return examples[row]; });
  std::vector<int> dealt(classes), folds(order.size());
  std::map<uint64_t, int> fold_of_image;
  for (const size_t row : order) {
    const int label = features.labels[row];
    const auto [image, is_new] = fold_of_image.try_emplace(
        fingerprint(std::as_bytes(features.row(row)), label), (label + dealt[label]) % kFolds);
    dealt[label] += is_new ? 1 : 0;
    folds[row] = image->second;
  }
  return folds;
}

LabelledRows cross_validate(const LabelledRows& features, const std::vector<int64_t>& examples, int classes,
                            bool has_bias) {
  const std::vector<int> folds = folds_of(features, examples, classes);
  if (std::ranges::count(folds, folds.front()) == std::ssize(folds))
    refuse("the images are too few to score a classifier. Give each class at least two");
  std::vector<LinearClassifier> without_fold;
  for (int fold = 0; fold < kFolds; ++fold) {
    LabelledRows rest;
    for (size_t i = 0; i < folds.size(); ++i) {
      if (folds[i] != fold) rest.add(features.labels[i], features.row(i));
    }
    without_fold.push_back(fit_discriminant(rest, classes, has_bias));
  }
  LabelledRows logits;
  for (size_t i = 0; i < folds.size(); ++i)
    logits.add(features.labels[i], without_fold[folds[i]].logits_of(features.row(i)));
  return logits;
}

FitScores scores_of(const LinearClassifier& fitted, const LabelledRows& features,
                    const std::vector<int64_t>& examples, const JobSite& s) {
  constexpr size_t kMostCrossValidated = 2000;  // A larger set has enough validation images of its own.
  FitScores scores;
  Tallies unused;
  for (size_t i = 0; i < features.labels.size(); ++i)
    score(fitted.logits_of(features.row(i)), features.labels[i], s.config.output.top_k.value_or(1),
          scores.train, unused);
  if (features.labels.size() <= kMostCrossValidated || s.roster.data.holds_nothing_out)
    scores.cross_validation = {examples,
                               cross_validate(features, examples, s.graph.classes(), !fitted.bias.empty())};
  return scores;
}

void install(LinearClassifier fitted, const Graph& graph, ModelState& model) {
  const Node& head = graph.classifier();
  const Node& last = graph.nodes.back();
  for (float& weight : fitted.weights) weight /= last.factor;
  insert_tensor(graph.parameters[head.weight], fitted.weights, model.weights);
  if (head.bias == kNone) return;
  // Softmax ignores a shift, and a ReLU behind the classifier then cuts off little.
  constexpr float kAboveZero = 10;
  for (float& bias : fitted.bias) bias += &head == &last ? 0 : kAboveZero;
  insert_tensor(graph.parameters[head.bias], fitted.bias, model.weights);
}

}  // namespace

std::optional<FitScores> fit_classifier(ModelState& model, const JobSite& s,
                                        const std::function<bool()>& should_stop) {
  if (!s.graph.has_classifier())
    refuse(
        "--fit-classifier needs a network that ends in one linear layer, and {} does not. Use "
        "--fit-classifier 0",
        s.config.model.spec.network);
  if (s.group.is_root()) {
    const std::vector<int64_t>& counts = s.roster.data.class_counts;
    int64_t images = 0;
    for (const int64_t count : counts) images += std::min(count, most_images_a_class(s));
    tell(fmt::format("fitting the classifier to {}\n", counted(images, "image")));
  }
  share_model(model, s.group);
  LabelledRows mine;
  std::vector<int64_t> my_examples;
  infer_each({body_of(s.graph), model, s.data.train.get(), fitting_sample(s)}, s,
             [&](int64_t example, std::span<const float> features) {
               mine.add(s.data.train->label(my_examples.emplace_back(example)), features);
               return !should_stop();
             });
  if (std::ranges::count(s.group.all_gather(std::vector<int>{should_stop() ? 1 : 0}), 1) > 0)
    return std::nullopt;
  const LabelledRows all{s.group.gather_joined(mine.labels), s.group.gather_joined(mine.values)};
  const std::vector<int64_t> examples = s.group.gather_joined(my_examples);
  if (!s.group.is_root()) return FitScores{};
  if (all.labels.empty()) refuse("no training image can be read. See `trainctl data check`");
  if (!std::isfinite(std::accumulate(all.values.begin(), all.values.end(), 0.0)))
    refuse(
        "the starting weights give features that are not finite. Check --init-weights, --rgb-mean and "
        "--rgb-std");

  const LinearClassifier fitted =
      fit_discriminant(all, s.graph.classes(), s.graph.classifier().bias != kNone);
  install(fitted, s.graph, model);
  return s.config.tuning.only_fits() ? scores_of(fitted, all, examples, s) : FitScores{};
}

}  // namespace trainctl

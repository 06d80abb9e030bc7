#include "lib/training/train/discriminant.h"

#include <Eigen/Cholesky>

namespace trainctl {

std::vector<float> LinearClassifier::logits_of(std::span<const float> features) const {
  const Eigen::Map<const Eigen::VectorXf> row(features.data(), std::ssize(features));
  std::vector<float> logits = bias;
  logits.resize(weights.size() / features.size());
  for (size_t c = 0; c < logits.size(); ++c)
    logits[c] += row.dot(Eigen::Map<const Eigen::VectorXf>(&weights[c * features.size()], row.size()));
  return logits;
}

LinearClassifier fit_discriminant(const LabelledRows& examples, int classes, bool has_bias) {
  constexpr float kShrinkage = 0.9F;
  constexpr float kDeviation = 2;
  constexpr float kBiasWithoutExamples = -10;
  using Matrix = Eigen::MatrixXf;  // A column for each example or class.
  const auto count = std::ssize(examples.labels);
  const auto width = std::ssize(examples.values) / count;
  const Eigen::Map<const Matrix> features(examples.values.data(), width, count);

  const Eigen::VectorXf centre = features.rowwise().mean();
  Matrix spread = features.colwise() - centre;
  Matrix means = Matrix::Zero(width, classes);
  std::vector<float> sizes(classes);
  for (const int label : examples.labels) ++sizes[label];
  for (int64_t i = 0; i < count; ++i)
    means.col(examples.labels[i]) += spread.col(i) / sizes[examples.labels[i]];
  for (int64_t i = 0; i < count; ++i) spread.col(i) -= means.col(examples.labels[i]);

  // The covariance's scale is lost in the logits', so it is taken with a mean variance of 1.
  Matrix covariance = kShrinkage * Matrix::Identity(width, width);
  if (const float squares = spread.squaredNorm(); squares > 0)
    covariance.selfadjointView<Eigen::Lower>().rankUpdate(
        spread, (1 - kShrinkage) * static_cast<float>(width) / squares);
  const Matrix weights = covariance.llt().solve(means);
  Eigen::VectorXf bias(classes);
  for (int c = 0; c < classes; ++c) bias[c] = -weights.col(c).dot(centre + means.col(c) / 2);

  constexpr int64_t kMostToMeasure = 500;
  const int64_t measured = std::min(count, kMostToMeasure);
  double variance = 0;
  for (int64_t i = 0; i < measured; ++i) {
    const Eigen::ArrayXf logits = weights.transpose().lazyProduct(features.col(i)) + bias;
    variance += (logits - logits.mean()).square().mean() / static_cast<double>(measured);
  }
  const float scale = variance > 0 ? kDeviation / static_cast<float>(std::sqrt(variance)) : 0;
  LinearClassifier fitted{{weights.data(), weights.data() + weights.size()}, {}};
  for (float& weight : fitted.weights) weight *= scale;
  for (int c = 0; c < classes; ++c)
    fitted.bias.push_back(sizes[c] > 0 ? scale * bias[c] : kBiasWithoutExamples);
  if (const float length = centre.squaredNorm(); !has_bias && length > 0) {
    for (int c = 0; c < classes; ++c)
      Eigen::Map<Eigen::VectorXf>(&fitted.weights[c * width], width) += fitted.bias[c] / length * centre;
  }
  if (!has_bias) fitted.bias.clear();
  return fitted;
}

}  // namespace trainctl

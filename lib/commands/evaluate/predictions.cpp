#include "lib/commands/evaluate/predictions.h"

#include "lib/base/text/csv.h"
#include "lib/base/text/json.h"
#include "lib/base/text/text.h"
#include "lib/base/text/width.h"
#include "lib/commands/evaluate/classifier.h"
#include "lib/training/record/scores.h"

namespace trainctl {
namespace {

struct Guess {
  std::string name;
  int index;
  double probability;
};

void print_line(const std::string& image, const std::vector<Guess>& guesses, bool is_sure) {
  std::string line = image + (is_sure ? ":" : ": unsure");
  for (const Guess& guess : guesses) line += fmt::format("  {} {:.1f}%", guess.name, 100 * guess.probability);
  fmt::print("{}\n", printable(line));
}

void print_header(size_t guesses) {
  std::string header = "image,class,probability";
  for (size_t rank = 2; rank <= guesses; ++rank) header += fmt::format(",class_{0},probability_{0}", rank);
  fmt::print("{}\n", header);
}

void print_row(const std::string& image, std::vector<Guess> guesses, bool is_sure) {
  if (!is_sure) guesses.front().name.clear();
  std::string row = csv_text(image);
  for (const Guess& guess : guesses)
    row += fmt::format(",{},{:.6f}", csv_text(guess.name), guess.probability);
  fmt::print("{}\n", row);
}

std::string json_item(const std::string& image, const std::vector<Guess>& guesses, bool is_sure,
                      std::span<const float> logits) {
  Json top = Json::array();
  for (const Guess& guess : guesses)
    top.push_back({{"class", guess.name}, {"index", guess.index}, {"probability", guess.probability}});
  Json item{{"image", image}};
  item.update(top.front());
  if (!is_sure) item.update({{"class", ""}, {"index", nullptr}});
  item["top"] = top;
  item["logits"] = std::vector(logits.begin(), logits.end());
  return json_text(item);
}

}  // namespace

void PredictionPrinter::add(const std::string& image, std::span<const float> logits) {
  const std::vector<double> shares = probabilities(logits, model_.card.temperature);
  std::vector<Guess> guesses;
  for (const int c : likeliest_classes(logits, top_k_))
    guesses.push_back({model_.class_names[c], c, shares[c]});
  const bool is_sure = guesses.front().probability >= min_probability_;
  const bool is_first = count_++ == 0;
  switch (format_) {
    case PredictionFormat::text: return print_line(as_utf8(image), guesses, is_sure);
    case PredictionFormat::csv:
      if (is_first) print_header(guesses.size());
      return print_row(as_utf8(image), guesses, is_sure);
    case PredictionFormat::json:
      json_items_ += (is_first ? "" : ",") + json_item(as_utf8(image), guesses, is_sure, logits);
  }
}

void PredictionPrinter::finish() const {
  if (format_ == PredictionFormat::json) fmt::print("[{}]\n", json_items_);
}

}  // namespace trainctl

#include "lib/commands/evaluate/page.h"

#include <algorithm>
#include <boost/beast/core/detail/base64.hpp>

#include "lib/base/text/units.h"
#include "lib/base/text/width.h"
#include "lib/commands/evaluate/summary.h"
#include "lib/commands/report/chart.h"
#include "lib/commands/report/markup.h"
#include "lib/commands/report/page.h"

namespace trainctl {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kWidestMatrix = 40;
constexpr size_t kListedPairs = 40;
constexpr int kPictureSide = 160;

constexpr const char* kStyle = R"(
.figures{margin:.2rem 0}
.figures:first-letter{text-transform:uppercase}
tbody th,.pairs td:nth-child(2){max-width:min(16rem,40vw);overflow:hidden;text-overflow:ellipsis}
.pairs tr>:nth-child(2){text-align:left}
.matrix td{text-align:center;padding:.3rem;min-width:1.8rem;border:1px solid #fff}
.matrix thead th{text-align:center;padding:.3rem}
.matrix thead span{display:inline-block;writing-mode:vertical-rl;max-height:9rem;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
.mistakes{display:grid;grid-template-columns:repeat(auto-fill,minmax(9.5rem,1fr));gap:1.2rem 1rem}
.answered{display:flex;flex-wrap:wrap;gap:1rem 2rem;align-items:center}
.answered svg{max-width:100%;height:auto}
figure{margin:0;font-size:.85rem;line-height:1.3;break-inside:avoid}
figure img{display:block;width:100%;height:auto;margin-bottom:.3rem;outline:1px solid #ddd}
figure small{display:block;color:#555}
)";

std::string table_html(const Table& table, const char* kind) {
  std::string html = fmt::format(R"(<div class="wide" tabindex="0"><table class="{}"><thead><tr>)", kind);
  for (const std::string& heading : table.rows.front())
    html += fmt::format(R"(<th scope="col">{}</th>)", heading);
  html += "</tr></thead><tbody>\n";
  for (const std::vector<std::string>& row : std::span(table.rows).subspan(1)) {
    html += fmt::format(R"(<tr><th scope="row" title="{0}">{0}</th>)", markup_text(row.front()));
    for (const std::string& cell : std::span(row).subspan(1))
      html += fmt::format("<td>{}</td>", markup_text(cell));
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string matrix_html(const Evaluation& result, const Names& names, const std::vector<int>& classes) {
  std::string html =
      R"(<h2>Confusion matrix</h2><p class="quiet">A row for each true class, and a column for each answer. The shade is the share of the row.</p>
<div class="wide" tabindex="0"><table class="matrix"><thead><tr><th></th>)";
  for (const int c : classes)
    html += fmt::format(R"(<th scope="col" title="{0}"><span>{0}</span></th>)", markup_text(names[c]));
  html += "</tr></thead><tbody>\n";
  for (const int label : classes) {
    if (result.tallies[label].examples == 0) continue;
    html += fmt::format(R"(<tr><th scope="row" title="{0}">{0}</th>)", markup_text(names[label]));
    for (const int predicted : classes) {
      const int64_t count = result.count(label, predicted);
      const double share = static_cast<double>(count) / result.tallies[label].examples;
      html += fmt::format(R"x(<td style="background:rgba({},{:.2f})">{}</td>)x",
                          label == predicted ? "86,180,233" : "230,159,0", std::sqrt(share), count);
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string pairs_html(const Evaluation& result, const Names& names) {
  std::vector<std::pair<int64_t, std::pair<int, int>>> pairs;
  for (const auto& [classes, count] : result.confusion) {
    if (classes.first != classes.second) pairs.emplace_back(-count, classes);
  }
  std::sort(pairs.begin(), pairs.end());
  pairs.resize(std::min(pairs.size(), kListedPairs));
  Table table{{{"class", "taken for", "images"}}};
  for (const auto& [negated, classes] : pairs)
    table.rows.push_back({names[classes.first], names[classes.second], with_commas(-negated)});
  return R"(<h2>Commonest confusions</h2><p class="quiet">There are too many classes for a matrix.</p>)" +
         table_html(table, "pairs");
}

std::string answered_html(const Evaluation& result) {
  constexpr size_t kMostPoints = 100;
  std::vector<Guessed> guesses = result.guesses;
  std::ranges::sort(guesses, std::greater(), &Guessed::probability);
  std::vector<Answered> curve;
  const size_t points = std::min(kMostPoints, guesses.size());
  for (size_t point = 1; point <= points; ++point)
    curve.push_back(answered_from(guesses[point * guesses.size() / points - 1].probability, guesses));
  const double least = std::ranges::min(curve, {}, &Answered::accuracy).accuracy;
  Chart chart("Accuracy against the share answered");
  chart.add_axes({"images answered, %", 0, 100}, {"accuracy, %", std::min(100 * least, 99.0), 100});
  std::string line;
  for (const Answered& point : curve)
    line += fmt::format("{:.1f},{:.1f} ", chart.x(100 * point.share), chart.y(100 * point.accuracy));
  chart.add(fmt::format(R"(<polyline points="{}" fill="none" {}/>)", line, Style(0).stroke()));
  return R"(<h2>When it is unsure</h2><p class="quiet">With <code>predict --min-probability</code>, the model answers fewer images, and more of its answers are right.</p><div class="answered">)" +
         chart.svg() + table_html(answered_table(result), "scores") + "</div>\n";
}

/// A file with its folder's name. The page is passed on, and more would tell of its maker's machine.
std::string short_name(const fs::path& path) {
  const fs::path whole = path.has_filename() ? path : path.parent_path();
  return whole.parent_path().filename() / whole.filename();
}

std::string base64_of(ByteSpan bytes) {
  namespace base64 = boost::beast::detail::base64;
  std::string text(base64::encoded_size(bytes.size()), ' ');
  base64::encode(text.data(), bytes.data(), bytes.size());
  return text;
}

/// The model's own view of an image, at another size.
Framing picture_framing(const ModelCard& card) {
  const Shape& image = card.spec.image;
  const auto scaled = [&](int side) { return std::max(1, side * kPictureSide / std::max(image.h, image.w)); };
  Framing framing{{1, scaled(image.h), scaled(image.w), kImageChannels}, std::nullopt, card.resizing};
  framing.resizing.crop_fraction = card.resizing.fraction_for(image);
  return framing;
}

std::string mistakes_html(const Evaluation& result, const TrainedModel& model, const Dataset& dataset) {
  if (result.mistakes.empty()) return "<h2>Most confident mistakes</h2><p>There is no mistake.</p>\n";
  std::string html = fmt::format(
      R"(<h2>Most confident mistakes</h2><p class="quiet">{} of {}, cropped as the model sees them. Wrong labels tend to come first.</p><div class="mistakes">)",
      result.mistakes.size(), with_commas(std::llround(result.totals.examples - result.totals.correct)));
  const Framing framing = picture_framing(model.card);
  Image picture{framing.shape.h, framing.shape.w, std::vector<uint8_t>(framing.shape.elements())};
  for (const Mistake& mistake : result.mistakes) {
    if (!dataset.read(mistake.index, framing, picture.pixels)) continue;
    html += fmt::format(
        R"(<figure><img alt="{0}" src="data:image/jpeg;base64,{1}"><figcaption><b>{2}</b> taken for <b>{3}</b>, {4:.1f}%<small>{0}</small></figcaption></figure>)"
        "\n",
        markup_text(as_utf8(short_name(dataset.name(mistake.index)))), base64_of(encode_jpeg(picture.view())),
        markup_text(model.class_names[mistake.label]), markup_text(model.class_names[mistake.predicted]),
        100 * mistake.probability);
  }
  return html + "</div>\n";
}

}  // namespace

std::string evaluation_page(const Evaluation& result, const TrainedModel& model, const Dataset& dataset,
                            const std::string& checkpoint, std::optional<int> top_k) {
  const ModelSpec& spec = model.card.spec;
  const Names& names = model.class_names;
  std::string html = page_start("Evaluation",
                                fmt::format("{}: {} at {}x{} pixels.", short_name(checkpoint), spec.network,
                                            spec.image.w, spec.image.h),
                                kStyle);
  for (const std::string& line : headlines(result, top_k))
    html += fmt::format("<p class=\"figures\">{}</p>\n", line);
  std::vector<int> occurring;
  for (int c = 0; c < spec.classes; ++c) {
    if (result.tallies[c].examples + result.tallies[c].predicted > 0) occurring.push_back(c);
  }
  html +=
      occurring.size() <= kWidestMatrix ? matrix_html(result, names, occurring) : pairs_html(result, names);
  html += answered_html(result) + mistakes_html(result, model, dataset);
  return html + "<h2>By class</h2>" + table_html(class_scores(result, names), "scores") + kPageEnd;
}

}  // namespace trainctl

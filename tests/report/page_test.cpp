#include <gmock/gmock.h>

#include "tests/report/results.h"
#include "tests/support/browser.h"

namespace trainctl::testing {
namespace {

// Loads the report at two widths and each SVG file alone, and says what the browser made of them.
constexpr const char* kInspector = R"(<!doctype html><body>
<iframe src="report.html" width="360" height="9000"></iframe><iframe src="report.html" width="1200" height="9000"></iframe>
<img src="plots/accuracy-by-epoch.svg"><img src="plots/accuracy-by-time.svg"><img src="plots/training-loss.svg">
<img src="plots/validation-loss.svg"><img src="plots/time.svg"><img src="plots/accuracy-by-bytes.svg">
<script>onload = () => {
  const pages = [...document.querySelectorAll('iframe')].map(frame => {
    const page = frame.contentDocument, plots = [...page.querySelectorAll('.panels svg')];
    const outside = plots.flatMap(plot => [...plot.querySelectorAll('text, path')].filter(part => {
      const a = part.getBoundingClientRect(), b = plot.getBoundingClientRect();
      return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
    }));
    const first = page.querySelector('#accuracy-by-epoch svg');
    const probe = first.querySelectorAll('.probe')[1].getBoundingClientRect();
    return {overflows: page.documentElement.scrollWidth > frame.clientWidth, plots: plots.length, outside: outside.length,
            letters: 12 * plots[0].clientWidth / plots[0].viewBox.baseVal.width, bands: first.querySelectorAll('.band').length,
            foreign: page.querySelectorAll('script, img, link, [src], [href]').length,
            name: page.querySelectorAll('tbody th')[1].textContent.includes('<img src=x>&amp;'),
            hover: page.elementFromPoint(probe.x + probe.width / 2, probe.y + 9).parentNode.firstChild.textContent.split('\n', 2)};
  });
  document.body.textContent = 'BEGIN' + JSON.stringify({pages, images: [...document.images].filter(i => i.naturalWidth).length}) + 'END';
}</script>)";

TEST(Page, ReadsWellInChromiumAtPhoneAndDeskWidth) {
  const Sandbox box;
  if (!has_browser(box)) GTEST_SKIP() << "chromium is not installed";
  int index = 0;
  for (const std::string& codec :
       {std::string("none"), std::string("<img src=x>&amp;"), std::string(90, 'n')}) {
    for (const int seed : {0, 1}) {
      write_result(box, fmt::format("runs/{}", index++), {0.3, 0.5 + 0.1 * seed, 0.7},
                   nlohmann::json{{"config", {{"gc-type", codec}, {"seed", seed}}}}.dump(),
                   4.0 + static_cast<double>(codec.size()));
    }
  }
  box.write("report.html", run(box, "trainctl compare runs --epochs 2 --format html --plots plots").out);
  const nlohmann::json seen = inspect_in_browser(box, kInspector);
  EXPECT_EQ(seen["images"], 6);
  ASSERT_EQ(seen["pages"].size(), 2);
  for (const auto& page : seen["pages"]) {
    SCOPED_TRACE(page.dump());
    EXPECT_EQ(page["overflows"], false);
    EXPECT_EQ(page["plots"], 6);
    EXPECT_EQ(page["outside"], 0);
    EXPECT_GE(page["letters"], 9);
    EXPECT_EQ(page["bands"], 3);
    EXPECT_EQ(page["foreign"], 0);
    EXPECT_EQ(page["name"], true);
    EXPECT_EQ(page["hover"].dump(), R"x(["epoch 2","gc-type=none: 55.00% (50.00 to 60.00)"])x");
  }
}

// Counts what is cut off, and texts that lie on one another.
constexpr const char* kLayoutInspector = R"(<!doctype html><body>
<iframe src="report.html" width="400" height="900"></iframe><iframe src="report.html" width="1400" height="900"></iframe>
<script>onload = () => {
  const pages = [...document.querySelectorAll('iframe')].map(frame => {
    const page = frame.contentDocument, box = part => part.getBoundingClientRect();
    const cut = [...page.querySelectorAll('td, tbody th, .legend')].filter(
        part => part.scrollWidth > part.clientWidth + 1 || box(part).right > page.documentElement.clientWidth).length;
    let overlaps = 0;
    for (const plot of page.querySelectorAll('.panels svg')) {
      const texts = [...plot.querySelectorAll('text')].map(box), edge = box(plot);
      texts.forEach((a, i) => {
        overlaps += a.left < edge.left - 1 || a.right > edge.right + 1;
        for (const b of texts.slice(i + 1)) overlaps += a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
      });
    }
    return {cut, overlaps, legends: page.querySelectorAll('.legend.series').length, keys: page.querySelectorAll('.legend.series span').length,
            rows: page.querySelector('tbody').querySelectorAll('th[scope=row]').length};
  });
  document.body.textContent = 'BEGIN' + JSON.stringify({pages}) + 'END';
}</script>)";

class Report : public ::testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    std::vector<std::string> codecs{"none", "[50%]_é&鸟#~", "a-codec-with-a-name-that-runs-on-and-on-and-on",
                                    "powersgd"};
    codecs.resize(GetParam() == 3 ? 3 : 4);
    write_study(box, codecs, GetParam() == 60 ? std::vector{0.01, 0.03, 0.1, 0.3, 1.0} : std::vector{0.1},
                GetParam() == 3 ? std::vector{10} : std::vector{10, 100, 900});
  }

  Sandbox box;
};

TEST_P(Report, FitsAPhoneAndADesk) {
  if (!has_browser(box)) GTEST_SKIP() << "chromium is not installed";
  box.write("report.html", run(box, "trainctl compare runs --target-accuracy 85 --format html").out);
  const nlohmann::json seen = inspect_in_browser(box, kLayoutInspector);
  ASSERT_EQ(seen["pages"].size(), 2);
  for (const auto& page : seen["pages"]) {
    EXPECT_EQ(page, (nlohmann::json{{"cut", 0},
                                    {"overlaps", 0},
                                    {"legends", 1},
                                    {"keys", std::min<size_t>(GetParam(), 4)},
                                    {"rows", GetParam()}}));
  }
}

TEST_P(Report, FitsAPageOfLatexWithItsFigure) {
  if (run(box, "pdflatex --version").status != 0 || run(box, "rsvg-convert --version").status != 0)
    GTEST_SKIP() << "pdflatex or rsvg-convert is not installed";
  std::string body = "\\noindent\\includegraphics[width=0.9\\linewidth]{plots/accuracy-by-bytes}\n\n";
  for (const char* flags :
       {"--plots plots --pdf --epochs 1", "--caption 'All & more' --target-accuracy 85",
        "--columns seeds,accuracy,difference,verdict,training-time,epoch-time,speedup,bytes,best-accuracy"}) {
    const Outcome outcome = run(box, std::string("trainctl compare runs --format latex ") + flags);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    body += outcome.out;
  }
  body += "\\twocolumn\\columnsep=10pt\\hsize=229.5pt\n" +
          run(box, "trainctl compare runs --format latex --narrow").out;
  box.write("paper.tex", "\\documentclass{article}\\usepackage{booktabs,graphicx}\\begin{document}\n" + body +
                             "\\end{document}\n");
  const Outcome latex = run(box, "env HOME=. pdflatex -interaction=nonstopmode -no-shell-escape paper.tex");
  EXPECT_EQ(latex.status, 0) << latex.out;
  EXPECT_THAT(latex.out, ::testing::Not(::testing::ContainsRegex("Overfull|too large")));
}

INSTANTIATE_TEST_SUITE_P(Configurations, Report, ::testing::Values(3, 12, 60));

}  // namespace
}  // namespace trainctl::testing

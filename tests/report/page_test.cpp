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
    const page = frame.contentDocument, plots = [...page.querySelectorAll('figure svg')];
    const outside = plots.flatMap(plot => [...plot.querySelectorAll('text, path')].filter(part => {
      const a = part.getBoundingClientRect(), b = plot.getBoundingClientRect();
      return a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
    }));
    const probe = plots[0].querySelectorAll('.probe')[1].getBoundingClientRect();
    return {overflows: page.documentElement.scrollWidth > frame.clientWidth, plots: plots.length, outside: outside.length,
            letters: 12 * plots[0].clientWidth / plots[0].viewBox.baseVal.width, bands: plots[0].querySelectorAll('.band').length,
            foreign: page.querySelectorAll('script, img, link, [src], [href]').length,
            name: page.querySelectorAll('thead th')[2].textContent.includes('<img src=x>&amp;'),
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

}  // namespace
}  // namespace trainctl::testing

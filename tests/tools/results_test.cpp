#include <gmock/gmock.h>

#include "lib/base/text/text.h"
#include "tests/support/process.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;

class Results : public ::testing::Test {
 protected:
  Outcome results(const std::string& flags) const {
    return run(box, fmt::format(R"sh({} --trainctl "$(command -v trainctl)" {})sh",
                                shell_word(in_checkout("tools/results")), flags));
  }

  /// Keeps a sweep of two runs, and writes a README that shows these columns of it.
  void publish(const std::string& columns, const std::string& flags = "") const {
    box.write("rates.json",
              R"({"base": {"dataset": "shapes", "network": "resnet8", "num-examples": 32, "gpus": "none",
        "num-val-examples": 16, "batch-size": 16, "num-epochs": 1}, "grid": {"lr": [0.1, 0.2]}})");
    ASSERT_EQ(run(box, R"(trainctl sweep rates.json --output-dir "$PWD/rates")").status, 0);
    ASSERT_EQ(results("--root . --add rates " + flags).status, 0);
    box.write("README.md", fmt::format("<!-- table: rates --columns {} -->\n\n"
                                       "<!-- figure: training-loss rates -->\n![Loss](loss.svg)\n",
                                       columns));
  }

  Sandbox box;
};

TEST_F(Results, OfTheDocsAreThoseOfTheRecords) {
  const Outcome outcome = results("--check");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(Results, AreWrittenAndAnyEditOfThemIsFound) {
  publish("accuracy");
  EXPECT_THAT(read_text(box / "experiments/results/rates/lr=0.1-seed0/result.json"),
              ::testing::Not(HasSubstr(box.path().string())));
  for (const std::string edit : {"sed -i s/%/5%/ README.md", "echo >>loss.svg"}) {
    ASSERT_EQ(results("--root .").status, 0);
    EXPECT_EQ(results("--root . --check").status, 0);
    const double accuracy = read_json(box / "rates/lr=0.1-seed0/result.json")["epochs"][0]["val_accuracy"];
    EXPECT_THAT(read_text(box / "README.md"), HasSubstr(fmt::format("{:.2f}%", 100 * accuracy)));
    run(box, edit);
    EXPECT_EQ(results("--root . --check").status, 1) << edit;
  }
  box.write("README.md", "No table.\n");
  EXPECT_THAT(results("--root . --check").err, HasSubstr("no table or figure shows"));
}

TEST_F(Results, KeepTheTablesOfSeveralEpochsApart) {
  publish("accuracy --epochs 1");
  ASSERT_EQ(results("--root .").status, 0);
  EXPECT_THAT(read_text(box / "README.md"), ::testing::AllOf(HasSubstr("| epoch 1 "), HasSubstr("|\n\n|")));
  EXPECT_EQ(results("--root . --check").status, 0);
}

TEST_F(Results, ShowTimesOnlyFromAQuietMachine) {
  publish("accuracy,epoch-time");
  EXPECT_THAT(results("--root .").err, HasSubstr("was timed beside other work"));
  publish("accuracy,epoch-time", "--quiet-machine");
  EXPECT_EQ(results("--root .").status, 0);
}

}  // namespace
}  // namespace trainctl::testing

#pragma once

#include <gmock/gmock.h>

#include "tests/support/backends.h"
#include "tests/support/process.h"

namespace trainctl::testing {

using ::testing::HasSubstr;
using ::testing::Not;

class Cli : public ::testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT("cpu"); }

  static std::string small(const std::string& flags) {
    return "trainctl train --network resnet8 --num-examples 50 --num-val-examples 21 --batch-size 8 "
           "--num-epochs 2 " +
           flags;
  }
  nlohmann::json train(const std::string& folder, const std::string& flags) {
    const Outcome outcome = run(box, small(flags + " --output-dir " + folder));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return read_json(box.path() / folder / "result.json");
  }
  std::string weights(const std::string& folder) const {
    return read_text(box.path() / folder / "model.safetensors");
  }

  /// Bad input exits with 2 and is reported once.
  void expect_refusal(const std::string& command, const std::string& message) {
    const Outcome outcome = run(box, command);
    EXPECT_EQ(outcome.status, 2) << command;
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(occurrences(outcome.err, "trainctl: error"), 1) << outcome.err;
    EXPECT_EQ(outcome.out, "");
  }

  Sandbox box;
};

class DistributedCli : public Cli {
 protected:
  void SetUp() override {
    SKIP_WITHOUT("cpu");
    SKIP_WITHOUT("mpi");
  }
  void TearDown() override {
    EXPECT_TRUE(eventually([&] { return processes_in(box).empty(); }));
  }
};

}  // namespace trainctl::testing

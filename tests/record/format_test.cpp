#include "lib/base/text/text.h"
#include "lib/training/checkpoint/safetensors.h"
#include "lib/training/config/migration.h"
#include "tests/support/cli.h"
#include "tests/support/plugins.h"

namespace trainctl::testing {
namespace {

using ::testing::ContainsRegex;

/// The files of fixtures/format-1 were written by the releases that brought their formats. Never write them
/// anew.
class Format1 : public Cli {
 protected:
  Format1() { fs::copy(fixture("format-1"), box.path(), fs::copy_options::recursive); }

  const nlohmann::json recorded = read_json(fixture("format-1/run/result.json"));
};

TEST_F(Format1, Compares) {
  EXPECT_THAT(
      run(box, "trainctl compare run --epochs 1").out,
      ContainsRegex(
          "epoch 1 validation accuracy +8.00%.*bytes a step +15.1 kB.*final validation accuracy +9.00%"));
  EXPECT_THAT(
      run(box, "trainctl compare sweep").out,
      ContainsRegex("mom=0.9 +mom=0\n.*final validation accuracy +12.00% +16.00%.*inconclusive +baseline"));
}

TEST_F(Format1, EvaluatesToWhatItRecorded) {
  const Outcome outcome = run(box, "trainctl eval run --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto now = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(now["accuracy"], recorded["epochs"][1]["val_accuracy"]);
  EXPECT_NEAR(now["loss"], recorded["epochs"][1]["val_loss"], 1e-5);
  EXPECT_EQ(now["per_class"][1]["name"], "ring");
}

TEST_F(Format1, ResumesWithAllOfItsState) {
  ASSERT_EQ(run(box, "trainctl train --resume --output-dir run").status, 0);
  const TensorFile saved_again = read_safetensors(box / "run/resume.safetensors");
  for (const auto& [name, tensor] : read_safetensors(fixture("format-1/run/resume.safetensors")).tensors)
    EXPECT_TRUE(saved_again.tensors.at(name).bytes == tensor.bytes) << name;

  ASSERT_EQ(run(box, "trainctl train --resume --output-dir run --num-epochs 3").status, 0);
  const auto epochs = read_json(box / "run/result.json")["epochs"];
  EXPECT_EQ(epochs.at(1), recorded["epochs"][1]);
  // As the release that wrote the run went on from it.
  EXPECT_NEAR(epochs.at(2)["train_loss"], 2.282213, 1e-4);
  EXPECT_NEAR(epochs.at(2)["val_loss"], 2.317077, 1e-4);
}

TEST_F(Format1, ADamagedCountIsNamedOnResuming) {
  using nlohmann::json;
  const std::pair<std::string, json> damages[] = {
      {"/record/config/bn-group", 0}, {"/record/global_batch_size", 0}, {"/record/best_epoch", 3},
      {"/record/best_epoch", -1},     {"/record/best_epoch", 1.5},      {"/partial/steps", -1},
      {"/partial/steps", 17}};
  for (const auto& [place, value] : damages) {
    TensorFile file = read_safetensors(fixture("format-1/run/resume.safetensors"));
    json saved = json::parse(file.metadata.at("trainctl-resume"));
    saved.at(json::json_pointer(place)) = value;
    file.metadata["trainctl-resume"] = saved.dump();
    write_safetensors(box / "run/resume.safetensors", file);
    expect_refusal("trainctl train --resume --output-dir run --num-epochs 3",
                   fmt::format("resume.safetensors is damaged: its {} is {}.",
                               place.substr(place.rfind('/') + 1), value.dump()));
  }
  EXPECT_EQ(read_json(box / "run/result.json"), recorded);
}

TEST_F(Format1, ASweepKnowsItsFinishedRuns) {
  const Outcome outcome = run(box, "trainctl sweep experiment.json --output-dir sweep");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("2 already finished"));
}

/// What 83baf1d wrote. Between them the runs have every kind of saved buffer.
class Release83baf1d : public DistributedCli {
 protected:
  Release83baf1d() { fs::copy(fixture("release-83baf1d"), box.path(), fs::copy_options::recursive); }
};

TEST_F(Release83baf1d, RunsResumeWithAllOfTheirState) {
  // The third epoch's losses, as that release went on.
  for (const auto& [name, train_loss, val_loss] : {std::tuple{"requantize", 2.221895, 2.267269},
                                                   {"powersgd", 2.284485, 2.320625},
                                                   {"topk", 2.228365, 2.268523},
                                                   {"async", 2.219127, 2.278974}}) {
    SCOPED_TRACE(name);
    const fs::path folder = box.path() / name;
    const TensorFile saved = read_safetensors(folder / "resume.safetensors");
    const std::string resume = fmt::format("trainctl train --resume --output-dir {}", name);
    ASSERT_EQ(run(box, resume).status, 0);
    const TensorFile saved_again = read_safetensors(folder / "resume.safetensors");
    EXPECT_EQ(saved_again.tensors.size(), saved.tensors.size());
    for (const auto& [key, tensor] : saved.tensors) {
      EXPECT_EQ(saved_again.tensors.at(key).dims, tensor.dims) << key;
      EXPECT_TRUE(saved_again.tensors.at(key).bytes == tensor.bytes) << key;
    }
    const TensorFile model = read_safetensors(fixture("release-83baf1d") / name / "model.safetensors");
    const TensorFile model_again = read_safetensors(folder / "model.safetensors");
    for (const auto& [key, tensor] : model.tensors)
      EXPECT_TRUE(model_again.tensors.at(key).bytes == tensor.bytes) << key;
    const auto card = nlohmann::json::parse(model_again.metadata.at("trainctl"));
    auto with_old_values = card;
    with_old_values.merge_patch(nlohmann::json::parse(model.metadata.at("trainctl")));
    EXPECT_EQ(card, with_old_values);
    EXPECT_EQ(card["alpha"], "drop");
    ASSERT_EQ(run(box, resume + " --num-epochs 3").status, 0);
    const auto result = read_json(folder / "result.json");
    EXPECT_NEAR(result["epochs"].at(2)["train_loss"], train_loss, 1e-4);
    EXPECT_NEAR(result["epochs"].at(2)["val_loss"], val_loss, 1e-4);
    EXPECT_FALSE(result.contains("typed"));
  }
}

TEST_F(Release83baf1d, ARepeatWritesEveryKeyThatItWrote) {
  ASSERT_EQ(run(box, "trainctl train --config topk --output-dir again").status, 0);
  const auto then = read_json(box / "topk/result.json").flatten();
  const auto now = read_json(box / "again/result.json").flatten();
  for (const auto& item : then.items()) {
    if (item.key().starts_with("/system/libraries")) continue;
    EXPECT_EQ(now.at(item.key()).type(), item.value().type()) << item.key();
    if (item.key().starts_with("/config") && item.key() != "/config/output-dir") {
      EXPECT_EQ(now[item.key()], item.value()) << item.key();
    }
  }
  EXPECT_THAT(
      run(box, "trainctl train --config topk --optimizer adam").err,
      HasSubstr("does not say which flags were typed, so this run keeps --lr 0.1, --mom 0.9, --wd 0.0001."));
}

TEST_F(Release83baf1d, ItsSweepComparesAndKnowsItsFinishedRuns) {
  const Outcome outcome = run(box, "trainctl sweep experiment.json --output-dir sweep");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("3 already finished"));
  EXPECT_THAT(outcome.out,
              ContainsRegex("gc-type=none +gc-type=2bit +gc-type=topk\n.*1.2 MB +128.4 kB +33.3 kB"));
}

TEST_F(Release83baf1d, EveryFlagIsStillThere) {
  int flags = 0;
  for (const std::string& line : split(trimmed(read_text(box / "flags.txt")), "\n")) {
    const std::vector<std::string> parts = split(line, ":");
    const std::string help = run(box, fmt::format("trainctl {} --help", parts[0])).out;
    for (const std::string& flag : split(parts[1], " ")) {
      EXPECT_THAT(help, ContainsRegex(fmt::format("(\n  |[a-zH],){}[, ]", flag))) << parts[0];
      ++flags;
    }
  }
  EXPECT_GT(flags, 250);
}

/// What 13e9cf8 wrote, with the features that 83baf1d did not have.
class Release13e9cf8 : public DistributedCli {
 protected:
  Release13e9cf8() { fs::copy(fixture("release-13e9cf8"), box.path(), fs::copy_options::recursive); }

  /// The losses are those of the third epoch, as that release went on.
  void expect_resume(const std::string& name, const std::string& flags, double train_loss, double val_loss) {
    SCOPED_TRACE(name);
    const Outcome outcome =
        run(box, fmt::format("trainctl train --resume --num-epochs 3 --output-dir {} {}", name, flags));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const auto epoch = read_json(box / (name + "/result.json"))["epochs"].at(2);
    EXPECT_NEAR(epoch["train_loss"], train_loss, 1e-4);
    EXPECT_NEAR(epoch["val_loss"], val_loss, 1e-4);
  }
};

TEST_F(Release13e9cf8, RunsResumeUnderTheRulesThatTheyBeganWith) {
  expect_resume("local-steps", "", 2.284607, 2.304807);
  expect_resume("muon", "", 2.226174, 2.285938);
  expect_resume("sampled", "", 2.903226, 4.076455);
  expect_resume("fine-tuning", "", 1.056609, 0.221379);
  expect_resume("shares", "", 2.306241, 2.262222);
}

TEST(Migration, ARecordFromBeforeClassDepthKeepsItsSplits) {
  const auto rules_of = [](const char* config) {
    return migrated(Json{{"config", Json::parse(config)}})["config"]["former-rules"];
  };
  EXPECT_EQ(rules_of(R"({"dataset": "folder", "former-rules": null})"), "second-splits");
  EXPECT_EQ(rules_of(R"({"dataset": "folder", "former-rules": "first-splits"})"), "first-splits");
  EXPECT_EQ(rules_of(R"({"dataset": "folder", "former-rules": null, "class-depth": null})"), nullptr);
  EXPECT_EQ(rules_of(R"({"dataset": "cifar10", "former-rules": null})"), nullptr);
}

TEST_F(Release13e9cf8, OnlyARepeatOfItsRunKeepsTheFormerLevel) {
  const Outcome repeat = run(box, "trainctl train --config local-steps --output-dir again");
  EXPECT_THAT(repeat.err, HasSubstr("rules that new runs no longer have (rms-level)"));
  EXPECT_NEAR(read_json(box / "again/result.json")["epochs"][1]["val_loss"],
              read_json(box / "local-steps/result.json")["epochs"][1]["val_loss"], 1e-4);
  ASSERT_EQ(run(box, "trainctl train --config muon --gc-type 1bit --output-dir new").status, 0);
  EXPECT_EQ(read_json(box / "new/result.json")["config"]["former-rules"], nullptr);

  ASSERT_EQ(run(box, "trainctl sweep experiment.json --output-dir sweep --set seeds=0,1").status, 0);
  EXPECT_THAT(run(box, "trainctl compare sweep").out, ContainsRegex("none +1bit +rounds\nseeds +2 +2 +2\n"));
  EXPECT_EQ(read_json(box / "sweep/1bit-seed1/result.json")["config"]["former-rules"], "rms-level");
}

TEST_F(Release13e9cf8, ARepeatOfSignsUnderAdamKeepsItsFeedback) {
  nlohmann::json record = read_json(box / "sweep/1bit-seed0/result.json");
  record["config"]["optimizer"] = "adamw";
  const auto feedback_of_repeat = [&](const std::string& name, const std::string& flags) {
    box.write(name + "/result.json", record.dump());
    const Outcome outcome =
        run(box, fmt::format("trainctl train --config {0} --output-dir {0}-again {1}", name, flags));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return read_json(box / (name + "-again/result.json"))["config"]["gc-feedback"];
  };
  EXPECT_EQ(feedback_of_repeat("recorded", ""), 1);
  EXPECT_EQ(feedback_of_repeat("changed", "--optimizer adam"), 0);
  record["config"].erase("gc-feedback");  // As in 83baf1d's records.
  EXPECT_EQ(feedback_of_repeat("unrecorded", ""), 1);
}

TEST_F(Release13e9cf8, ASweepThatTookTheFormerDefaultsGoesOnWithThem) {
  fs::copy(fixture("former-defaults"), box / "old", fs::copy_options::recursive);
  const Outcome outcome = run(box, "trainctl sweep old/experiment.json --output-dir old/sweep");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("3 already finished"));
  EXPECT_EQ(read_json(box / "old/sweep/unbegun-seed0/result.json")["global_batch_size"], 256);
}

TEST_F(Release13e9cf8, APluginsRunResumesWhereItsFileNowLies) {
  if (!has_numpy()) GTEST_SKIP() << "no python3 has NumPy";
  expect_resume("plugin", "--gc-plugin codec.py", 2.295584, 2.273970);
}

TEST_F(Release13e9cf8, ItsCheckpointsScoreAsRecordedAndItsSweepKnowsItsRuns) {
  for (const std::string name : {"local-steps", "muon", "sampled", "fine-tuning", "shares", "plugin"}) {
    const Outcome scored = run(box, fmt::format("trainctl eval {}/model.safetensors --json", name));
    ASSERT_EQ(scored.status, 0) << scored.err;
    EXPECT_NEAR(nlohmann::json::parse(scored.out)["loss"],
                read_json(box / (name + "/result.json"))["epochs"].at(1)["val_loss"], 1e-4)
        << name;
  }
  EXPECT_EQ(run(box, "trainctl compare local-steps muon sampled fine-tuning shares plugin").status, 0);
  const Outcome outcome = run(box, "trainctl sweep experiment.json --output-dir sweep");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("3 already finished"));
  EXPECT_THAT(outcome.out, ContainsRegex("none +1bit +rounds\n.*44.9 kB +42.7 kB +23.7 kB"));
}

}  // namespace
}  // namespace trainctl::testing

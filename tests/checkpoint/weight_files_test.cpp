#include "lib/training/checkpoint/init_weights.h"
#include "tests/support/cli.h"
#include "tests/support/file_server.h"
#include "tests/support/photos.h"

// Weights by name, in shards, and inside other modules. tools/peer/check_foreign_files.py has PyTorch's
// files.
namespace trainctl::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

class WeightFiles : public Cli {
 protected:
  WeightFiles() {
    write_safetensors(box / "whole.safetensors", whole);
    box.write("cat.ppm", tinted_ppm(1, 0));
    std::array<TensorFile, 2> shards;
    nlohmann::json index;
    for (size_t place = 0; const auto& [name, tensor] : whole.tensors) {
      shards.at(place % 2).tensors[name] = tensor;
      index["weight_map"][name] = fmt::format("part-{}.safetensors", place++ % 2);
    }
    box.write("sharded/model.safetensors.index.json", index.dump());
    for (const int part : {0, 1})
      write_safetensors(box / fmt::format("sharded/part-{}.safetensors", part), shards.at(part));
  }

  FileServer::Files hub_files() const {
    FileServer::Files files{{"/me/net/resolve/main/model.safetensors", read_text(box / "whole.safetensors")}};
    for (const fs::directory_entry& file : fs::directory_iterator(box / "sharded"))
      files["/me/net/resolve/v2/" + file.path().filename().string()] = read_text(file.path());
    return files;
  }
  static std::string on_hub(const FileServer& hub, const std::string& arguments,
                            const std::string& token = "") {
    return fmt::format("env no_proxy=127.0.0.1 HF_ENDPOINT={}/ HF_TOKEN={} trainctl {}", hub.url, token,
                       arguments);
  }
  std::string answer_of(const std::string& weights) const {
    return run(box, "trainctl predict --json " + weights + " cat.ppm").out;
  }

  const TensorFile whole = foreign_weights({"resnet8"});
};

TEST_F(WeightFiles, ADownloadGoesOnWhereItWasCutAndIsMadeOnce) {
  FileServer hub(hub_files());
  const std::string command = on_hub(hub, "predict --json hf:me/net cat.ppm");
  hub.hang_up_after = 5000;
  expect_refusal(command, "Run the command again to go on");
  EXPECT_FALSE(fs::exists(box / "cache/trainctl/models/me/net@main"));
  hub.hang_up_after = std::string::npos;
  const Outcome second = run(box, command);
  EXPECT_THAT(second.out, AllOf(HasSubstr("logits"), answer_of("whole.safetensors"))) << second.err;
  EXPECT_THAT(second.err, HasSubstr("downloaded"));
  EXPECT_EQ(hub.furthest_start, 5000);
  hub.hang_up_after = 0;
  EXPECT_EQ(run(box, command).out, second.out);
}

TEST_F(WeightFiles, WhatTheHubLacksOrGarblesIsRefused) {
  FileServer hub(hub_files(), "secret");
  expect_refusal(on_hub(hub, "predict hf:me/net cat.ppm"), "set HF_TOKEN");
  expect_refusal(on_hub(hub, "train --init-weights hf:me/other --output-dir run", "secret"),
                 "has no model hf:me/other");
  EXPECT_FALSE(fs::exists(box / "run"));
  for (const char* name : {"hf:net", "hf:me/../net", "hf:me/net@a@b", "hf:me/"})
    expect_refusal(on_hub(hub, fmt::format("predict {} cat.ppm", name)), "hf:OWNER/NAME");
  hub.garbles = true;
  expect_refusal(on_hub(hub, "predict hf:me/net cat.ppm", "secret"), "checksum");
  EXPECT_TRUE(fs::is_empty(box / "cache/trainctl/models/me"));
  hub.garbles = false;
  EXPECT_EQ(run(box, on_hub(hub, "predict --json hf:me/net@v2 cat.ppm", "secret")).out,
            answer_of("whole.safetensors"));
}

TEST_F(WeightFiles, RanksWithNoNetworkGetThemAndARepeatKeepsTheirName) {
  SKIP_WITHOUT("mpi");
  const FileServer hub(hub_files());
  write_classes(box, "photos", {4, 4});
  const Outcome outcome = run(box, on_hub(hub,
                                          "train --data-dir photos --init-weights hf:me/net --kv-store "
                                          "dist_sync --num-epochs 1 --output-dir run"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(run(box, on_hub(hub, "train --config run --output-dir again")).status, 0);
  EXPECT_EQ(read_json(box / "again/result.json")["config"]["init-weights"], "hf:me/net");
}

TEST_F(WeightFiles, ShardsAreOneFileAndMayNotLieElsewhere) {
  EXPECT_EQ(InitWeights(box / "sharded").fingerprint(), InitWeights(box / "whole.safetensors").fingerprint());
  box.write("sharded/model.safetensors.index.json", R"({"weight_map": {"a": "../whole.safetensors"}})");
  expect_refusal("trainctl predict sharded cat.ppm", "no file beside it");
  box.write("sharded/model.safetensors.index.json", R"({"weight_map": {"a": "part-0.safetensors"}})");
  expect_refusal("trainctl predict sharded cat.ppm", "sharded/model.safetensors.index.json");
}

TEST_F(WeightFiles, ANetworkIsFoundInsideTheModuleThatWrapsIt) {
  TensorFile wrapped;
  for (const auto& [name, tensor] : whole.tensors) wrapped.tensors["model.backbone." + name] = tensor;
  wrapped.tensors["criterion.weight"] = whole.tensors.at("fc.bias");
  write_safetensors(box / "wrapped.safetensors", wrapped);
  const Outcome outcome = run(box, "trainctl predict --json wrapped.safetensors cat.ppm");
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("logits"), answer_of("whole.safetensors")));
  EXPECT_THAT(outcome.err, HasSubstr("left out: criterion.weight"));
}

TEST_F(WeightFiles, AClassKeepsItsWeightsByName) {
  TensorFile named = foreign_weights({"resnet8", 3});
  named.tensors["fc.bias"] = StoredTensor::of_floats({3}, std::vector<float>{1, 2, 3});
  attach_card(named, {{"resnet8", 3}, Normalization::usual_for(kSmallImage), {"amber", "azure", "beet"}});
  write_safetensors(box / "named.safetensors", named);
  const auto taken = [&](const std::vector<std::string>& classes, const char* tensor) {
    const Graph graph = build_model({"resnet8", static_cast<int>(classes.size())});
    std::vector<std::string> notices;
    return to_tensors(graph, InitWeights(box / "named.safetensors").take(graph, 0, classes, notices))
        .tensors.at(tensor)
        .floats();
  };
  const auto is_new = ::testing::Lt(0.5);
  EXPECT_THAT(taken({"azure", "beet", "cedar"}, "fc.bias"), ElementsAre(2, 3, is_new));
  EXPECT_THAT(taken({"a", "b", "c"}, "fc.bias"), ElementsAre(is_new, is_new, is_new));
  EXPECT_THAT(taken({"0", "1", "2"}, "fc.bias"), ElementsAre(1, 2, 3));
  const std::vector<float> rows = named.tensors.at("fc.weight").floats(),
                           moved = taken({"beet", "cedar"}, "fc.weight");
  EXPECT_TRUE(std::equal(rows.begin() + 128, rows.end(), moved.begin()));
}

}  // namespace
}  // namespace trainctl::testing

#include "lib/training/checkpoint/weights.h"

#include <gmock/gmock.h>

#include "lib/base/text/text.h"
#include "lib/training/checkpoint/guessed_card.h"
#include "lib/training/checkpoint/init_weights.h"
#include "models/published_names.h"
#include "tests/support/photos.h"

// Weights as people download them. tools/peer/check_pretrained.py tries the real ones.
namespace trainctl::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// The tensors' names and shapes, with no values, so that a large network costs nothing.
TensorFile outline_of(const ModelSpec& spec) {
  const Graph graph = build_model(spec);
  TensorFile file;
  for (const ParameterTable* table : {&graph.parameters, &graph.statistics}) {
    for (const Parameter& parameter : table->entries())
      file.tensors[parameter.name] = {"F32", parameter.dims};
  }
  return file;
}

TEST(GuessedCard, EveryPublishedNetworkIsKnownByItsTensorsAndNoNearMissIs) {
  for (const char* family : kPublishedNames) {
    for (const std::string& network : split(family, " ")) {
      const std::optional<ModelCard> card = guessed_card(outline_of({network, 7}));
      ASSERT_TRUE(card) << network;
      EXPECT_EQ(card->spec.network, network);
      EXPECT_EQ(card->spec.classes, 7) << network;
    }
    TensorFile file = outline_of({split(family, " ").front()});
    file.tensors["reg_token"] = {"F32", {1, 4, 384}};
    EXPECT_FALSE(guessed_card(file)) << family;
  }
  const ModelCard vit = guessed_card(outline_of({"vit_base_patch32_384"})).value();
  EXPECT_EQ(vit.spec.image, (Shape{1, 384, 384, 3}));
  EXPECT_THAT(vit.normalization.mean, ElementsAre(127.5, 127.5, 127.5));
}

class ForeignWeights : public ::testing::Test {
 protected:
  /// With each pair's first part of a name replaced by its second, in turn.
  std::string write(const TensorFile& file,
                    const std::vector<std::pair<std::string, std::string>>& changes = {}) const {
    TensorFile renamed;
    for (const auto& [ours, tensor] : file.tensors) {
      std::string name = ours;
      for (const auto& [from, to] : changes) {
        if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
      }
      renamed.tensors[name] = tensor;
    }
    write_safetensors(box / kModelFile, renamed);
    return box / kModelFile;
  }

  std::string refusal_of_config(const std::string& config) const {
    box.write("config.json", config);
    return refusal_of([&] { read_weights(box.path()); });
  }

  Sandbox box;
};

TEST_F(ForeignWeights, WrappersPrefixesAreDropped) {
  const TensorFile file = foreign_weights({"resnet8"});
  const std::vector<float> plain = read_trained_model(write(file)).state.weights;
  for (const char* prefix : {"module.", "_orig_mod.", "_orig_mod.module."})
    EXPECT_TRUE(read_trained_model(write(file, {{"", prefix}})).state.weights == plain) << prefix;
}

TEST_F(ForeignWeights, ABodyAloneGetsAClassifierInTrainingAndIsRefusedElsewhere) {
  for (const char* network :
       {"resnet8", "densenet10", "squeezenet1.1", "airbench", "mobilenetv3_small_050"}) {
    TensorFile file = foreign_weights({network});
    std::erase_if(file.tensors, [](const auto& entry) {
      return entry.first.starts_with("fc.") || entry.first.starts_with("classifier.");
    });
    InitWeights weights(write(file));
    ASSERT_TRUE(weights.card()) << network;
    EXPECT_EQ(weights.card()->spec.network, network);
    const Graph graph = build_model({network, 3});
    std::vector<std::string> notices;
    const TensorFile taken = to_tensors(graph, weights.take(graph, 0, {}, notices));
    for (const auto& [name, tensor] : file.tensors)
      EXPECT_TRUE(taken.tensors.at(name).bytes == tensor.bytes) << name;
    EXPECT_THAT(notices, ElementsAre(HasSubstr("has no classifier")));
    EXPECT_THAT(refusal_of([&] { read_trained_model(box.path()); }), HasSubstr("--init-weights"));
  }
}

TEST_F(ForeignWeights, TransformersNamesAndFilesAreUnderstood) {
  const TensorFile file = foreign_weights({"resnet18", 2, kLargeImage});
  const std::vector<float> plain = read_trained_model(write(file)).state.weights;
  write(file, {{"", "^"},
               {"^conv1.", "resnet.embedder.embedder.convolution."},
               {"^bn1.", "resnet.embedder.embedder.normalization."},
               {"^layer1.", "resnet.encoder.stages.0.layers."},
               {"^layer2.", "resnet.encoder.stages.1.layers."},
               {"^layer3.", "resnet.encoder.stages.2.layers."},
               {"^layer4.", "resnet.encoder.stages.3.layers."},
               {"conv1.", "layer.0.convolution."},
               {"bn1.", "layer.0.normalization."},
               {"conv2.", "layer.1.convolution."},
               {"bn2.", "layer.1.normalization."},
               {"downsample.0.", "shortcut.convolution."},
               {"downsample.1.", "shortcut.normalization."},
               {"^fc.", "classifier.1."}});
  box.write("config.json", R"({"model_type": "resnet", "id2label": {"1": "b", "0": "a"}})");
  box.write(
      "preprocessor_config.json",
      R"({"size": 192, "crop_pct": 0.9, "resample": 3, "image_mean": [0.2, 0.4, 0.6], "image_std": [1, 1, 1]})");
  const TrainedModel model = read_trained_model(box.path());
  EXPECT_TRUE(model.state.weights == plain);
  EXPECT_THAT(model.class_names, ElementsAre("a", "b"));
  EXPECT_THAT(model.card.normalization.mean, ElementsAre(51, 102, 153));
  EXPECT_THAT(model.notices, ElementsAre(HasSubstr("192x192 pixels, bicubic, crop 0.9")));
  for (const std::string key : {"downsample_in_bottleneck", "downsample_in_first_stage"})
    EXPECT_THAT(refusal_of_config(R"({"model_type": "resnet", ")" + key + R"(": true})"), HasSubstr(key));
}

TEST_F(ForeignWeights, TransformersVitLoadsUnderTheNamesOfItsFilesOrItsModules) {
  const TensorFile file = foreign_weights({"vit-tiny-patch16-224", 2});
  const std::vector<float> plain = read_trained_model(write(file)).state.weights;
  write(file, {{"encoder.layer.", "layers."},
               {"attention.query.", "q_proj."},
               {"attention.key.", "k_proj."},
               {"attention.value.", "v_proj."},
               {"attention.output.dense.", "attention.o_proj."},
               {"intermediate.dense.", "mlp.fc1."},
               {"output.dense.", "mlp.fc2."}});
  const std::string config = R"({"model_type": "vit", "num_attention_heads": 3)";
  box.write("config.json", config + R"(, "layer_norm_eps": 1e-12})");
  box.write(
      "preprocessor_config.json",
      R"({"size": {"height": 96, "width": 48}, "image_mean": [0.2, 0.4, 0.6], "image_std": [1, 1, 1]})");
  const TrainedModel model = read_trained_model(box.path());
  EXPECT_TRUE(model.state.weights == plain);
  EXPECT_THAT(model.notices, ElementsAre(HasSubstr("96x48 pixels, bilinear, squash")));

  EXPECT_THAT(refusal_of_config(R"({"model_type": "vit"})"), HasSubstr("num_attention_heads to 12"));
  EXPECT_THAT(refusal_of_config(config + R"(, "layer_norm_eps": 1e-6})"), HasSubstr("layer_norm_eps"));
  EXPECT_THAT(refusal_of_config(config + R"(, "hidden_act": "gelu_new"})"), HasSubstr("hidden_act"));
  EXPECT_THAT(refusal_of_config(config + R"(, "image_size": [112, 448]})"), HasSubstr("image_size"));
  EXPECT_THAT(refusal_of_config(R"({"model_type": "vit_msn"})"), HasSubstr("vit_msn"));
}

TEST_F(ForeignWeights, Dinov2IsABodyWithAMaskTokenAndBitsProcessor) {
  // Zeros of two bytes keep the file quick to write.
  TensorFile file = outline_of({"dinov2-small"});
  std::erase_if(file.tensors, [](const auto& entry) { return entry.first.starts_with("classifier."); });
  file.tensors["dinov2.embeddings.mask_token"] = {"F32", {1, 384}};
  for (auto& [name, tensor] : file.tensors) {
    tensor.dtype = "F16";
    tensor.bytes.resize(2 * shape_of_dims(tensor.dims).elements());
  }
  write(file, {{"dinov2.", ""}});
  box.write("config.json", R"({"model_type": "dinov2", "num_attention_heads": 6, "layer_norm_eps": 1e-06})");
  box.write("preprocessor_config.json",
            R"({"crop_size": {"height": 140, "width": 140}, "rescale_factor": 0.01,
      "size": {"shortest_edge": 175}, "image_mean": [0.2, 0.4, 0.6], "image_std": [1, 1, 1]})");
  const Weights weights = read_weights(box.path());
  const ModelCard card = weights.card.value();
  EXPECT_EQ(card.spec.network, "dinov2-small");
  EXPECT_EQ(card.spec.classes, 0);
  EXPECT_THAT(card.normalization.mean, ElementsAre(20, 40, 60));
  EXPECT_THAT(weights.notices, ElementsAre(HasSubstr("140x140 pixels, bicubic, crop 0.8")));
}

TEST_F(ForeignWeights, WhatOnlyTimmsConfigShowsIsRefused) {
  write(foreign_weights({"mobilenetv3_small_050", 2}));
  EXPECT_THAT(refusal_of_config(R"({"architecture": "tf_mobilenetv3_small_050"})"),
              HasSubstr("--network timm:tf_mobilenetv3_small_050"));
  EXPECT_THAT(refusal_of_config(R"({"architecture": "convnext_atto"})"), HasSubstr("not those of"));
  const std::string config = R"({"architecture": "mobilenetv3_small_050", )";
  EXPECT_THAT(refusal_of_config(config + R"("global_pool": "max"})"), HasSubstr("global_pool"));
  EXPECT_THAT(refusal_of_config(config + R"("model_args": {"bn_eps": 0.001}})"), HasSubstr("bn_eps"));
  box.write("config.json", config + R"("global_pool": "avg", "model_args": {"drop_path_rate": 0.1}})");
  EXPECT_EQ(read_trained_model(box.path()).graph.classes(), 2);
}

TEST_F(ForeignWeights, ABlurredResNetIsNotTakenForAPlainOne) {
  write(foreign_weights({"resnet18", 2}));
  EXPECT_THAT(refusal_of_config(R"({"architecture": "resnetblur18"})"),
              HasSubstr("--network timm:resnetblur18"));
}

TEST_F(ForeignWeights, AnImportedNetworkTakesAnyConfigsPreprocessing) {
  write(foreign_weights({"resnet8"}), {{"conv", "attention"}});
  EXPECT_THAT(refusal_of_config(R"({"architecture": "swin", "num_classes": 5, "pretrained_cfg": {
      "input_size": [3, 256, 256], "mean": [0.5, 0.5, 0.5], "std": [1, 1, 1]}})"),
              HasSubstr("not in the zoo"));
  const ModelCard card =
      ModelCard::from_text(InitWeights(box.path(), "timm:swin").card().value().to_text(), "");
  EXPECT_EQ(card.spec.classes, 5);
  EXPECT_EQ(card.spec.image, (Shape{1, 256, 256, 3}));
}

TEST_F(ForeignWeights, TimmsConfigGivesPreprocessingAndNames) {
  const std::string path = write(foreign_weights({"mobilenetv3_small_050", 2}));
  box.write("config.json",
            "\xef\xbb\xbf"
            R"({"architecture": "mobilenetv3_small_050", "label_names": ["ant", "bee"],
      "pretrained_cfg": {"input_size": [3, 160, 128], "interpolation": "bicubic", "crop_pct": 0.95,
      "mean": [0.5, 0.5, 0.5], "std": [0.2, 0.2, 0.4]}})");
  const ModelCard card = read_trained_model(path).card;
  EXPECT_EQ(card.spec.image, (Shape{1, 160, 128, 3}));
  EXPECT_EQ(card.resizing.filter, Filter::bicubic);
  EXPECT_EQ(card.resizing.crop_fraction, 0.95);
  EXPECT_THAT(card.normalization.deviation, ElementsAre(51, 51, 102));
  EXPECT_THAT(card.class_names, ElementsAre("ant", "bee"));
  box.write("config.json", "{ cut");
  EXPECT_THAT(read_trained_model(path).notices, ElementsAre(HasSubstr("config.json is not used")));
}

TEST_F(ForeignWeights, WhatIsNoWeightsSaysWhatToDo) {
  box.write(kModelFile, "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 46807446\n");
  EXPECT_THAT(refusal_of([&] { read_weights(box.path()); }),
              AllOf(HasSubstr("Git LFS pointer"), HasSubstr("git lfs pull")));
  const std::string other = write(foreign_weights({"resnet8"}), {{"conv", "attention"}});
  std::vector<std::string> notices;
  EXPECT_THAT(refusal_of([&] { InitWeights(other).take(build_model({}), 0, {}, notices); }),
              HasSubstr("fit no network of `trainctl models`"));
}

}  // namespace
}  // namespace trainctl::testing

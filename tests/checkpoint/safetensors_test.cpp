#include "lib/training/checkpoint/safetensors.h"

#include <gmock/gmock.h>

#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Safetensors, RoundTrip) {
  const Sandbox box;
  write_safetensors(box / "a", {{{"w", StoredTensor::of_floats({1, 3}, std::vector{1.5F, -2.0F, 0.0F})}},
                                {{"key", "value"}}});
  const TensorFile file = read_safetensors(box / "a");
  EXPECT_THAT(file.tensors.at("w").dims, ElementsAre(1, 3));
  EXPECT_THAT(file.tensors.at("w").floats(), ElementsAre(1.5F, -2.0F, 0.0F));
  EXPECT_EQ(file.metadata.at("key"), "value");
}

TEST(Safetensors, ReadsHalfPrecisions) {
  const auto floats = [](const char* type, const std::vector<uint16_t>& bits) {
    return StoredTensor{type, {}, copy_of(bytes_of(bits))}.floats();
  };
  EXPECT_THAT(floats("F16", {0x3c00, 0xc100, 0x0001, 0x7bff}), ElementsAre(1.0F, -2.5F, 0x1p-24F, 65504.0F));
  EXPECT_THAT(floats("BF16", {0x3f80, 0xc020}), ElementsAre(1.0F, -2.5F));
}

TEST(Safetensors, TakesNullForNoMetadata) {
  const Sandbox box;
  EXPECT_TRUE(
      read_safetensors(box.write("a", safetensors_bytes(R"({"__metadata__":null})"))).metadata.empty());
}

TEST(Safetensors, DamageIsNamed) {
  const Sandbox box;
  const auto refusal = [&](const std::string& content) {
    return refusal_of([&] { read_safetensors(box.write("w.st", content)); });
  };
  const std::string header = R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})";
  EXPECT_THAT(refusal(""), HasSubstr("w.st is not a safetensors file"));
  EXPECT_THAT(refusal("PK\3\4 a zip, as torch.save writes"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal(safetensors_bytes(header, "").substr(0, 20)), HasSubstr("cut short in its header"));
  EXPECT_THAT(refusal(safetensors_bytes(header, "1234")), HasSubstr("tensor w lies past its end"));
  EXPECT_THAT(
      refusal(safetensors_bytes(R"({"w":{"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]}})", "12345678")),
      HasSubstr("do not fit its shape"));
  EXPECT_THAT(
      refusal(safetensors_bytes(R"({"w":{"dtype":"F32","shape":[2.5],"data_offsets":[0,8]}})", "12345678")),
      HasSubstr("not a whole number"));
  EXPECT_THAT(refusal(safetensors_bytes(R"({"w":3})", "")), HasSubstr("damaged safetensors header"));
}

}  // namespace
}  // namespace trainctl::testing

#include "lib/dist/server.h"

#include <gmock/gmock.h>

#include <cmath>

#include "lib/compress/codec.h"
#include "tests/support/backends.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Bytes push_of(const std::vector<uint8_t>& codes, const std::vector<float>& floats, uint32_t step = 1) {
  return pack_message({.step = step}, {bytes_of(codes), bytes_of(floats)});
}

TEST(Server, AddsFloatsInRankOrderWhateverTheOrderOfArrival) {
  Aggregator server({.workers = 3});
  EXPECT_FALSE(server.handle(2, push_of({}, {1})));
  EXPECT_FALSE(server.handle(1, push_of({}, {-1e9F})));
  const Bytes pull = server.handle(0, push_of({}, {1e9F})).value();
  EXPECT_THAT(values_of<float>(unpack_message(pull).payload.floats), ElementsAre(1));
}

TEST(Server, CountsTwoBitCodesIntoBitPlanes) {
  Aggregator server({.bits = 2, .workers = 2});
  // The first four elements are (+, +), (+, -), (-, 0) and (-, -): counts 4, 2, 1 and 0. The rest count 2.
  server.handle(0, push_of({0b11'11'10'10, 0, 0, 0, 0, 0, 0, 0}, {}));
  const Bytes pull = server.handle(1, push_of({0b11'10'00'10, 0, 0, 0, 0, 0, 0, 0}, {})).value();
  EXPECT_THAT(values_of<uint8_t>(unpack_message(pull).payload.codes),
              ElementsAre(0b0010'0000, 0, 0, 0, 0b0100'1111, 255, 255, 255, 0b1000'0000, 0, 0, 0));
}

TEST(Server, StopsOnAMessageThatDoesNotFit) {
  const auto second_push = [](int worker, const Bytes& push) {
    return [=] {
      Aggregator server({.workers = 3});
      server.handle(0, push_of({}, {1, 2}));
      server.handle(worker, push);
    };
  };
  Bytes cut = push_of({}, {1, 2});
  cut.pop_back();
  EXPECT_THAT(second_push(1, push_of({}, {1})), ThrowsMessage<Error>(HasSubstr("disagree")));
  EXPECT_THAT(second_push(1, push_of({}, {1, 2}, 2)), ThrowsMessage<Error>(HasSubstr("for step 2")));
  EXPECT_THAT(second_push(0, push_of({}, {1, 2})), ThrowsMessage<Error>(HasSubstr("twice")));
  EXPECT_THAT(second_push(1, cut), ThrowsMessage<Error>(HasSubstr("announces")));
  EXPECT_THAT(second_push(1, Bytes(3)), ThrowsMessage<Error>(HasSubstr("too short")));
}

class SignCodec : public ::testing::TestWithParam<std::string> {
 protected:
  /// Sends a gradient through a one-worker sum; returns the first byte of its codes.
  uint8_t round_trip(CodecKind kind, std::vector<float>& gradient) {
    const auto device = make_device(GetParam());
    Memory memory(*device);
    memory.allocate(Space::gradients, gradient.size() * sizeof(float));
    const CodecConfig config{kind, 0.5F};
    const auto codec = make_codec(config, memory, {{0, std::ssize(gradient), {{0, std::ssize(gradient)}}}});
    memory.upload(memory.whole(Space::gradients), bytes_of(gradient));
    codec->start(0, true);
    const Payload payload = codec->payload(0);
    const auto first_byte = load<uint8_t>(payload.codes);
    EXPECT_TRUE(codec->accept(0, add_payloads({payload}, config.format())));
    gradient = memory.download<float>(memory.whole(Space::gradients));
    return first_byte;
  }
};

TEST_P(SignCodec, PacksTheFirstElementIntoTheTopBits) {
  SKIP_WITHOUT(GetParam());
  std::vector<float> two_bit{0.5F, -0.5F, 0.49F, 7};
  std::vector<float> one_bit = two_bit;
  EXPECT_EQ(round_trip(CodecKind::two_bit, two_bit), 0b11'10'00'11);
  EXPECT_THAT(two_bit, ElementsAre(0.5F, -0.5F, 0, 0.5F));
  EXPECT_EQ(round_trip(CodecKind::one_bit, one_bit), 0b0001'0000);
  EXPECT_THAT(one_bit, ElementsAre(-1, -1, -1, 1));
}

TEST_P(SignCodec, ANonFiniteGradientDoesNotVanish) {
  SKIP_WITHOUT(GetParam());
  for (const CodecKind kind : {CodecKind::one_bit, CodecKind::two_bit}) {
    for (const float bad : {NAN, INFINITY}) {
      std::vector<float> gradient{1, 2, bad, 3};
      round_trip(kind, gradient);
      EXPECT_TRUE(std::isnan(gradient[2]));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, SignCodec, ::testing::Values("reference", "cpu", "cuda_on_host", "gpu"),
                         [](const auto& p) { return p.param; });

}  // namespace
}  // namespace trainctl::testing

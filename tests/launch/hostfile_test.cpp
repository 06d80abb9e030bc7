#include "lib/training/launch/hostfile.h"

#include <gmock/gmock.h>

#include "lib/training/launch/interfaces.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Hostfile, ReadsBothFormsAsPeopleSaveThem) {
  const Sandbox box;
  const std::string path = box.write(
      "hosts", "\xEF\xBB\xBF# cluster\r\nAlpha\r\n\r\n  beta\tSlots = 2 # big\r\ngamma max_slots=1\r\nalpha");
  EXPECT_THAT(read_hostfile(path), ElementsAre("alpha", "beta", "beta", "gamma", "alpha"));
  EXPECT_THAT(read_hostfile(box.write("pasted", "a\rb\u00A0slots=2\n\uFEFFc\u200B\r\r\n")),
              ElementsAre("a", "b", "b", "c"));
}

TEST(Hostfile, AUsersNameKeepsItsCaseAndIsDroppedForThisHost) {
  const Sandbox box;
  EXPECT_THAT(place_ranks(read_hostfile(box.write("hosts", "Ann@Far.example\nAnn@Here slots=2")), 1, 2,
                          [](const std::string& name) { return name == "Ann@here"; }),
              ElementsAre("here", "Ann@far.example", "here"));
}

TEST(Hostfile, WhatIsUnclearIsRefusedByLine) {
  const Sandbox box;
  const auto refusal = [&](const std::string& text) {
    return refusal_of([&] { read_hostfile(box.write("hosts", text)); });
  };
  EXPECT_THAT(refusal("a\nb slots=0"), HasSubstr("hosts:2"));
  EXPECT_THAT(refusal("a b"), HasSubstr("one host a line"));
  EXPECT_THAT(refusal("a:22"), HasSubstr("port or a count"));
  for (const char* name : {"-oProxyCommand", "ann@-oProxyCommand", "ann@", "@a"})
    EXPECT_THAT(refusal(name), HasSubstr("not a host name"));
  EXPECT_THAT(refusal("a slots=2000000000"), HasSubstr("limit"));
  EXPECT_THAT(refusal("# none\n"), HasSubstr("names no host"));
  EXPECT_THAT(refusal(std::string("h\0\n\0", 4)), HasSubstr("UTF-16"));
}

TEST(Hostfile, Placement) {
  const auto is_here = [](const std::string& name) { return name == "here"; };
  EXPECT_THAT(place_ranks({"here", "b", "c", "d"}, 1, 3, is_here), ElementsAre("here", "b", "c", "d"));
  EXPECT_THAT(place_ranks({"here", "b", "c"}, 2, 3, is_here), ElementsAre("here", "b", "here", "b", "c"));
  EXPECT_THAT(place_ranks({"a", "here", "c"}, 1, 2, is_here), ElementsAre("here", "a", "c"));
  EXPECT_THAT(place_ranks({"a", "b"}, 1, 2, is_here), ElementsAre("localhost", "a", "b"));
  EXPECT_THAT(refusal_of([&] { place_ranks({"here"}, 1, 2, is_here); }), HasSubstr("1 slots for 2 workers"));
}

TEST(Hostfile, PlacementWithoutLostHosts) {
  const auto is_here = [](const std::string& name) { return name.ends_with("here"); };
  EXPECT_THAT(spare_slots({"ann@here", "ann@here", "b", "b", "c"}, {"here", "b"}, is_here),
              ElementsAre("here", "b", "c"));
  const std::vector<std::string> placed{"here", "s", "a", "b", "b"};
  EXPECT_THAT(without_hosts(placed, 2, {}, {"b"}), ElementsAre("here", "s", "a"));
  EXPECT_THAT(without_hosts(placed, 2, {"b", "x"}, {"b"}), ElementsAre("here", "s", "a", "x"));
  EXPECT_THAT(without_hosts(placed, 2, {}, {"s", "b"}), ElementsAre("here", "a", "a"));
  EXPECT_THAT(without_hosts(placed, 2, {"x"}, {"s"}), ElementsAre("here", "x", "a", "b", "b"));
  EXPECT_THAT(without_hosts(placed, 2, {}, {"s", "a", "b"}), ElementsAre("here", "here"));
}

TEST(Interfaces, OnlySubnetsThatLeadNowhereAreAvoided) {
  const auto lan = [](uint32_t subnet, uint32_t host) {
    return Interface{"eth0", 0x0A000000 + 256 * subnet + host, 24};
  };
  const Interface docker{"docker0", 0xAC110001, 16};
  EXPECT_THAT(misleading_subnets({{lan(0, 1), docker}, {lan(0, 2), docker}}), ElementsAre("172.17.0.0/16"));
  EXPECT_THAT(misleading_subnets({{lan(0, 1), docker}, {lan(0, 2)}}), ElementsAre("172.17.0.0/16"));
  EXPECT_THAT(misleading_subnets({{lan(0, 1), docker}, {lan(1, 1), docker}}), ElementsAre("172.17.0.0/16"));
  EXPECT_THAT(misleading_subnets({{lan(0, 1)}, {lan(0, 2), lan(1, 2)}, {lan(0, 3), lan(1, 3)}}),
              ElementsAre());
  EXPECT_THAT(misleading_subnets({{lan(0, 1), docker}}), ElementsAre());
  EXPECT_TRUE(lan(1, 9).is_among("ib0,10.0.0.0/23"));
  EXPECT_FALSE(lan(2, 9).is_among("ib0,10.0.0.0/23"));
}

}  // namespace
}  // namespace trainctl::testing

#include "lib/launch/mpirun.h"

#include <gmock/gmock.h>

#include <algorithm>

namespace trainctl::testing {
namespace {

TEST(Mpirun, LeavesRanksUnboundUnlessTheUserBindsThem) {
  const auto unbinds = [](const std::vector<std::string>& given) {
    const std::vector<std::string> none{"--bind-to", "none"};
    const Child::Setup setup = setup_of({.ranks = 2, .mpirun_arguments = given}, {"trainctl"});
    return !std::ranges::search(setup.command, none).empty();
  };
  EXPECT_TRUE(unbinds({}));
  EXPECT_TRUE(unbinds({"--map-by", "node"}));
  EXPECT_TRUE(unbinds({"-x", "DTYPE=a"}));
  EXPECT_TRUE(unbinds({"-x", "MODES=fast,pe=1"}));
  EXPECT_TRUE(unbinds({"--wdir", "/srv/how-to-bind-to-cores"}));
  EXPECT_FALSE(unbinds({"--bind-to", "core"}));
  EXPECT_FALSE(unbinds({"--map-by", "slot:PE=2"}));
  EXPECT_FALSE(unbinds({"--map-by", "node:span,pe=2"}));
}

}  // namespace
}  // namespace trainctl::testing

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;

TEST(Files, APipeIsRefusedRatherThanWaitedOn) {
  const Sandbox box;
  ASSERT_EQ(::mkfifo((box / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal_of([&] { read_file(box / "pipe", 10); }), HasSubstr("not a regular file"));
}

TEST(Files, AFailedWriteKeepsTheOldContent) {
  const Sandbox box;
  box.write("kept", "old");
  fs::create_symlink("/dev/full", box / ".kept.partial");
  EXPECT_THAT([&] { write_file_atomically(box / "kept", {bytes_of(std::string("new"))}); },
              ::testing::ThrowsMessage<Error>(HasSubstr("No space left")));
  EXPECT_EQ(read_text(box / "kept"), "old");
  EXPECT_FALSE(fs::is_symlink(box / ".kept.partial"));
}

}  // namespace
}  // namespace trainctl::testing

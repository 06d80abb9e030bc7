#include "tests/support/plugins.h"

#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

fs::path python_folder() { return fs::read_symlink("/proc/self/exe").parent_path() / "python"; }

/// Before any test starts a thread.
class PythonOnThePath final : public ::testing::Environment {
  void SetUp() override {
    const char* path = std::getenv("PATH");
    ::setenv("PATH", fmt::format("{}:{}", python_folder().string(), path != nullptr ? path : "").c_str(), 1);
  }
};

const auto* const kRegistered = ::testing::AddGlobalTestEnvironment(new PythonOnThePath);

}  // namespace

bool has_numpy() { return fs::exists(python_folder() / "python3"); }

}  // namespace trainctl::testing

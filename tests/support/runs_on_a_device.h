#pragma once

#include "tests/support/backends.h"
#include "tests/support/jobs.h"

namespace trainctl::testing {

/// Small runs, with ranks as threads, on the test device that the parameter names.
class RunsOnADevice : public ::testing::TestWithParam<std::string> {
 protected:
  explicit RunsOnADevice(std::string common_flags) : common_flags_(std::move(common_flags)) {}

  void SetUp() override { SKIP_WITHOUT(GetParam()); }
  static std::string replicas(int count) { return replicas_on(GetParam(), count); }
  nlohmann::json train(const std::string& folder, const std::string& flags) {
    return train_in_process(box, folder, GetParam(), common_flags_ + flags);
  }
  /// Returns the exit status.
  int train_until(const std::function<int()>& stop_signal, const std::string& folder,
                  const std::string& flags) {
    return run_in_process(common_flags_ + flags + " --output-dir " + box / folder, hardware_of(GetParam()),
                          stop_signal);
  }
  std::string model(const std::string& folder) const { return box / (folder + "/model.safetensors"); }
  double difference(const std::string& a, const std::string& b) const {
    return largest_difference(model(a), model(b));
  }

  Sandbox box;

 private:
  std::string common_flags_;
};

}  // namespace trainctl::testing

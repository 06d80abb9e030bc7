#include "lib/backend/cpu/cpu_device.h"

#include <fmt/core.h>
#include <hwy/highway.h>

#include <fstream>

#include "lib/backend/cpu/conv_engine.h"
#include "lib/backend/cpu/prepare.h"
#include "lib/core/text.h"

namespace trainctl {
namespace {

std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) return split(line, ":").back();
  }
  return "CPU";
}

class CpuDevice final : public HostDevice {
 public:
  explicit CpuDevice(int threads) : context_(*this, threads) {}

  DeviceInfo info() const override {
    return {.backend = "cpu",
            .name = fmt::format("{} ({})", processor_name(), context_.rows.instruction_set),
            .threads = context_.threads(),
            .target = kCpuTarget,
            .libraries = {{"onednn", cpu::onednn_version()},
                          {"highway", fmt::format("{}.{}.{}", HWY_MAJOR, HWY_MINOR, HWY_PATCH)}}};
  }

  Kernel prepare(const Op& op, const Memory& memory) override {
    cpu::ScratchPlan scratch(context_);
    return std::visit([&](const auto& concrete) { return cpu::prepare(concrete, memory, scratch); }, op);
  }

 private:
  cpu::Context context_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace trainctl

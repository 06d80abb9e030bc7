#include "lib/engine/backend/cpu/cpu_device.h"

#include <fmt/core.h>
#include <hwy/highway.h>

#include <fstream>

#include <omp.h>
#include <sched.h>
#include "lib/base/core/error.h"
#include "lib/base/core/stopwatch.h"
#include "lib/base/text/text.h"
#include "lib/engine/backend/cpu/conv_plan.h"
#include "lib/engine/backend/cpu/prepare.h"
#include "lib/engine/backend/host_device.h"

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
  explicit CpuDevice(int threads) : context_(threads) {}

  DeviceInfo info() const override {
    return {.backend = "cpu",
            .name = fmt::format("{} ({})", processor_name(), context_.rows.instruction_set),
            .threads = context_.threads(),
            .target = kCpuTarget,
            .libraries = {{"onednn", cpu::onednn_version()},
                          {"highway", fmt::format("{}.{}.{}", HWY_MAJOR, HWY_MINOR, HWY_PATCH)}},
            .multiplies_bfloat16 = cpu::has_bfloat16_instructions()};
  }

  Kernel prepare(const Op& op, const Memory& memory) override {
    cpu::ScratchPlan scratch(context_);
    return prepare(op, memory, scratch);
  }

  std::optional<int64_t> tasks_of(const Op& op, const Memory& memory) override {
    cpu::ScratchPlan scratch(context_);
    prepare(op, memory, scratch);
    return scratch.tasks;
  }

  OpMethod method_of(const Op& op) const override {
    if (const auto* c = std::get_if<op::ConvForward>(&op)) return cpu::method_for(cpu::shape_of(*c));
    if (const auto* c = std::get_if<op::ConvBackward>(&op)) return cpu::method_for(cpu::shape_of(*c));
    return {};
  }

  std::optional<double> measure_peak(bool bfloat16) override {
    if (bfloat16 && cpu::has_matrix_instructions()) return std::nullopt;
    const auto spin =
        bfloat16 && cpu::has_paired_instructions() ? context_.matrix.bfloat16.spin : context_.matrix.spin;
    constexpr int kRounds = 5'000'000;
    std::vector<double> flops(context_.threads());
    const Stopwatch watch;
    context_.parallel_for(context_.threads(), [&](int64_t, int thread) { flops[thread] = spin(kRounds); });
    return flops.front() * context_.threads() / watch.seconds();
  }

 private:
  static Kernel prepare(const Op& op, const Memory& memory, cpu::ScratchPlan& scratch) {
    return std::visit(
        [&](const auto& concrete) -> Kernel {
          if constexpr (requires { cpu::prepare(concrete, memory, scratch); }) {
            return cpu::prepare(concrete, memory, scratch);
          } else {
            fail_unplanned_op();
          }
        },
        op);
  }

  cpu::Context context_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(int threads) { return std::make_unique<CpuDevice>(threads); }

void undo_openmp_binding() {
  if (omp_get_proc_bind() == omp_proc_bind_false) return;
  cpu_set_t all{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> processors(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, processors.data());
    for (const int processor : processors) CPU_SET(processor, &all);
  }
  if (CPU_COUNT(&all) > 0) ::sched_setaffinity(0, sizeof(all), &all);
}

}  // namespace trainctl

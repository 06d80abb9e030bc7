#include "lib/backend/ref/ref_device.h"

#include "lib/backend/ref/ref_ops.h"

namespace trainctl {
namespace {

class ReferenceDevice final : public HostDevice {
 public:
  explicit ReferenceDevice(Target target) : target_(target) {}

  DeviceInfo info() const override { return {"reference", "plain loops", 1, false, target_, {}}; }

  Kernel prepare(const Op& op, const Memory& memory) override {
    return [op, &memory] { std::visit([&](const auto& concrete) { ref::run(concrete, memory); }, op); };
  }

 private:
  Target target_;
};

}  // namespace

std::unique_ptr<Device> make_reference_device(Target target) {
  return std::make_unique<ReferenceDevice>(target);
}

}  // namespace trainctl

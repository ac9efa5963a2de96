#include <gmock/gmock.h>

#include <sstream>

#include "tests/support/devices.h"
#include "tests/support/emulated_cuda/memory_limit.h"
#include "worker/compute/primitives.h"
#include "worker/parity/self_test.h"

namespace thaw {
namespace {

using testing::HasSubstr;

class ParityTest : public testing::TestWithParam<NamedDevice> {};

// On the CPU, this shows that a check gives the same finite numbers twice.
TEST_P(ParityTest, EveryOperationAgreesWithTheCpu) {
  for (const ParityCheck& check : AllParityChecks()) {
    SCOPED_TRACE(check.family + ": " + check.operation);
    const absl::StatusOr<double> error = ParityError(check, *GetParam().device);
    EXPECT_TRUE(error.ok()) << error.status();
    EXPECT_LE(error.value_or(0), check.tolerance);
  }
}

TEST_P(ParityTest, PassesTheTestAtStart) {
  EXPECT_EQ(VerifyDevice(*GetParam().device), absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Devices, ParityTest, testing::ValuesIn(AllDevices()),
                         testing::PrintToStringParamName());

// Has one family of its own, which is in fact the CPU's.
class OneFamilyDevice : public Device {
 public:
  OneFamilyDevice() : Device("Card") { Add("own", std::make_unique<Family>()); }
  int64_t FreeBytes() const override { return 2e9; }
};

template <int kThousandths>
absl::StatusOr<Trial> OffBy(const Device& device, int /*scale*/) {
  const float error = kThousandths < 0 ? NAN : kThousandths * 1e-3F;
  return Trial{{&device == &CpuDevice() ? 1 : 1 + error}, 500, 2};
}

TEST(SelfTest, RefusesADeviceThatDisagreesAndSaysWhere) {
  const OneFamilyDevice device;
  const ParityCheck near{"own", "near", 1e-2, "images", OffBy<1>};
  const ParityCheck far{"own", "far", 1e-2, "images", OffBy<30>};
  EXPECT_TRUE(VerifyDevice(device, {{near}}).ok());
  EXPECT_EQ(VerifyDevice(device, {{near, far}}).message(),
            "Card failed its self-test in own, far: it differs from the CPU by 3.0e-02, more than "
            "1e-02");
  EXPECT_FALSE(VerifyDevice(device, {{{"own", "lost", 1e-2, "images", OffBy<-1>}}}).ok());
  EXPECT_EQ(VerifyDevice(device, {}).message(), "Card has no parity check for own");

  std::ostringstream table;
  EXPECT_FALSE(PrintSelfTest(device, table, {{far, near}}).ok());
  EXPECT_THAT(table.str(), testing::ContainsRegex("own: far +3.0e-02 +1e-02 +FAILED"));
  EXPECT_THAT(table.str(), testing::ContainsRegex("own: near +1.0e-03 +1e-02 +ok +250 images/s"));
}

TEST(Device, LendsTheCpusFamilyWhereItHasNone) {
  EXPECT_EQ(&OneFamilyDevice().Get<Primitives>(), &Primitives::OnCpu());
  EXPECT_NE(&EmulatedGpu().Get<Primitives>(), &Primitives::OnCpu());
  EXPECT_GT(CpuDevice().FreeBytes(), 1e6);
}

TEST(Device, ShrinksItsBatchesWhenAnAllocationFails) {
  const std::vector<float> matrix(400 * 1000, 0.5F);
  std::vector<float> sums(400);
  const Primitives& primitives = EmulatedGpu().Get<Primitives>();
  {
    const emulation::MemoryLimit limit(60'000);  // The first batch would take 800,000.
    ASSERT_TRUE(primitives.SumRows(matrix, sums).ok());
    EXPECT_THAT(sums, testing::Each(500));
  }
  const emulation::MemoryLimit limit(5'000);
  const absl::Status status = primitives.SumRows(matrix, sums);
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(std::string(status.message()), HasSubstr("Emulated GPU: out of memory"));
}

}  // namespace
}  // namespace thaw

// The real programs, installed beside the emulated module as if the machine had two GPUs.

#include <gtest/gtest.h>

#include "tests/support/program.h"

namespace thaw {
namespace {

namespace fs = std::filesystem;

class Installation : public testing::Test {
 protected:
  Installation() {
    fs::create_directory(dir / "bin");
    for (const char* name : {"thaw", "thaw-server", "thaw-worker"}) {
      fs::copy(fs::path(PROGRAM_DIR) / name, dir / "bin");
    }
    fs::copy(EMULATED_MODULE, dir / "bin/libthaw-cuda.so");
    fs::create_symlink(EMULATED_MODULE, dir / "bin/libcuda.so.1");  // Only its presence counts.
    dir.Write("model.txt", "0 0 0 6 1\n14 0 0 5 1\n0 10 3 4 1\n");
    EXPECT_EQ(
        Execute({"bin/thaw", "simulate", "--models", "model.txt", "--count", "40", "--box", "24",
                 "--pixel-size", "4", "--snr", "1", "--device", "cpu", "--out", "data"}),
        0)
        << err;
  }

  // As for env(1): variables, then a command. Sets `err`, and returns the exit status.
  int Execute(std::vector<std::string> words) {
    words.insert(words.begin(), "LD_LIBRARY_PATH=" + (dir / "bin").string());
    Program program("/usr/bin/env", words, dir);
    const int status = program.Wait();
    err = program.err();
    return status;
  }

  int Reconstruct(const std::string& variable, const std::vector<std::string>& flags = {}) {
    std::vector<std::string> words = {variable,          "bin/thaw", "reconstruct", "--particles",
                                      "data/truth.star", "--out",    "out"};
    words.insert(words.end(), flags.begin(), flags.end());
    return Execute(words);
  }

  bool RanOn(const std::string& device) const {
    return dir.Read("out/summary.json").find(R"("device": ")" + device + '"') != std::string::npos;
  }
  bool Said(const std::string& words) const { return err.find(words) != std::string::npos; }

  Scratch dir;
  std::string err;
};

TEST_F(Installation, UsesTheGpusThatItFinds) {
  ASSERT_EQ(Reconstruct("OMP_NUM_THREADS=2"), 0) << err;
  EXPECT_TRUE(RanOn("Emulated GPU")) << dir.Read("out/summary.json");
  EXPECT_EQ(Reconstruct("OMP_NUM_THREADS=2", {"--device", "2"}), 2);
  EXPECT_TRUE(Said("from 0 to 1")) << err;
}

TEST_F(Installation, UsesTheCpuIfTheGpusFailTheirSelfTest) {
  ASSERT_EQ(Reconstruct("THAW_EMULATED_BYTES=0"), 0) << err;
  EXPECT_TRUE(RanOn("CPU"));
  EXPECT_TRUE(Said("Emulated GPU failed its self-test in")) << err;
  // The user who asks for a GPU gets no other.
  fs::remove_all(dir / "out");
  EXPECT_NE(Reconstruct("THAW_EMULATED_BYTES=0", {"--device", "gpu"}), 0);
}

TEST_F(Installation, UsesTheCpuWithoutTheModule) {
  fs::remove(dir / "bin/libthaw-cuda.so");
  ASSERT_EQ(Reconstruct("OMP_NUM_THREADS=2"), 0) << err;
  EXPECT_TRUE(RanOn("CPU"));
  EXPECT_EQ(Reconstruct("OMP_NUM_THREADS=2", {"--device", "gpu"}), 2);
  EXPECT_TRUE(Said("built without CUDA")) << err;
}

}  // namespace
}  // namespace thaw

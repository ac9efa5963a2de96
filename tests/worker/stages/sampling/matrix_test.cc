#include <gtest/gtest.h>

#include <cmath>

#include "absl/strings/match.h"
#include "worker/io/likelihood_matrix.h"
#include "worker/io/npy.h"

namespace thaw::io {
namespace {

absl::StatusOr<LikelihoodMatrix> Read(const std::string& bytes,
                                      std::optional<MatrixValues> values = {}) {
  return ReadLikelihoodMatrix(FileFromString("matrix", bytes), values);
}

TEST(LikelihoodMatrixTest, EverySpellingGivesTheSameLogs) {
  const std::vector<double> logs = {-1.5, -2, 0.25, -INFINITY, -3, -4.5};
  for (const std::string& bytes : std::vector<std::string>{
           EncodeNpy(logs, {3, 2}),
           "-1.5,-2\n0.25,-inf\n-3,-4.5",
           "\xEF\xBB\xBF-1.5\t-2\t\r\n0.25\t-Inf\t\r\n-3\t-4.5\t\r\n\t\t\r\n",
           "# from savetxt\n  -1.5e+00   -2\n   2.5e-01 -inf\n\n -3 -4.5\n",
           "Run 7, second try\n\nopen;closed\n-1,5;-2\n+0,25;-inf\n−3;-4,5\n",
           "\"-1,5\",\"-2\"\n\"0,25\",\"-inf\"\n\"-3\",\"-4,5\"\n",
           "0,1\n-1.5,-2\n0.25,-inf\n-3,-4.5\n",
           ",0,1\n0,-1.5,-2\n1,0.25,-inf\n2,,\n5,-3,-4.5\n",
           "\"\",\"V1\",\"V2\"\n\"1\",-1.5,-2\n\"2\",0.25,-Inf\n\"3\",NA,NA\n\"4\",-3,-4.5\n",
           "image,1,2\n1@a.mrcs,-1.5,-2\n\"2@a,b.mrcs\",0.25,-inf\n3@a.mrcs,-3,-4.5\n",
       }) {
    const absl::StatusOr<LikelihoodMatrix> matrix = Read(bytes);
    ASSERT_TRUE(matrix.ok()) << matrix.status() << "\n" << bytes;
    EXPECT_EQ(matrix->models, 2) << bytes;
    EXPECT_EQ(matrix->logs, logs) << bytes;
  }
}

TEST(LikelihoodMatrixTest, ValuesFromZeroToOneAreProbabilities) {
  const std::string text = "1,0\n0.5,1e-999\n";
  EXPECT_EQ(Read(text).value().logs, (std::vector<double>{0, -INFINITY, std::log(0.5), -INFINITY}));
  EXPECT_EQ(Read(text, MatrixValues::kLogs).value().logs, (std::vector<double>{1, 0, 0.5, 0}));
}

TEST(LikelihoodMatrixTest, LogsWithALargeOffsetStayLogs) {
  EXPECT_EQ(Read("1000.5,1003\n2001,2000\n").value().logs[1], 1003);
}

TEST(LikelihoodMatrixTest, RowsWithNanAreLeftOutAndCounted) {
  const LikelihoodMatrix matrix = Read("-1,-2\nnan,nan\n-3,nan\n-5,-6\n").value();
  EXPECT_EQ(matrix.logs, (std::vector<double>{-1, -2, -5, -6}));
  EXPECT_EQ(matrix.rows_left_out, 2);
  ASSERT_EQ(matrix.warnings.size(), 1);
  EXPECT_TRUE(absl::StrContains(matrix.warnings[0], "line 2"));
}

TEST(LikelihoodMatrixTest, BadInputNamesThePlaceAndTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "is empty"},
      {"a,b\nc,d\n", "no row of plain numbers; line 2 is 'c,d'"},
      {"a,b,c\n-1,-2,\n-3,-4,\n", "line 1 names 3 columns, but the rows have 2"},
      {"-1,-2\n#DIV/0!,-4\n", "line 2, column 1"},
      {"-1,-2\n-3\n", "line 2"},
      {"-1,-2,-3\n-1,-2\n-1,-2,-3\n", "line 2 has 2 numbers, but line 1 has 3"},
      {"-1,-2.O\n-3,-4\n", "line 1, column 2: '-2.O' is not a number"},
      {"-1,-2\n-3,-4\nTotal,-6\n", "line 3, column 1"},
      {"-1,-2,-3\n-1,,-3\n", "line 2, column 2: an empty cell"},
      {"-1,234\t-2.5\n-3.5\t-4.5\n", "'-1,234' is not a number"},
      {"-1,-2\n-3,inf\n", "line 2 has inf for model 2"},
      {"0.5,0.5\n0,0\n", "line 2 gives every model a probability of zero"},
      {"nan,nan\n", "no particle is left"},
      {"0.5,30\n2,0.1\n", "line 1 has 30 for model 2; say what it holds with --matrix-values"},
      {"0.5,0.5\n0.2,0.8\n0.9,-1e-9\n", "look like probabilities, but line 3"},
      {"PK\x03\x04 and so on", "archive"},
      {EncodeNpy(std::vector<double>(4), {4}), "two axes"},
      {EncodeNpy({}, {0, 3}), "holds no numbers"},
      {EncodeNpy(std::vector<double>{-1, -2, -INFINITY, -INFINITY}, {2, 2}), "row 2"},
  };
  for (const auto& [bytes, cause] : cases) {
    const absl::Status status = Read(bytes).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << cause;
    EXPECT_TRUE(absl::StartsWith(status.message(), "matrix: ")) << status;
    EXPECT_TRUE(absl::StrContains(status.message(), cause)) << status << "\nlacks: " << cause;
  }
  EXPECT_FALSE(Read("0.5,-1\n", MatrixValues::kProbabilities).ok());
}

}  // namespace
}  // namespace thaw::io

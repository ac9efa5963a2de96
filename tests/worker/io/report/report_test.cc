#include "worker/io/report/report.h"

#include <gtest/gtest.h>
#include <png.h>

#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "worker/io/report/chart.h"
#include "worker/io/report/handover.h"

namespace thaw::report {
namespace {

Section EveryBlock(const std::string& text) {
  const Chart chart{.x = {text}, .y = {text}, .layers = {{Mark::kLine, text, {0, 1}, {2, 3}}}};
  return {text,
          {Heading{text}, Paragraph{text}, Warning{text}, Facts{{{text, text}}},
           Table{text, {text}, {{text}}}, Draw(text, text, chart), Figure{text, text, text},
           Gallery{text, {{{text}, text}}}}};
}

std::string Page(const std::string& text) {
  return RenderHtml(text, text, std::vector{EveryBlock(text), EveryBlock(text)});
}

TEST(ReportTest, TextAddsNoTagAndEndsNoAttribute) {
  const std::string plain = Page("name");
  const std::string marked = Page("\"></script><b title=\"x\">&amp;");
  for (const char syntax : {'<', '>', '"'}) {
    EXPECT_EQ(std::ranges::count(marked, syntax), std::ranges::count(plain, syntax)) << syntax;
  }
  EXPECT_TRUE(absl::StrContains(marked, "&lt;b title=&quot;x&quot;&gt;&amp;amp;"));
}

TEST(ReportTest, ChartLeavesOutPointsThatAreNotFinite) {
  const Chart chart{.layers = {{Mark::kPoints, "", {1, 2, 3}, {5, NAN, INFINITY}}}};
  EXPECT_TRUE(absl::StrContains(Draw("", "", chart).vega_json, R"("values":[{"x":1.0,"y":5.0}])"));
}

TEST(ReportTest, ChartLeavesOutWhatALogarithmicAxisCannotShow) {
  const Chart chart{.y = {.logarithmic = true},
                    .layers = {{Mark::kPoints, "", {1, 2, 3}, {5, 0, -1}}}};
  EXPECT_TRUE(absl::StrContains(Draw("", "", chart).vega_json, R"("values":[{"x":1.0,"y":5.0}])"));
}

TEST(ReportTest, ALongLegendWraps) {
  Chart chart;
  chart.layers.assign(6, {Mark::kLine, std::string(25, 'a')});
  EXPECT_TRUE(absl::StrContains(Draw("", "", chart).vega_json, R"("columns":2)"));
}

TEST(ReportTest, PngHoldsTheClampedPixels) {
  const std::string png = *GreyPng(std::vector<float>{-9, -1, 0.5, 1, 9, NAN}, 3, -1, 1);
  png_image image{.version = PNG_IMAGE_VERSION};
  ASSERT_NE(png_image_begin_read_from_memory(&image, png.data(), png.size()), 0);
  ASSERT_EQ(image.width, 3);
  ASSERT_EQ(image.height, 2);
  std::vector<uint8_t> grey(6);
  ASSERT_NE(png_image_finish_read(&image, nullptr, grey.data(), 0, nullptr), 0);
  EXPECT_EQ(grey, (std::vector<uint8_t>{0, 0, 191, 255, 255, 128}));
}

TEST(HandoverTest, SavedSectionsGiveTheSamePage) {
  const Handover saved{"abc", {"open", "Å"}, R"({"band":6.4})", {EveryBlock("Å <1>")}};
  const absl::StatusOr<Handover> read = ParseHandover("file", SerializeHandover(saved));
  ASSERT_TRUE(read.ok()) << read.status();
  EXPECT_EQ(read->matrix_sha256, saved.matrix_sha256);
  EXPECT_EQ(read->model_names, saved.model_names);
  EXPECT_EQ(read->summary_json, saved.summary_json);
  EXPECT_EQ(RenderHtml("", "", read->sections), RenderHtml("", "", saved.sections));
}

TEST(HandoverTest, NameThatIsNotUtf8IsStillSaved) {
  const auto read = ParseHandover("file", SerializeHandover({.model_names = {"caf\xE9.pdb"}}));
  EXPECT_EQ(read.value().model_names[0], "caf\uFFFD.pdb");
}

TEST(HandoverTest, DamagedFileIsRefusedByName) {
  const std::string good = SerializeHandover({.sections = {EveryBlock("x")}});
  const std::string deep = std::string(100000, '[') + std::string(100000, ']');
  for (const std::string& bad :
       {good.substr(0, good.size() / 2), std::string("[]"),
        absl::StrReplaceAll(good, {{"\"version\":1", "\"version\":2"}}),
        absl::StrReplaceAll(good, {{"\"heading\"", "\"html\""}}),
        absl::StrReplaceAll(good, {{"eA==", "<b>"}}),
        absl::StrReplaceAll(good, {{"\"summary\":{}", "\"summary\":" + deep}})}) {
    const absl::Status status = ParseHandover("notes.json", bad).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_TRUE(absl::StrContains(status.message(), "notes.json"));
  }
}

}  // namespace
}  // namespace thaw::report

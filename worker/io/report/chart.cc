#include "worker/io/report/chart.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"

namespace thaw::report {
namespace {

using Json = nlohmann::json;

// Told apart with any common kind of colour blindness.
constexpr std::array kPalette = {"#1b6ca8", "#d55e00", "#009e73", "#cc79a7",
                                 "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31"};

const char* Colour(const Layer& layer) {
  return layer.colour < 0 ? "#66727f" : kPalette[layer.colour % kPalette.size()];
}

bool IsRange(Mark mark) { return mark == Mark::kBand || mark == Mark::kIntervals; }

double Spacing(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  std::ranges::sort(values);
  const size_t distinct = std::unique(values.begin(), values.end()) - values.begin();
  return distinct < 2 ? 1 : (values[distinct - 1] - values[0]) / (distinct - 1);
}

// Each point is a box from (x, y) to (x2, y2), so that one pair of scales serves every mark.
Json Points(const Layer& layer, const Chart& chart) {
  const auto shortened = [](double value) {
    return std::strtod(absl::StrCat(value).c_str(), nullptr);
  };
  const bool cells = layer.mark == Mark::kCells;
  const bool bars = layer.mark == Mark::kBars;
  const double half_width = cells || bars ? Spacing(layer.x) * (cells ? 0.5 : 0.42) : 0;
  const double half_height = cells ? Spacing(layer.y) / 2 : 0;
  Json points = Json::array();
  for (size_t i = 0; i < std::min(layer.x.size(), layer.y.size()); ++i) {
    const double z = i < layer.z.size() ? layer.z[i] : 0;
    if (!std::isfinite(layer.x[i] + layer.y[i] + z)) continue;
    // One such point would blank the whole chart.
    if ((chart.x.logarithmic && layer.x[i] <= 0) || (chart.y.logarithmic && layer.y[i] <= 0))
      continue;
    Json& point = points.emplace_back();
    point["x"] = shortened(layer.x[i] - half_width);
    point["y"] = shortened(layer.y[i] - half_height);
    if (cells || bars) point["x2"] = shortened(layer.x[i] + half_width);
    if (cells || bars) point["y2"] = cells ? shortened(layer.y[i] + half_height) : 0;
    if (cells || IsRange(layer.mark)) point[cells ? "z" : "y2"] = shortened(z);
    if (i < layer.texts.size()) point["text"] = layer.texts[i];
  }
  return points;
}

Json Marks(const Layer& layer, const std::string& data) {
  Json look;
  const auto bind = [&](const char* channel, const char* scale, const char* field) {
    look[channel] = {{"scale", scale}, {"field", field}};
  };
  const auto set = [&](const char* channel, Json value) {
    look[channel]["value"] = std::move(value);
  };
  bind("x", "x", "x");
  bind("y", "y", "y");
  const char* type = "line";
  switch (layer.mark) {
    case Mark::kLine:
    case Mark::kThinLine:
    case Mark::kDashed:
      set("stroke", Colour(layer));
      set("strokeJoin", "round");
      set("strokeWidth", layer.mark == Mark::kLine ? 2.2 : 1.0);
      if (layer.mark == Mark::kThinLine) set("opacity", 0.7);
      if (layer.mark == Mark::kDashed) set("strokeDash", Json::array({5, 4}));
      break;
    case Mark::kPoints:
      type = "symbol";
      set("fill", Colour(layer));
      set("size", layer.x.size() > 60 ? 12 : 42);
      break;
    case Mark::kLabels:
      type = "text";
      look["text"]["field"] = "text";
      set("fill", layer.colour < 0 ? "white" : Colour(layer));
      set("align", "center");
      set("dy", -6);
      set("fontSize", 13);
      set("fontWeight", "bold");
      break;
    case Mark::kBand:
      type = "area";
      bind("y2", "y", "y2");
      set("fill", Colour(layer));
      set("opacity", 0.2);
      break;
    case Mark::kIntervals:
      type = "rule";
      bind("y2", "y", "y2");
      set("stroke", Colour(layer));
      set("strokeWidth", 1.5);
      break;
    case Mark::kBars:
    case Mark::kCells:
      type = "rect";
      bind("x2", "x", "x2");
      bind("y2", "y", "y2");
      if (layer.mark == Mark::kBars) {
        set("fill", Colour(layer));
        set("opacity", 0.6);
      } else {
        bind("fill", "z", "z");
        bind("stroke", "z", "z");  // Closes the seams between cells.
      }
      break;
  }
  Json marks = {{"type", type}};
  marks["from"]["data"] = data;
  marks["encode"]["update"] = std::move(look);
  return marks;
}

void AddAxis(const std::string& name, const Axis& axis, const Chart& chart, Json& spec) {
  const bool is_x = name == "x";
  const bool tight = std::ranges::count(chart.layers, Mark::kCells, &Layer::mark) > 0;
  Json scale = {{"name", name},
                {"type", axis.logarithmic ? "log" : "linear"},
                {"range", is_x ? "width" : "height"},
                {"nice", !tight && !is_x},
                {"zero", axis.from_zero && !axis.logarithmic}};
  if (is_x && !tight) scale["padding"] = 8;
  for (const Json& data : spec["data"]) {
    for (const std::string& field : {name, name + "2"}) {
      scale["domain"]["fields"].push_back({{"data", data["name"]}, {"field", field}});
    }
  }
  spec["scales"].push_back(std::move(scale));
  Json guide = {{"scale", name},
                {"orient", is_x ? "bottom" : "left"},
                {"title", axis.title},
                {"grid", !is_x && !tight},
                {"tickCount", is_x ? chart.width_pixels / 70 : chart.height_pixels / 50}};
  if (axis.whole_numbers) guide.update({{"tickMinStep", 1}, {"format", ",d"}});
  if (!axis.names.empty()) {
    guide.erase("tickMinStep");  // With it, Vega drops every other name.
    for (size_t i = 0; i < axis.names.size(); ++i) guide["values"].push_back(i);
    spec["scales"].back().update({{"nice", false}, {"padding", 8}});
    spec["scales"].push_back({{"name", name + "names"},
                              {"type", "ordinal"},
                              {"domain", guide["values"]},
                              {"range", axis.names}});
    guide["encode"]["labels"]["update"]["text"] = {{"scale", name + "names"}, {"field", "value"}};
    guide.update({{"grid", false}, {"labelOverlap", false}, {"tickCount", axis.names.size()}});
  }
  spec["axes"].push_back(std::move(guide));
}

// As many as fit above the chart, since a legend that is too wide would squeeze it.
size_t LegendColumns(const std::vector<std::string>& labels, int width_pixels) {
  constexpr int kLetterPixels = 6;
  constexpr int kSymbolPixels = 26;
  constexpr int kAxisPixels = 60;
  for (size_t columns = labels.size(); columns > 1; --columns) {
    std::vector<size_t> letters(columns);
    for (size_t i = 0; i < labels.size(); ++i) {
      letters[i % columns] = std::max(letters[i % columns], labels[i].size());
    }
    size_t pixels = kAxisPixels;
    for (const size_t count : letters) pixels += kSymbolPixels + count * kLetterPixels;
    if (pixels <= width_pixels) return columns;
  }
  return 1;
}

constexpr const char* kFrame = R"({
  "autosize": {"type": "fit", "contains": "padding"}, "padding": 6, "background": "white",
  "data": [], "scales": [], "axes": [], "legends": [], "marks": [],
  "config": {
    "axis": {"labelFontSize": 12, "titleFontSize": 13, "titleFontWeight": "normal",
             "titlePadding": 8, "labelLimit": 320,
             "labelOverlap": true, "labelColor": "#46525e",
             "titleColor": "#1c2733", "gridColor": "#e8edf2", "domainColor": "#9aa5b1",
             "tickColor": "#9aa5b1"},
    "legend": {"labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal",
               "labelColor": "#1c2733", "labelLimit": 400, "symbolType": "square", "offset": 8}}})";

}  // namespace

std::array<float, 3> PaletteColour(int index) {
  const int64_t code = std::strtol(kPalette[index % kPalette.size()] + 1, nullptr, 16);
  return {(code >> 16) / 255.0F, (code >> 8 & 255) / 255.0F, (code & 255) / 255.0F};
}

Figure Draw(std::string name, std::string caption, const Chart& chart) {
  Json spec = Json::parse(kFrame);
  spec["width"] = chart.width_pixels;
  spec["height"] = chart.height_pixels;
  Json key = {{"name", "key"}, {"type", "ordinal"}};
  for (const Layer& layer : chart.layers) {
    const std::string data = absl::StrCat("layer", spec["data"].size());
    spec["data"].push_back({{"name", data}, {"values", Points(layer, chart)}});
    spec["marks"].push_back(Marks(layer, data));
    if (layer.mark == Mark::kCells) {
      Json scale = Json::parse(R"({"name": "z", "zero": false, "range": {"scheme": "viridis"}})");
      scale["domain"] = {{"data", data}, {"field", "z"}};
      spec["scales"].push_back(std::move(scale));
      spec["legends"].push_back({{"fill", "z"},
                                 {"title", layer.label},
                                 {"titleOrient", "right"},
                                 {"gradientLength", chart.height_pixels - 70}});
    } else if (!layer.label.empty()) {
      key["domain"].push_back(layer.label);
      key["range"].push_back(absl::StrCat(Colour(layer), layer.mark == Mark::kBand ? "44" : ""));
    }
  }
  if (key.contains("domain")) {
    spec["legends"].push_back({{"fill", "key"},
                               {"orient", "top"},
                               {"direction", "horizontal"},
                               {"gridAlign", "each"},
                               {"columns", LegendColumns(key["domain"], chart.width_pixels)}});
    spec["scales"].push_back(std::move(key));
  }
  AddAxis("x", chart.x, chart, spec);
  AddAxis("y", chart.y, chart, spec);
  return {std::move(name), std::move(caption),
          spec.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

}  // namespace thaw::report

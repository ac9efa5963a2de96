#pragma once

// A job's report.html: one file that needs no network. Stages describe their findings as
// sections, which are plain data. Every string is shown as text, never as markup, and the page
// may neither load anything nor run any script but its own, so a section read from disk is safe.

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace thaw::report {

struct Heading {
  std::string text;
};

struct Paragraph {
  std::string text;
};

// A paragraph that the reader must not miss.
struct Warning {
  std::string text;
};

// Headline figures, shown as a row of tiles.
struct Facts {
  struct Fact {
    std::string label;
    std::string value;  // With its unit.
  };
  std::vector<Fact> facts;
};

struct Table {
  std::string caption;
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
};

// Drawn in the browser, with a link that saves it as SVG. chart.h makes the usual kinds.
// Neighbouring figures share a line where they fit.
struct Figure {
  std::string name;  // Of the saved file, without ".svg".
  std::string caption;
  std::string vega_json;  // Vega 5 with inline data; the geo, force and hierarchy packs are absent.
};

struct Gallery {
  // Pictures that stand side by side above one caption.
  struct Item {
    std::vector<std::string> pngs;
    std::string caption;
  };
  std::string caption;
  std::vector<Item> items;
  bool wide = false;  // Three pictures fill a line.
};

using Block = std::variant<Heading, Paragraph, Warning, Facts, Table, Figure, Gallery>;

struct Section {
  std::string title;
  std::vector<Block> blocks;
};

std::string RenderHtml(std::string_view title, std::string_view subtitle,
                       std::span<const Section> sections);

// An 8-bit PNG of row-major pixels, the first row at the top. Values are clamped to [black, white].
absl::StatusOr<std::string> GreyPng(std::span<const float> pixels, int width, float black,
                                    float white);

// The same of red, green and blue in turn, each from 0 to 1.
absl::StatusOr<std::string> ColourPng(std::span<const float> channels, int width);

}  // namespace thaw::report

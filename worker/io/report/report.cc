#include "worker/io/report/report.h"

#include <png.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "worker/io/report/assets.h"

namespace thaw::report {
namespace {

// Safe between tags and inside a double-quoted attribute.
std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(std::string(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string Element(const char* tag, std::string_view text) {
  return absl::StrCat("<", tag, ">", Escape(text), "</", tag, ">");
}

std::string Row(const char* cell_tag, const std::vector<std::string>& cells) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += Element(cell_tag, cell);
  return html + "</tr>\n";
}

std::string Render(const Heading& heading) { return Element("h3", heading.text); }

std::string Render(const Paragraph& paragraph) { return Element("p", paragraph.text); }

std::string Render(const Warning& warning) {
  return absl::StrCat("<p class=warning>", Escape(warning.text), "</p>");
}

std::string Render(const Facts& facts) {
  std::string html = "<dl>";
  for (const auto& [label, value] : facts.facts) {
    absl::StrAppend(&html, "<div>", Element("dt", label), Element("dd", value), "</div>");
  }
  return html + "</dl>";
}

std::string Render(const Table& table) {
  std::string html = absl::StrCat("<figure class=table><div><table><thead>",
                                  Row("th", table.header), "</thead><tbody>");
  for (const std::vector<std::string>& row : table.rows) html += Row("td", row);
  return absl::StrCat(html, "</tbody></table></div>", Element("figcaption", table.caption),
                      "</figure>");
}

std::string Render(const Figure& figure) {
  return absl::StrCat("<figure class=chart><div data-name=\"", Escape(figure.name),
                      "\" data-spec=\"", Escape(figure.vega_json), "\"></div>",
                      Element("figcaption", figure.caption), "</figure>");
}

std::string Render(const Gallery& gallery) {
  std::string html =
      gallery.wide ? "<figure class=\"gallery wide\"><div>" : "<figure class=gallery><div>";
  for (const auto& [pngs, caption] : gallery.items) {
    html += "<figure>";
    for (const std::string& png : pngs) {
      absl::StrAppend(&html, "<img alt=\"", Escape(caption), "\" src=\"data:image/png;base64,",
                      absl::Base64Escape(png), "\">");
    }
    absl::StrAppend(&html, Element("figcaption", caption), "</figure>\n");
  }
  return absl::StrCat(html, "</div>", Element("figcaption", gallery.caption), "</figure>");
}

std::string SecurityPolicy() {
  const std::string digest = absl::HexStringToBytes(std::string(PageScriptSha256Hex()));
  return absl::StrCat(
      "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
      "style-src 'unsafe-inline'; script-src 'sha256-",
      absl::Base64Escape(digest), "'");
}

absl::StatusOr<std::string> Png(std::span<const float> pixels, int width, png_uint_32 format,
                                float black, float white) {
  const int row = width * PNG_IMAGE_PIXEL_CHANNELS(format);
  if (width <= 0 || pixels.size() % row != 0) {
    return absl::InternalError(absl::StrCat(pixels.size(), " pixels make no rows of ", width));
  }
  std::vector<uint8_t> levels(pixels.size());
  std::ranges::transform(pixels, levels.begin(), [=](float pixel) {
    const float level = (pixel - black) / (white - black);
    return std::isnan(level) ? 128 : std::lround(255 * std::clamp(level, 0.0F, 1.0F));
  });
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width),
                  .height = static_cast<png_uint_32>(pixels.size() / row),
                  .format = format};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string png(size, '\0');
  if (png_image_write_to_memory(&image, png.data(), &size, 0, levels.data(), 0, nullptr) == 0) {
    return absl::InternalError(absl::StrCat("cannot make a PNG: ", image.message));
  }
  png.resize(size);
  return png;
}

}  // namespace

std::string RenderHtml(std::string_view title, std::string_view subtitle,
                       std::span<const Section> sections) {
  std::string html = absl::StrCat(
      "<!DOCTYPE html>\n<html lang=en><head><meta charset=utf-8>\n"
      "<meta http-equiv=Content-Security-Policy content=\"",
      SecurityPolicy(), "\">\n<meta name=viewport content=\"width=device-width\">\n",
      Element("title", title), "\n<style>", std::string(PageStyle()), "</style></head>\n",
      "<body><header>", Element("h1", title), Element("p", subtitle), "<nav>");
  for (size_t i = 0; sections.size() > 1 && i < sections.size(); ++i) {
    absl::StrAppend(&html, "<a href=#section-", i, ">", Escape(sections[i].title), "</a>");
  }
  html += "</nav></header>\n<noscript><p class=warning>The charts need JavaScript.</p></noscript>";
  for (size_t i = 0; i < sections.size(); ++i) {
    absl::StrAppend(&html, "<section id=section-", i, ">", Element("h2", sections[i].title), "\n");
    for (const Block& block : sections[i].blocks) {
      absl::StrAppend(&html, std::visit([](const auto& kind) { return Render(kind); }, block),
                      "\n");
    }
    html += "</section>\n";
  }
  return absl::StrCat(html, "<script>", std::string(PageScript()), "</script></body></html>\n");
}

absl::StatusOr<std::string> GreyPng(std::span<const float> pixels, int width, float black,
                                    float white) {
  return Png(pixels, width, PNG_FORMAT_GRAY, black, white);
}

absl::StatusOr<std::string> ColourPng(std::span<const float> channels, int width) {
  return Png(channels, width, PNG_FORMAT_RGB, 0, 1);
}

}  // namespace thaw::report

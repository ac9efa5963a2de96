#include "worker/io/report/handover.h"

#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace thaw::report {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Heading, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Paragraph, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Warning, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Facts::Fact, label, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Facts, facts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Table, caption, header, rows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Figure, name, caption, vega_json)

void to_json(Json& json, const Gallery::Item& item) {
  json["caption"] = item.caption;
  json["pngs"] = Json::array();
  for (const std::string& png : item.pngs) json["pngs"].push_back(absl::Base64Escape(png));
}

void from_json(const Json& json, Gallery::Item& item) {
  json.at("caption").get_to(item.caption);
  for (const Json& png : json.at("pngs")) {
    if (!absl::Base64Unescape(png.get<std::string>(), &item.pngs.emplace_back())) {
      throw std::invalid_argument("a picture is not in base64");
    }
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gallery, caption, items)

namespace {

// In the order of Block's alternatives.
constexpr std::array<const char*, std::variant_size_v<Block>> kKinds = {
    "heading", "paragraph", "warning", "facts", "table", "figure", "gallery"};

template <size_t Index = 0>
Block ReadBlock(const Json& json) {
  if constexpr (Index == kKinds.size()) {
    throw std::invalid_argument("a block is of no known kind");
  } else {
    if (json.at("kind") != kKinds[Index]) return ReadBlock<Index + 1>(json);
    return json.get<std::variant_alternative_t<Index, Block>>();
  }
}

}  // namespace

void to_json(Json& json, const Section& section) {
  json["title"] = section.title;
  json["blocks"] = Json::array();
  for (const Block& block : section.blocks) {
    json["blocks"].push_back(std::visit([](const auto& kind) { return Json(kind); }, block));
    json["blocks"].back()["kind"] = kKinds[block.index()];
  }
}

void from_json(const Json& json, Section& section) {
  json.at("title").get_to(section.title);
  for (const Json& block : json.at("blocks")) section.blocks.push_back(ReadBlock(block));
}

}  // namespace thaw::report

namespace thaw {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Split, name, parts, part_of_row)

namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr int kMaxDepth = 32;  // Copying and printing JSON recurse.

// Calls visit(name, member) for those that a hand-over may lack.
void ForEachExtra(auto& handover, const auto& visit) {
  visit("doubts", handover.doubts);
  visit("spacing", handover.spacing);
  visit("junk_nats", handover.junk_nats);
  visit("splits", handover.splits);
  visit("band_names", handover.band_names);
  visit("coarse_rows", handover.coarse_rows);
  visit("coarse_logs", handover.coarse_logs);
}

}  // namespace

std::string SerializeHandover(const Handover& handover) {
  Json json;
  json["version"] = kVersion;
  json["matrix_sha256"] = handover.matrix_sha256;
  json["model_names"] = handover.model_names;
  json["summary"] = Json::parse(handover.summary_json);
  json["sections"] = handover.sections;
  ForEachExtra(handover, [&](const char* key, const auto& member) { json[key] = member; });
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<Handover> ParseHandover(const std::string& name, std::string_view json) {
  try {
    const Json parsed = Json::parse(json, [](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxDepth) throw std::invalid_argument("it is nested too deeply");
      return true;
    });
    if (parsed.at("version").get<int>() != kVersion) {
      throw std::invalid_argument("it was written by a later version of thaw");
    }
    Handover handover;
    parsed.at("matrix_sha256").get_to(handover.matrix_sha256);
    parsed.at("model_names").get_to(handover.model_names);
    handover.summary_json = parsed.at("summary").dump();
    parsed.at("sections").get_to(handover.sections);
    ForEachExtra(handover, [&](const char* key, auto& member) {
      if (parsed.contains(key)) parsed.at(key).get_to(member);
    });
    return handover;
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(absl::StrCat(name, " cannot be read: ", error.what()));
  }
}

}  // namespace thaw

#include "worker/io/cif.h"

#include <stdexcept>

#include "gemmi/cif.hpp"

namespace thaw::io {

absl::StatusOr<std::vector<CifBlock>> ParseCif(std::string_view text) {
  namespace cif = gemmi::cif;
  cif::Document document;
  try {
    document = cif::read_memory(text.data(), text.size(), "line");
  } catch (const std::runtime_error& error) {
    return absl::InvalidArgumentError(error.what());
  }
  std::vector<CifBlock> blocks;
  for (const cif::Block& source : document.blocks) {
    CifBlock& block = blocks.emplace_back();
    for (const cif::Item& item : source.items) {
      if (item.type == cif::ItemType::Pair) {
        block[gemmi::to_lower(item.pair[0])] = {cif::as_string(item.pair[1])};
      }
      if (item.type != cif::ItemType::Loop) continue;
      for (size_t column = 0; column < item.loop.width(); ++column) {
        std::vector<std::string>& values = block[gemmi::to_lower(item.loop.tags[column])];
        values.reserve(item.loop.length());
        for (size_t row = 0; row < item.loop.length(); ++row) {
          values.push_back(cif::as_string(item.loop.val(row, column)));
        }
      }
    }
  }
  return blocks;
}

}  // namespace thaw::io

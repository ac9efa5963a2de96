#pragma once

#include <string_view>

// Defined in a source that CMake makes from page.css, page.js and the system's Vega.
namespace thaw::report {

std::string_view PageStyle();
std::string_view PageScript();
std::string_view PageScriptSha256Hex();

}  // namespace thaw::report

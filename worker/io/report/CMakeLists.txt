# The report writer, with its style sheet, its script and the system's Vega compiled in.
find_package(PNG REQUIRED)
find_path(THAW_VEGA_DIR vega-view.min.js PATHS /usr/share/javascript/vega REQUIRED)

set(script "\n/* Vega: Copyright 2015-2021, UW Interactive Data Lab. BSD-3-Clause licence. */\n")
string(APPEND script "const packages = {};\n")
foreach(package canvas dataflow encode event-selector expression format functions interpreter loader
                parser runtime scale scenegraph selection statistics time transforms util view
                view-transforms)
  file(READ ${THAW_VEGA_DIR}/vega-${package}.min.js source)
  string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" source "${source}")
  string(APPEND script
    "packages['vega-${package}'] = function(exports, module, require) {\n${source}};\n")
endforeach()
string(APPEND script "packages['vega-selections'] = packages['vega-selection'];\n")
file(READ page.js source)
string(APPEND script "${source}")
string(SHA256 script_sha256 "${script}")
file(READ page.css style)
configure_file(assets.cc.in assets.cc @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.js page.css)

thaw_library(thaw_report
  SOURCES chart.cc handover.cc report.cc slices.cc ${CMAKE_CURRENT_BINARY_DIR}/assets.cc
  LINKS nlohmann_json::nlohmann_json PNG::PNG)
thaw_library(thaw_animation SOURCES animation.cc LINKS thaw_report)

#pragma once

// page.html, page.css and page.js, built into the program.

namespace thaw::server {

extern const char kPageHtml[];
extern const char kPageCss[];
extern const char kPageScript[];

}  // namespace thaw::server

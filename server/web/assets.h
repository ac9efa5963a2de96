#pragma once

// page.html, page.css and page.js, built into the program.

namespace thaw::server {

const char* PageHtml();
const char* PageCss();
const char* PageScript();

}  // namespace thaw::server

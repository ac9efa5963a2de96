#pragma once

#include <string>
#include <vector>

namespace thaw::io {

// Undoes a shell's alphabetical order (1, 10, 2) where names differ only by a number. Any other
// order was the user's choice, and stays.
std::vector<std::string> PathOrder(std::vector<std::string> names);

}  // namespace thaw::io

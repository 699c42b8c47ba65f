// Chooses the instruction set at run time.
#pragma once

#include <string>
#include <vector>

namespace adawidth {

// What this CPU can run, best first.
std::vector<std::string> available_isas();

// Throws std::invalid_argument for a name that is not available.
void use_isa(const std::string& name);

}  // namespace adawidth

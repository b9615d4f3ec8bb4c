// The findings, for people and for programs. docs/running.md gives the JSON's format.
#pragma once

#include <string>

#include "tools/pinion/doctor/finding.h"

namespace pinion::doctor {

std::string text_of(const Finding& finding);
std::string verdict(const Paths& paths, bool healthy);

std::string json_of(const Findings& findings, const Paths& paths, bool healthy);

}  // namespace pinion::doctor

// The `pinion` command.

#include <cstdio>
#include <string_view>

#include "base/log.h"
#include "base/options.h"
#include "base/version.h"

namespace pinion {
namespace {

constexpr const char* kUsage =
    "usage: pinion options      list the PINION_ variables\n"
    "       pinion --version\n"
    "\n"
    "To run a job with Pinion, preload the library into its ranks:\n"
    "  mpirun -n 2 env LD_PRELOAD=PREFIX/lib/libpinion.so ./your_program\n";

void print_indented(std::string_view text) {
  constexpr size_t kWidth = 76;
  while (!text.empty()) {
    const size_t length = text.size() <= kWidth ? text.size() : text.rfind(' ', kWidth);
    printf("    %.*s\n", static_cast<int>(length), text.data());
    text.remove_prefix(std::min(length + 1, text.size()));
  }
}

void print_options() {
  for (const OptionSpec& option : option_table()) {
    printf("%s\n    values: %s\n    default: %s\n", option.name, option.values,
           option.default_value);
    print_indented(option.help);
    printf("\n");
  }
}

int run(int count, char** words) {
  const std::string_view command = count > 1 ? words[1] : "";
  if (count == 2 && command == "options") {
    print_options();
  } else if (count == 2 && command == "--version") {
    printf("pinion %s\n", kVersion);
  } else if (command == "--help" || command == "-h") {
    fputs(kUsage, stdout);
  } else {
    const char* wrong = command == "options" || command == "--version" ? words[2] : words[1];
    if (count > 1) log(LogLevel::kError, "unknown argument \"%s\"", printable(wrong).c_str());
    fputs(kUsage, stderr);
    return 2;
  }
  return 0;
}

}  // namespace
}  // namespace pinion

int main(int count, char** words) { return pinion::run(count, words); }

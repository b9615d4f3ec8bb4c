#include "tools/pinion/help.h"

#include <algorithm>
#include <cstring>

#include "base/version.h"
#include "tools/pinion/flags.h"
#include "tools/pinion/paths.h"
#include "tools/pinion/text.h"

namespace pinion {
namespace {

constexpr const char* kPurpose =
    "Pinion is preloaded on an MPI program. It carries the messages over shared memory and RDMA, "
    "takes CUDA device pointers, and keeps a registration cache that does not go stale.";

// The words of a subcommand up to its command, if it takes one, are completed from its flags. The
// rest is left to that command's own completion.
constexpr const char* kCompletion = R"(# bash completion for pinion(1)
_pinion() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words='' i
  COMPREPLY=()
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then
      _command_offset $((i + 1))
    elif ((i + 1 == COMP_CWORD)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$current")
    fi
    return 0
  done
  if [[ $current == = ]]; then
    current=''
  elif [[ $previous == = ]]; then
    previous=${COMP_WORDS[COMP_CWORD - 2]}
  fi
  if ((COMP_CWORD == 1)); then
    words='%s --help --version'
  elif [[ $current == -* ]]; then
    case ${COMP_WORDS[1]} in
%s    esac
  else
    case $previous in
%s    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _pinion pinion
)";

bool takes_options(const Subcommand& subcommand) {
  return std::strstr(subcommand.synopsis, "[OPTIONS]") != nullptr;
}

std::string synopsis_of(const Subcommand& subcommand) {
  return formatted("pinion %s%s%s", subcommand.name, *subcommand.synopsis ? " " : "",
                   subcommand.synopsis);
}

std::string flag_with_value(const OptionSpec& option) {
  return flag_of(option) + (is_switch(option) ? "[=off]" : is_folder(option) ? " DIR" : " VALUE");
}

std::string first_sentence(std::string_view text) {
  return std::string(text.substr(0, std::min(text.find(". "), text.size() - 1) + 1));
}

// Text that roff prints as it is.
std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char c : text) {
    escaped += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\'' ? "\\(aq" : std::string(1, c);
  }
  return escaped + "\n";
}

Words flags_of(const Subcommand& subcommand) {
  Words flags = split(subcommand.synopsis, " []|");
  std::erase_if(flags, [](const std::string& word) { return !word.starts_with("--"); });
  for (const OptionSpec& option : option_table()) {
    if (takes_options(subcommand)) flags.push_back(flag_of(option));
  }
  flags.emplace_back("--help");
  return flags;
}

// The words among an option's values that are values themselves, unless any word is.
Words choices_of(const OptionSpec& option) {
  const std::string_view values = option.values;
  if (is_switch(option)) return split(values.substr(0, values.find('(')), " ,");
  const auto is_valid = [&](const std::string& word) {
    return parse_setting(std::string(option.name) + "=" + word).error.empty();
  };
  if (is_valid("anything")) return {};
  Words words = split(option.values, " ,");
  std::erase_if(words, [&](const std::string& word) {
    return std::isalpha(static_cast<unsigned char>(word[0])) == 0 || !is_valid(word);
  });
  return words;
}

std::string completion_case(const std::string& key, const Words& words) {
  return formatted("      %s) words='%s' ;;\n", key.c_str(), joined(words, " ").c_str());
}

}  // namespace

std::string usage(Subcommands subcommands) {
  std::string text = "usage: pinion SUBCOMMAND [--help]\n       pinion --version\n\n";
  text += wrapped(kPurpose, 0) + "\n";
  for (const Subcommand& subcommand : subcommands) {
    text += "  " + synopsis_of(subcommand) + "\n" + wrapped(first_sentence(subcommand.help), 6);
  }
  text += "\nFor example:\n";
  for (const Subcommand& subcommand : subcommands) {
    if (*subcommand.examples) text += "  " + split(subcommand.examples, "\n")[0] + "\n";
  }
  return text;
}

std::string help_for(const Subcommand& subcommand) {
  std::string text = "usage: " + synopsis_of(subcommand) + "\n\n" + wrapped(subcommand.help, 0);
  if (takes_options(subcommand)) {
    text += "\nEach option sets the variable beside it; pinion options explains them.\n";
    for (const OptionSpec& option : option_table()) {
      text += formatted("  %-32s%s\n", flag_with_value(option).c_str(), option.name);
      text += wrapped(option.values, 6);
    }
  }
  if (*subcommand.examples) text += "\nFor example:\n";
  for (const std::string& line : split(subcommand.examples, "\n")) text += "  " + line + "\n";
  return text;
}

std::string list_of_options() {
  std::string text;
  for (const OptionSpec& option : option_table()) {
    text += formatted("%s\n    values: %s\n    default: %s\n%s\n", option.name, option.values,
                      option.default_value, wrapped(option.help, 4).c_str());
  }
  return text;
}

std::string manual_page(Subcommands subcommands) {
  std::string page = formatted(".TH PINION 1 \"\" \"Pinion %s\"\n.nh\n.ad l\n", kVersion);
  page += ".SH NAME\npinion \\- run and diagnose MPI jobs with libpinion.so\n.SH SYNOPSIS\n.nf\n";
  for (const Subcommand& subcommand : subcommands) page += roff(synopsis_of(subcommand));
  page += roff("pinion --version") + ".fi\n.SH DESCRIPTION\n" + roff(kPurpose);
  for (const Subcommand& subcommand : subcommands) {
    page += ".SS " + roff(synopsis_of(subcommand)) + roff(subcommand.help);
  }
  page += ".SH OPTIONS\nEach is a variable that the library reads, and a flag of pinion run.\n";
  for (const OptionSpec& option : option_table()) {
    page += ".TP\n.B " + roff(flag_with_value(option) + ", " + option.name) + roff(option.help);
    page +=
        ".br\n" + roff(formatted("Values: %s. Default: %s.", option.values, option.default_value));
  }
  page += ".SH EXAMPLES\n.nf\n";
  for (const Subcommand& subcommand : subcommands) {
    for (const std::string& line : split(subcommand.examples, "\n")) page += roff(line);
  }
  return page + ".fi\n.SH SEE ALSO\n.BR mpirun (1),\n.BR srun (1),\n.BR ld.so (8)\n";
}

std::string bash_completion(Subcommands subcommands) {
  Words names;
  std::string flags;
  for (const Subcommand& subcommand : subcommands) {
    names.emplace_back(subcommand.name);
    flags += completion_case(subcommand.name, flags_of(subcommand));
  }
  std::string values;
  for (const OptionSpec& option : option_table()) {
    const Words choices = choices_of(option);
    if (!choices.empty()) values += completion_case(flag_of(option), choices);
  }
  return formatted(kCompletion, joined(names, " ").c_str(), flags.c_str(), values.c_str());
}

}  // namespace pinion

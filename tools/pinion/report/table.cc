#include "tools/pinion/report/table.h"

#include <algorithm>

#include "tools/pinion/report/words.h"

namespace pinion::report {

std::string Table::as_text() const {
  constexpr size_t kWidestLead = 50;  // A longer one leaves too little room to wrap in.
  std::vector<std::vector<std::string>> lines(1);
  for (const Column& column : columns) lines[0].push_back(column.title);
  lines.insert(lines.end(), rows.begin(), rows.end());
  std::vector<int> widths(columns.size());
  for (const auto& cells : lines) {
    for (size_t at = 0; at < cells.size(); ++at)
      widths[at] = std::max<int>(widths[at], cells[at].size());
  }
  std::string out;
  for (const auto& cells : lines) {
    std::string line;
    for (size_t at = 0; at < cells.size(); ++at) {
      const bool wraps =
          at + 1 == cells.size() && !columns[at].is_number && line.size() < kWidestLead;
      line += "  ";
      if (wraps) {
        line = hanging(line, cells[at]);
      } else {
        line +=
            formatted("%*s", columns[at].is_number ? widths[at] : -widths[at], cells[at].c_str());
      }
    }
    append(out, line.substr(0, line.find_last_not_of(" \n") + 1), "\n");
  }
  return out;
}

std::string Table::as_html() const {
  const auto kind = [&](size_t at) {
    return columns[at].is_number ? "number" : at == 0 ? "name" : nullptr;
  };
  std::string out = "<table><tr>";
  for (size_t at = 0; at < columns.size(); ++at) out += element("th", columns[at].title, kind(at));
  for (const auto& cells : rows) {
    out += "</tr>\n<tr>";
    for (size_t at = 0; at < cells.size(); ++at) out += element("td", cells[at], kind(at));
  }
  return out + "</tr></table>\n";
}

}  // namespace pinion::report

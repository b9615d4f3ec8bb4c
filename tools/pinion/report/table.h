// Rows of words and figures, for a terminal or a page.
#pragma once

#include <string>
#include <vector>

namespace pinion::report {

struct Table {
  struct Column {
    std::string title;
    bool is_number = false;
  };

  // Indented. If the last column has words, they wrap.
  std::string as_text() const;
  std::string as_html() const;

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows{};
};

}  // namespace pinion::report

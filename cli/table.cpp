#include "table.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace anymul::cli {
namespace {

struct Column {
  std::size_t width = 0;
  bool used = false;
  bool numeric = true;
};

bool is_numeric(const std::string& cell) {
  return cell.find_first_not_of("0123456789.+-e% ") == std::string::npos;
}

}  // namespace

void print_table(const std::vector<Row>& rows) {
  std::vector<Column> columns;
  for (const Row& row : rows) {
    columns.resize(std::max(columns.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      columns[i].width = std::max(columns[i].width, row[i].size());
      if (&row == &rows.front()) continue;
      columns[i].used |= !row[i].empty();
      columns[i].numeric &= is_numeric(row[i]);
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (!columns[i].used) continue;
      line += columns[i].numeric ? fmt::format("{:>{}}  ", row[i], columns[i].width)
                                 : fmt::format("{:<{}}  ", row[i], columns[i].width);
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

}  // namespace anymul::cli

// Tables in text as spreadsheets and data frames save them: headers, locales and cell formats.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "anymul/multiplier.hpp"
#include "multiplier/files/load.hpp"
#include "multiplier/helpers.hpp"

namespace anymul::test {
namespace {

using Format = std::function<std::string(std::int64_t)>;

/// Not commutative. Its first product above 999 is 1000, which reads as 1 with the wrong mark.
std::int64_t rough(std::int64_t x, std::int64_t w) { return x * w == 1008 ? 1000 : (x & ~1) * w; }

Multiplier rough_multiplier(int x_bits, int w_bits, bool is_signed = false) {
  return Multiplier::from_function(
      rough, x_bits, w_bits, is_signed ? OperandFormat::signed_int : OperandFormat::unsigned_int);
}

/// A list of 4x3 bits. `line` may use x, w, the product p, the exact one e, and the row's number i.
std::string list(std::string_view header, std::string_view line) {
  std::string text = fmt::format("{}\r\n", header);
  for (int index = 0; index < 128; ++index) {
    const int x = index % 16;
    const int w = index / 16;
    text += fmt::format(fmt::runtime(line), fmt::arg("x", x), fmt::arg("w", w),
                        fmt::arg("p", rough(x, w)), fmt::arg("e", x * w), fmt::arg("i", index));
    text += "\r\n";
  }
  return text;
}

std::string grid(const Multiplier& multiplier, std::string_view separator, const Format& format) {
  const std::size_t columns = std::size_t{1} << multiplier.w_bits();
  std::string text;
  std::size_t count = 0;
  for (const std::int64_t product : multiplier.table()) {
    text += format(product);
    text += ++count % columns == 0 ? "\n" : separator;
  }
  return text;
}

Format formatted(const std::string& thousands, const std::string& decimals,
                 const std::string& minus = "-{}", const std::string& cell = "{}") {
  return [=](std::int64_t value) {
    std::string digits = std::to_string(std::abs(value));
    if (digits.size() > 3) digits.insert(digits.size() - 3, thousands);
    digits += decimals;
    if (value < 0) digits = fmt::format(fmt::runtime(minus), digits);
    return fmt::format(fmt::runtime(cell), digits);
  };
}

Format printed(const std::string& cell, char mark = '.') {
  return [=](std::int64_t value) {
    std::string text = fmt::format(fmt::runtime(cell), static_cast<double>(value));
    std::ranges::replace(text, '.', mark);
    return text;
  };
}

testing::AssertionResult reads_as(const Multiplier& expected, const std::string& text,
                                  std::string_view options = "") {
  std::string outcome = "another table";
  try {
    if (parse_multiplier_file("t.csv", text, options).fingerprint() == expected.fingerprint()) {
      return testing::AssertionSuccess();
    }
  } catch (const InvalidArgument& error) {
    outcome = error.what();
  }
  return testing::AssertionFailure() << outcome << ", from:\n" << text.substr(0, 120);
}

testing::AssertionResult is_refused(std::string_view words, const std::string& text,
                                    std::string_view options = "unsigned") {
  return fails_with(words, [&] { parse_multiplier_file("t.csv", text, options); });
}

TEST(ListHeaders, NameTheColumnsInAnyOrder) {
  std::array<std::pair<std::string, std::string>, 4> columns{
      {{"exact", "{e}"}, {"product", "{p}"}, {"w", "{w}"}, {"x", "{x}"}}};
  do {
    for (const char* separator : {",", ";", "\t", " ", " | "}) {
      std::vector<std::string> names;
      std::vector<std::string> cells;
      for (const auto& [name, cell] : columns) {
        names.push_back(name);
        cells.push_back(cell);
      }
      EXPECT_TRUE(
          reads_as(rough_multiplier(4, 3), list(fmt::format("{}", fmt::join(names, separator)),
                                                fmt::format("{}", fmt::join(cells, separator)))));
    }
  } while (std::ranges::next_permutation(columns).found);
}

TEST(ListHeaders, ComeInManyWordings) {
  for (const auto& [header, line] : std::vector<std::pair<const char*, const char*>>{
           {"\xef\xbb\xbfWeight,Activation,Result", "{w},{x},{p}"},
           {R"("","w","x","approx")", R"("{i}",{w},{x},{p})"},
           {"Unnamed: 0,B,A,O", "{i},{w},{x},{p}"},
           {"#,inputB,inputA,out", "{i},{w},{x},{p}"},
           {"y,x,z", "{w},{x},{p}"},
           {"y,w,x", "{p},{w},{x}"},
           {"in2,in1,out", "{w},{x},{p}"},
           {"in2 in1 out", "{w} {x} {p}"},
           {"weight ifmap psum", "{w} {x} {p}"},
           {"kernel,pixel,product", "{w},{x},{p}"},
           {"Result of multiplication", "{x} {w} {p}"},
           {"product,left,right,exact", "{p},{x},{w},{e}"},
           {"w,other,mine", "{w},{x},{p}"},
           {"eins,zwei,drei", "{x},{w},{p}"},
           {"w,x,mul4u_mine", "{w},{x},{p}"},
           {"x,w,x*w,product,approx", "{x},{w},{e},{e},{p}"},
           {"w value;x value;exact product;approx. product", "{w};{x};{e},0;{p},0"},
           {"circuit,w,x,approx,approx_error,note", R"(mul #1,{w},{x},{p},0.5,"a, ""b""")"},
           {"w,rel error,x,product,abs error", "{w},#DIV/0!,{x},{p},"},
           {"w,error,x,product,,", "{w},,{x},{p},,a note"},
           {"# w x product", "{w}.0e0 {x}.0e0 {p}.0e0"},
           {"# columns: w, x, product\n# made today", "{w},{x},{p} # checked"},
           {"w,x,product\nbits,bits,bits", "{w},{x},{p}"},
           {"w,x,product\n#\n#\n# five\n# lines\n# of notes", "{w},{x},{p}"},
           {"# w[2:0] x[3:0] p[6:0]", "{w} {x} {p}"},
           {"// w x product", "{w} {x} {p}"},
           {"w x product # in this order", "{w} {x} {p} #1"},
           {"My results\n\nw,x,product", "{w} {x} {p}"},
           {"| w | x | product |\n|---|---|---|", "| {w} | {x} | {p} |"},
           {"LUT for approximate multiplier:\nB A value", "{w} {x} {p}"},
           {"Weight stationary multiplier", "{x} {w} {p}"},
           {"a small table", "{x},{w} {p}"}}) {
    EXPECT_TRUE(reads_as(rough_multiplier(4, 3), list(header, line)));
  }
  EXPECT_TRUE(reads_as(rough_multiplier(4, 3), list("w,x,p", "{w},{x},{p}"), "bits=4x3"));
  EXPECT_TRUE(reads_as(rough_multiplier(4, 3).swapped(), list("p,x,w", "{p},{x},{w}"), "swap"));
}

TEST(ListHeaders, ThatLeaveADoubtAreRefused) {
  const auto wide = [](std::string_view header) { return list(header, "{x},{w},{e},{p}"); };
  EXPECT_TRUE(is_refused("line 1: both \"product\" and \"result\"", wide("x,w,product,result")));
  EXPECT_TRUE(is_refused("both \"approx1\" and \"approx2\"", wide("x,w,approx1,approx2")));
  EXPECT_TRUE(is_refused("could be the weight", wide("x,w,weight,product")));
  EXPECT_TRUE(is_refused("no column is named as the multiplier's", wide("x,w,exact,error")));
  EXPECT_TRUE(is_refused("\"mine\" may hold the multiplier's", wide("x,w,product,mine")));
  EXPECT_TRUE(is_refused("needs a header", wide("one,two,three,four")));
  EXPECT_TRUE(is_refused("needs a header", wide("")));
  EXPECT_TRUE(is_refused("needs a header", list("", "{i},{x},{w},{e},{p}")));
  EXPECT_TRUE(is_refused("no column is named", list("x,w,error", "{x},{w},{p}")));
  EXPECT_TRUE(is_refused("no column is named", list("x,w,error,delay", "{x},{w},{p},0.5")));
  EXPECT_TRUE(is_refused("names w before x", list("w x approx product", "{w} {x} {p}")));
  EXPECT_TRUE(is_refused("names w before x", list("B A approx product", "{w} {x} {p}")));
  EXPECT_TRUE(is_refused("swap is unclear", list("w,x,p", "{w},{x},{p}"), "swap"));
  EXPECT_TRUE(is_refused("line 130: it has 4 values, but the header names 3",
                         list("w,x,p", "{w},{x},{p}") + "8,8,1,024\n"));
}

TEST(GridLabels, SayWhichOperandTheRowsAre) {
  const auto labelled = [](std::string text, const Multiplier& multiplier) {
    const auto table = multiplier.table();
    const std::size_t columns = std::size_t{1} << multiplier.w_bits();
    for (std::size_t at = 0; at < table.size(); ++at) {
      if (at % columns == 0) text += fmt::format("\n{}", at / columns);
      text += fmt::format(",{}", table[at]);
    }
    return text;
  };
  const Multiplier expected = rough_multiplier(3, 2);
  for (const char* labels : {"x\\w,0,1,2,3", "x,0,1,2,3", "x,w0,w1,w2,w3", ",A,B,C,D"}) {
    EXPECT_TRUE(reads_as(expected, labelled(labels, expected)));
  }
  for (const std::string corner : {"w\\x", "w", "weight / activation"}) {
    const std::string text = labelled(corner + ",0,1,2,3,4,5,6,7", expected.swapped());
    EXPECT_TRUE(reads_as(expected, text));
    EXPECT_TRUE(reads_as(expected, text, "bits=3x2"));
    EXPECT_TRUE(is_refused("swap is unclear", text, "swap"));
  }
  EXPECT_TRUE(reads_as(expected, labelled("w,x0,x1,x2,x3,x4,x5,x6,x7", expected.swapped())));
  EXPECT_TRUE(is_refused("not numbered in order", labelled(",3,2,1,0", expected)));
  EXPECT_TRUE(is_refused("not numbered in order", labelled("x,0,2,1,3", expected)));
}

TEST(CellFormats, OfEveryLocaleGiveTheSameTable) {
  for (const bool is_signed : {false, true}) {
    const Multiplier expected = rough_multiplier(6, 6, is_signed);
    for (const char* separator : {";", "\t", "   ", "\n"}) {
      for (const Format& format :
           {formatted("", ",00"), formatted("", ",000"), formatted("", ".000"), formatted(".", ""),
            formatted(",", ""), formatted(".", ",0"), formatted(",", ".00", "({})", " {} "),
            formatted("'", ""), formatted("\u2019", ".0"), formatted("\xa0", ",0"),
            formatted("\u00a0", "", "\u2212{}"), formatted("\u202f", ",00"), printed("{:.3E}", ','),
            printed("{:.3e}")}) {
        EXPECT_TRUE(reads_as(expected, grid(expected, separator, format)));
      }
    }
    EXPECT_TRUE(reads_as(expected, grid(expected, ";", formatted(" ", ",00"))));
    EXPECT_TRUE(reads_as(expected, grid(expected, ",", formatted(".", ",00", "-{}", "\"{}\""))));
    EXPECT_TRUE(reads_as(expected, grid(expected, ",", formatted(",", ".00", "-{}", "\"{}\""))));
    for (const char* separator : {", ", ",\t", " , ", "; "}) {
      EXPECT_TRUE(reads_as(expected, grid(expected, separator, formatted("", ""))));
    }
  }
}

TEST(CellFormats, SurviveUtf16) {
  const Multiplier expected = rough_multiplier(6, 6, true);
  std::u16string text = u"\ufeff";
  for (const char letter : grid(expected, "\t", formatted("_", ",0"))) {
    text += letter == '-' ? u'\u2212' : letter == '_' ? u'\u202f' : static_cast<char16_t>(letter);
  }
  EXPECT_TRUE(reads_as(expected, {reinterpret_cast<const char*>(text.data()), 2 * text.size()}));
}

TEST(CellFormats, ThatLoseOrHideTheValueAreRefused) {
  const Multiplier table = rough_multiplier(6, 6);
  const auto with = [&](std::string_view cell, std::string_view separator, const Format& format) {
    return grid(table, separator, [&](std::int64_t value) {
      return value == 1000 ? std::string(cell) : format(value);
    });
  };
  const Format plain = formatted("", "");
  EXPECT_TRUE(is_refused("has lost its last digits", grid(table, ",", printed("{:.2E}"))));
  EXPECT_TRUE(is_refused("has lost its last digits", grid(table, ";", printed("{:.3g}", ','))));
  EXPECT_TRUE(reads_as(table, with("1e3", ",", plain)));
  EXPECT_TRUE(reads_as(table, with("1.000", ";", formatted(".", ""))));
  EXPECT_TRUE(is_refused("whether \"1,000\" has decimals or thousands", with("1,000", ";", plain)));
  EXPECT_TRUE(is_refused("whether \"1.000\" has decimals or thousands", with("1.000", ";", plain)));
  for (const char* separator : {";", "\t", " "}) {
    EXPECT_TRUE(
        is_refused("\"999,50\" is not an", with("999,50", separator, formatted("", ",00"))));
  }
  EXPECT_TRUE(is_refused("\"1.024\" is not an", with("1.024", ";", formatted("", ".0"))));
  EXPECT_TRUE(is_refused("\"#VALUE!\" is not an", with("#VALUE!", ";", plain)));
  EXPECT_TRUE(is_refused("\"-\" is not an", with(" -   ", ";", plain)));
}

TEST(TableFolders, HoldSpreadsheetsButNoResults) {
  const ScratchFolder folder;
  const std::vector<std::string> tables{
      folder.write("grid.csv", grid(rough_multiplier(4, 4), ";", formatted("", ",00"))),
      folder.write("list.csv", list("name,w,x,product,error", "mine,{w},{x},{p},0.5"))};
  folder.write("losses.csv", list("epoch,loss,accuracy", "{i},0.{e}5,0.5"));
  folder.write("names.csv", list("name,rank,power", "mul{i},{x},{e}"));
  EXPECT_EQ(multiplier_files(folder.path()), tables);
}

}  // namespace
}  // namespace anymul::test

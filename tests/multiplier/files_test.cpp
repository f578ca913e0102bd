#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>

#include "anymul/multiplier.hpp"
#include "io/npy_format.hpp"
#include "multiplier/files/load.hpp"
#include "multiplier/helpers.hpp"
#include "multiplier/model.hpp"
#include "multiplier/product.hpp"
#include "support/environment.hpp"
#include "support/kinds.hpp"

namespace anymul::test {
namespace {

using Values = std::vector<std::int64_t>;
using Lines = std::vector<std::string>;

/// Not commutative, and not 0 at zero.
Multiplier lopsided(int x_bits, int w_bits, bool is_signed) {
  return Multiplier::from_function(
      [](std::int64_t x, std::int64_t w) { return x * w + (w == 0 ? ~x & 1 : 0); }, x_bits, w_bits,
      is_signed ? OperandFormat::signed_int : OperandFormat::unsigned_int);
}

Values offset_binary(const Multiplier& multiplier) {
  const Values table = multiplier.table();
  const std::size_t signs = table.size() / 2 | std::size_t{1} << (multiplier.w_bits() - 1);
  Values shifted;
  for (std::size_t index = 0; index < table.size(); ++index)
    shifted.push_back(table[index ^ signs]);
  return shifted;
}

std::string raw(const Values& values, std::size_t size) {
  std::string bytes;
  for (const std::int64_t& value : values)
    bytes.append(reinterpret_cast<const char*>(&value), size);
  return bytes;
}

std::string npy(const Values& values, char kind, std::size_t size, const Shape& shape) {
  return format_npy_header(kind, size, shape) + raw(values, size);
}

Lines rows(const Values& values, std::size_t columns, std::string_view separator = " ",
           std::string_view cell = "{}") {
  Lines lines(values.size() / columns);
  for (std::size_t index = 0; index < values.size(); ++index) {
    std::string& line = lines[index / columns];
    line += (line.empty() ? "" : separator);
    line += fmt::format(fmt::runtime(cell), values[index]);
  }
  return lines;
}

std::string joined(const Lines& lines, std::string_view end = "\n") {
  return fmt::format("{}{}", fmt::join(lines, end), end);
}

std::string c_array(std::string_view declaration, const Lines& lines) {
  return fmt::format(
      "#ifndef LUT_H\n#define LUT_H\n/* [2] = {{0}} */\n{} = {{\n{{{}}}, // last\n}};\n#endif\n",
      declaration, fmt::join(lines, "},\n{"));
}

Lines triples(const Multiplier& multiplier) {
  const bool is_signed = multiplier.format() == OperandFormat::signed_int;
  const Values table = is_signed ? offset_binary(multiplier) : multiplier.table();
  const int columns = 1 << multiplier.w_bits();
  const int height = 1 << multiplier.x_bits();
  Lines lines;
  for (int index = 0; index < height * columns; ++index) {
    lines.push_back(fmt::format("{} {} {}", index / columns - (is_signed ? height / 2 : 0),
                                index % columns - (is_signed ? columns / 2 : 0), table[index]));
  }
  return lines;
}

Multiplier load(const std::string& name, std::string_view bytes, std::string_view options = "") {
  return parse_multiplier_file(name, bytes, options);
}

testing::AssertionResult is_refused(std::string_view words, const std::string& name,
                                    std::string_view bytes, std::string_view options = "") {
  return fails_with(words, [&] { load(name, bytes, options); });
}

#define EXPECT_SAME(a, b) EXPECT_EQ((a).fingerprint(), (b).fingerprint())

TEST(TableFiles, EveryFormatGivesTheSameMultiplier) {
  for (const bool is_signed : {false, true}) {
    for (const auto& [x_bits, w_bits] : {std::pair{8, 8}, {8, 4}, {2, 2}, {3, 9}}) {
      SCOPED_TRACE(fmt::format("{}x{}, signed: {}", x_bits, w_bits, is_signed));
      const Multiplier expected = lopsided(x_bits, w_bits, is_signed);
      const Values table = expected.table();
      const Shape shape{1 << x_bits, 1 << w_bits};
      const std::string name = fmt::format("mul{}x{}{}", x_bits, w_bits, is_signed ? 's' : 'u');
      const std::string sides = fmt::format("lut[{}][{}]", shape[0], shape[1]);

      EXPECT_SAME(load(name + ".bin", raw(table, 2)), expected);
      EXPECT_SAME(load("t.bin", raw(table, 2), fmt::format("bits={}x{}", x_bits, w_bits)),
                  expected);
      EXPECT_SAME(load("t.npy", npy(table, is_signed ? 'i' : 'u', 2, shape)), expected);
      EXPECT_SAME(load("t.npy", npy(table, 'i', 4, shape)), expected);
      EXPECT_SAME(load(name + ".npy", npy(table, 'i', 8, {shape[0] * shape[1]})), expected);
      EXPECT_SAME(load("t.h", c_array((is_signed ? "const int16_t " : "const uint16_t ") + sides,
                                      rows(table, shape[1], ", "))),
                  expected);
      EXPECT_SAME(
          load(name + ".h", c_array("const __device__ short " + sides, rows(table, shape[1], ","))),
          expected);
      EXPECT_SAME(
          load("t.txt", joined(rows(is_signed ? offset_binary(expected) : table, shape[1]))),
          expected);
      EXPECT_SAME(load("t.CSV", joined(rows(table, shape[1], ","), "\r\n")), expected);
      EXPECT_SAME(load("t.txt", "8 8\nlog\nLUT for approximate multiplier:\n" +
                                    joined(triples(expected)) + "Gradient:\n0 0 0.5\n"),
                  expected);
      EXPECT_SAME(load("t.anymul", expected.to_bytes()), expected);
      EXPECT_SAME(
          load("t.npy", npy(expected.swapped().table(), 'i', 4, {shape[1], shape[0]}), "swap"),
          expected);
    }
  }
}

TEST(TableFiles, HowTextWasSavedChangesNothing) {
  const Multiplier expected = lopsided(6, 6, true);
  const Values table = expected.table();
  const std::string plain = joined(rows(table, 64));
  std::string utf16 = "\xff\xfe";
  for (const char letter : joined(rows(table, 64, "\t"), "\r\n")) utf16 += std::string{letter, 0};
  Lines labelled = rows(table, 64, ",");
  Values labels;
  for (std::string& line : labelled) {
    line.insert(0, fmt::format("{},", labels.size()));
    labels.push_back(std::ssize(labels));
  }
  const auto grouped = [](std::string text) {
    return text.replace(text.find("1024"), 4, "\"1,024\"");
  };

  for (const std::string& text :
       {"\xef\xbb\xbf" + plain, "My 6 x 6 table\n" + plain, "64 64\n" + plain,
        "# note\n\n" + plain + "\n \n", plain.substr(0, plain.size() - 1), utf16, grouped(plain),
        joined(rows(table, 64), "\r"), joined(rows(table, 64), "\n\n"),
        "sep=;\r\ntitle;;;\r\n;;;\r\n" + joined(rows(table, 64, ";"), ";\r\n"),
        joined(rows(table, 64, ",", "\"{}\"")), joined(rows(table, 64, " ", "{:+6}")),
        joined(rows(table, 64, " ", "{}00.0e-02")), joined(rows(table, 64, " ", "{:#x}")),
        joined(rows(table, 1)), joined(rows(table, table.size(), ",")),
        "x,w,product\n" + joined(triples(expected)), joined(rows(labels, 64, ",")) + plain,
        "," + joined(rows(labels, 64, ",")) + joined(labelled)}) {
    EXPECT_SAME(load("t.csv", text), expected) << text.substr(0, 60);
  }
  EXPECT_SAME(load("t.h", fmt::format("long lut[64 * 64] {{ {} }};",
                                      joined(rows(table, 8, ",", "{}L"), ",\n"))),
              expected);
}

TEST(TableFiles, ShortLongAndRaggedTablesGiveTheLine) {
  const Lines whole = rows(lopsided(8, 8, false).table(), 256, ",");
  const auto changed = [&](const std::function<void(Lines&)>& change, Lines lines) {
    change(lines);
    return "title\n" + joined(lines);
  };
  const auto grid = [&](const std::function<void(Lines&)>& change) {
    return changed(change, whole);
  };
  EXPECT_TRUE(is_refused("line 256: the table ends after 255 of 256 rows", "t.txt",
                         grid([](Lines& lines) { lines.pop_back(); })));
  EXPECT_TRUE(is_refused("line 129: the table ends after 128 of 256 rows; if it is", "t.txt",
                         grid([](Lines& lines) { lines.resize(128); })));
  EXPECT_TRUE(is_refused("line 65: the table ends", "mul8u.txt",
                         grid([](Lines& lines) { lines.resize(64); })));
  EXPECT_TRUE(is_refused("line 258: the table goes on", "t.txt",
                         grid([](Lines& lines) { lines.push_back(lines[9]); })));
  EXPECT_TRUE(is_refused("line 2: the row has 257 values", "t.txt",
                         grid([](Lines& lines) { lines[0] += ",1"; })));
  EXPECT_TRUE(is_refused("line 11: the row has 255 values", "t.txt",
                         grid([](Lines& lines) { lines[9].erase(0, 1); })));
  EXPECT_TRUE(is_refused("line 11: \"1.5\" is not an integer", "t.txt",
                         grid([](Lines& lines) { lines[9] += ",1.5"; })));
  EXPECT_TRUE(is_refused("line 2: \"x\" is not an integer", "t.txt",
                         grid([](Lines& lines) { lines[0] += ",x"; })));

  const auto list = [&](const std::function<void(Lines&)>& change) {
    return changed(change, triples(lopsided(4, 4, true)));
  };
  EXPECT_TRUE(is_refused("line 256: the list ends without the product of 7 and 7", "t.txt",
                         list([](Lines& lines) { lines.pop_back(); })));
  EXPECT_TRUE(is_refused("line 5: the operands -8 and -8", "t.txt",
                         list([](Lines& lines) { lines[3] = lines[0]; })));
  EXPECT_TRUE(
      is_refused("line 5: it has 2 values", "t.txt", list([](Lines& lines) { lines[3] = "1 2"; })));

  EXPECT_TRUE(is_refused("line 68: the table ends after 64", "t.h",
                         c_array("int t[256][256]", {whole.begin(), whole.begin() + 64})));
  EXPECT_TRUE(is_refused("line 6: the row has 3", "t.h",
                         c_array("int t[4][4]", {"0,0,0,0", "0,1,2", "0,2,4,6", "0,3,6,9"})));
  EXPECT_TRUE(is_refused("line 2: the file ends", "t.h", "int t[4][4] = {\n{0, 0"));
}

TEST(TableFiles, OtherFaultsNameTheirCause) {
  const Values table = lopsided(8, 8, true).table();
  EXPECT_TRUE(is_refused("it has 32768 bytes", "t.bin", raw(table, 2).substr(0, 32768)));
  EXPECT_TRUE(is_refused("shape is (2, 32768)", "t.npy", npy(table, 'i', 2, {2, 32768})));
  EXPECT_TRUE(is_refused("holds integers", "t.npy", npy(table, 'f', 8, {256, 256})));
  EXPECT_TRUE(is_refused("options say 7x7", "t.npy", npy(table, 'i', 2, {256, 256}), "frac=7"));
  EXPECT_TRUE(is_refused("this one is signed", "t.bin", raw(table, 2), "signmag"));
  EXPECT_TRUE(is_refused("unknown option", "t.bin", raw(table, 2), "singed"));
  EXPECT_TRUE(is_refused("NAME.bin", "t.dat", raw(table, 2)));
  EXPECT_TRUE(is_refused("is empty", "t.bin", ""));
  EXPECT_TRUE(is_refused("anymul import", "t.v", "module m; endmodule"));
  EXPECT_TRUE(is_refused("anymul import", "t.c", "int f(int a, int b) { return a * b; }"));
}

TEST(TableFiles, TheReadingComesFromOptionsThenNameAndTypeThenCloseness) {
  const Multiplier close = lopsided(8, 8, true);
  const auto reading = [](const Multiplier& multiplier) {
    return multiplier.reading().substr(multiplier.reading().find(", ") + 2);
  };
  EXPECT_EQ(reading(load("mul8s_A.bin", raw(close.table(), 2), "unsigned")),
            "unsigned (by option), although two's complement is much closer to true "
            "multiplication, order [x][w]");
  const std::string zeros = raw(Values(1 << 16), 2);

  EXPECT_TRUE(reading(load("mul8u_A.bin", zeros)).starts_with("unsigned (by the name)"));
  EXPECT_TRUE(reading(load("t.npy", npy(close.table(), 'i', 2, {256, 256})))
                  .starts_with("signed (by the element type)"));
  EXPECT_SAME(load("t.npy", npy(offset_binary(close), 'i', 4, {256, 256})), close);
  EXPECT_SAME(load("t.txt", joined(rows(close.table(), 256))), close);

  Values noise(256);
  Random random(3);
  for (std::int64_t& value : noise) value = random.between(0, 127);
  EXPECT_TRUE(is_refused("give the option unsigned or signed", "t.csv", joined(rows(noise, 16))));
  noise[5] = -1;
  const auto far = Multiplier::from_table(noise, 4, 4, OperandFormat::signed_int);
  EXPECT_TRUE(is_refused("give the option twos", "t.csv", joined(rows(noise, 16))));
  EXPECT_SAME(load("t.csv", joined(rows(noise, 16)), "twos"), far);
  EXPECT_SAME(load("t.csv", joined(rows(offset_binary(far), 16)), "offset"), far);
  EXPECT_SAME(load("t.txt", joined(rows(offset_binary(far), 16))), far);
}

TEST(TableFiles, ProductsThatContradictTheNameOrTypeAreRefused) {
  for (const bool is_signed : {false, true}) {
    const Multiplier expected = lopsided(8, 8, is_signed);
    const Values table = expected.table();
    const std::string right = is_signed ? "signed" : "unsigned";
    const std::string advice = "give the option " + right;
    const std::string wrong_name = is_signed ? "mul8u_A" : "mul8s_A";
    for (const auto& [extension, bytes] : std::vector<std::pair<std::string, std::string>>{
             {".bin", raw(table, 2)},
             {".npy", npy(table, 'i', 2, {256, 256})},
             {".npy", npy(table, 'i', 8, {256, 256})},
             {".h", c_array("int lut[256][256]", rows(table, 256, ","))},
             {".txt", joined(rows(table, 256))},
             {".csv", joined(rows(table, 1))}}) {
      SCOPED_TRACE(right + extension);
      EXPECT_TRUE(is_refused(advice, wrong_name + extension, bytes));

      EXPECT_SAME(load(wrong_name + extension, bytes, right), expected);
    }
    EXPECT_TRUE(is_refused(advice, "t.npy", npy(table, is_signed ? 'u' : 'i', 2, {256, 256})));
  }
  const std::string offset = joined(rows(offset_binary(lopsided(8, 8, true)), 256));
  EXPECT_TRUE(is_refused("give the option signed", "mul8u_A.txt", offset));

  // An unsigned circuit may still make some negative products.
  Values negative = lopsided(4, 4, false).table();
  negative[1] = -1;
  EXPECT_EQ(load("mul4u.csv", joined(rows(negative, 16))).table(), negative);
  negative.assign(256, -1);
  EXPECT_TRUE(is_refused("holds negative products", "mul4u.csv", joined(rows(negative, 16))));
  EXPECT_EQ(load("mul4u.csv", joined(rows(negative, 16)), "unsigned").table(), negative);
}

TEST(TableFiles, OperandsThatNoFormatDescribesAreRefused) {
  Values mixed;
  Values sign_and_magnitude;
  for (int x = 0; x < 256; ++x) {
    for (int w = 0; w < 256; ++w) {
      mixed.push_back(x * static_cast<std::int8_t>(w));
      sign_and_magnitude.push_back((x < 128 ? x : 128 - x) * (w < 128 ? w : 128 - w));
    }
  }
  EXPECT_TRUE(is_refused("only one operand is signed", "t.npy", npy(mixed, 'i', 4, {256, 256})));
  EXPECT_TRUE(is_refused("only one operand is signed", "mul8s.bin", raw(mixed, 2)));
  EXPECT_TRUE(is_refused("a sign bit and a magnitude", "mul8s.bin", raw(sign_and_magnitude, 2)));
}

TEST(PublishedTables, AreRecognisedWithoutTheirNames) {
  if (!data_folder()) GTEST_SKIP() << "ANYMUL_TEST_DATA is not set";
  const auto paths = multiplier_files(*data_folder() / "evoapprox8b");
  ASSERT_EQ(paths.size(), 49);
  for (const std::string& path : paths) {
    const std::string bytes = read_file(path, 1 << 20);
    if (path.ends_with("E9R.bin")) {
      EXPECT_TRUE(is_refused("cannot tell", "all_zeros.bin", bytes));
    } else {
      EXPECT_SAME(load("t.bin", bytes), Multiplier(path)) << path;
    }
  }
  EXPECT_SAME(Multiplier((*data_folder() / "evoapprox8b/mul8s_1KX2.bin").string()),
              Multiplier("trunc:bits=8,cut=4,signed"));
}

TEST(TableFiles, ApproxTrainGivesTheProductsThatItDefines) {
  for (const int m : {1, 4, 7}) {
    Random random(m);
    std::string bytes(std::size_t{1} << 2 * m, '\0');
    for (char& entry : bytes)
      entry = static_cast<char>(random.between(0, 1) << 7 | random.between(0, (1 << m) - 1));
    const Multiplier multiplier = load(fmt::format("MBM_{}.bin", m), bytes);
    const Core& core = multiplier.model().core();
    for (std::uint32_t index = 0; index < bytes.size(); ++index) {
      const auto number = [m](std::uint32_t exponent, std::uint32_t fraction) {
        return bit_cast<float>((127 + exponent) << 23 | fraction % (1 << m) << (23 - m));
      };
      const auto entry = static_cast<std::uint8_t>(bytes[index]);
      ASSERT_EQ(float_product(core, AnyCore{core}, -number(3, index >> m), number(5, index)),
                -number(8 + (entry >> 7), entry));
    }
  }
}

TEST(SavedMultiplier, KeepsEverything) {
  const ScratchFolder folder;
  const std::vector<Term> terms{
      {-(std::int64_t{1} << 40), std::vector(4, 3), std::vector(1 << 13, -2)}};
  for (const Multiplier& core : {Multiplier(), Multiplier("perforated:frac=24,rows=2").swapped(),
                                 lopsided(8, 4, true), Multiplier::from_terms(terms, 2, 13)}) {
    const Multiplier saved =
        core.with_name("caf\u00e9 \"1\"\n").with_costs({.power_mw = 0.1, .delay_ns = 2});
    saved.save(folder / "a:b.anymul");
    const Multiplier loaded(folder / "a:b.anymul");
    EXPECT_SAME(loaded, saved);
    EXPECT_EQ(loaded.name(), saved.name());
    EXPECT_EQ(loaded.costs(), saved.costs());
    EXPECT_SAME(Multiplier(folder / "a:b.anymul:swap"), saved.swapped());
  }
  const std::string bytes = Multiplier("kulkarni:bits=8").to_bytes();
  EXPECT_SAME(load("t.anymul", bytes, "frac=8"), Multiplier("kulkarni:frac=8"));
  EXPECT_TRUE(is_refused("cannot be read as signed", "t.anymul", bytes, "signed"));
}

TEST(SavedMultiplier, Version1KeepsOpening) {
  const std::string table =
      "anymul multiplier 1\n"
      R"({"core":"table","fingerprint":"ce6bb701e9151feddd827ce9c7e1fbc5","format":"unsigned","name":"and","power_mw":0.5,"w_bits":1,"x_bits":1})"
      "\n" +
      raw({0, 0, 0, 1}, 4);
  EXPECT_EQ(Multiplier::from_bytes(table).table(), Values({0, 0, 0, 1}));
  const std::string builtin =
      "anymul multiplier 1\n"
      R"({"core":"drum:bits=16,keep=6","fingerprint":"037e460aa9d24399d1b7d7cc52ed3301","name":"d"})";
  EXPECT_EQ(Multiplier::from_bytes(builtin).x_bits(), 16);

  EXPECT_TRUE(is_refused("damaged", "t", std::string(table).replace(table.size() - 4, 1, "\2")));
  EXPECT_TRUE(is_refused("15 bytes of data", "t", table.substr(0, table.size() - 1)));
  EXPECT_TRUE(is_refused("version \"4\"", "t", std::string(table).replace(18, 1, "4")));
}

TEST(TableFiles, TheLargestLoadsAndLargerIsRefusedUnread) {
  const ScratchFolder folder;
  std::vector<std::int32_t> products(1 << 24);
  std::int32_t* entry = products.data();
  for (int index = 0; index < 1 << 24; ++index) entry[index] = (index >> 12) * (index & 0xffe);
  const Multiplier wide =
      load("mul12u.bin", {reinterpret_cast<const char*>(entry), 4 * products.size()});
  EXPECT_EQ(wide.model().largest_product(), 4095 * 4094);

  std::filesystem::resize_file(folder.write("huge.txt", ""), std::uintmax_t{1} << 30);
  EXPECT_TRUE(fails_with("above the limit", [&] { Multiplier(folder / "huge.txt"); }));
  EXPECT_TRUE(fails_with<FileError>("Is a directory", [&] { Multiplier{folder.path()}; }));
}

}  // namespace
}  // namespace anymul::test

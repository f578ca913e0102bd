#include "anymul/npy.hpp"

#include <fmt/format.h>

#include <numeric>

#include "multiplier/helpers.hpp"

namespace anymul::test {
namespace {

std::string npy(int version, std::string_view descr, bool fortran, std::string_view shape,
                std::string_view data) {
  const std::string header = fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n",
                                         descr, fortran ? "True" : "False", shape);
  std::string bytes =
      "\x93NUMPY" + std::string{static_cast<char>(version), 0, static_cast<char>(header.size()), 0};
  return bytes.append(version == 1 ? 0 : 2, '\0').append(header).append(data);
}

TEST(Npy, LoadsEveryVersionAndOrder) {
  const ScratchFolder folder;
  std::vector<double> expected(24);
  std::iota(expected.begin(), expected.end(), 256);
  for (const int version : {1, 2, 3}) {
    for (const bool big_endian : {false, true}) {
      for (const bool fortran : {false, true}) {
        std::string data;
        for (int at = 0; at < 24; ++at) {
          const auto low = static_cast<char>(fortran ? at % 2 * 12 + at / 2 % 3 * 4 + at / 6 : at);
          data += big_endian ? std::string{1, low} : std::string{low, 1};
        }
        const Tensor tensor = load_npy(folder.write(
            "a.npy", npy(version, big_endian ? "'>i2'" : "'<i2'", fortran, "(2, 3, 4)", data)));
        EXPECT_EQ(tensor.spec, TensorSpec::dense(DType::i16, {2, 3, 4}));
        EXPECT_EQ(values_of(tensor), expected);
      }
    }
  }
}

TEST(Npy, SavesAnyTypeShapeAndStrides) {
  const ScratchFolder folder;
  const std::string path = folder / "a.npy";
  const std::vector<std::int64_t> zeros(6);
  for (const DType type : {DType::u8, DType::i8, DType::u16, DType::i16, DType::i32, DType::i64,
                           DType::f16, DType::f32, DType::f64}) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{0, 3}, Shape{2, 3}}) {
      save_npy(path, {zeros.data(), TensorSpec::dense(type, shape)});
      EXPECT_EQ(load_npy(path).spec, TensorSpec::dense(type, shape));
    }
  }
  const std::vector<std::uint16_t> one_to_four{0x3f80, 0x4000, 0x4040, 0x4080};
  save_npy(path, {one_to_four.data(), {DType::bf16, {2, 2}, {1, 2}}});
  EXPECT_EQ(values_of(load_npy(path)), std::vector<double>({1, 3, 2, 4}));
}

TEST(Npy, FaultsNameTheirCause) {
  const ScratchFolder folder;
  const auto is_refused = [&](std::string_view words, std::string_view bytes) {
    return fails_with(words, [&] { load_npy(folder.write("a.npy", bytes)); });
  };
  EXPECT_TRUE(
      is_refused("needs 8000000000000 bytes", npy(1, "'<f8'", false, "(1000000, 1000000)", "")));
  EXPECT_TRUE(is_refused("overflows", npy(1, "'<f8'", false, "(4294967296, 0, 4294967296)", "")));
  EXPECT_TRUE(is_refused("but it holds 3", npy(1, "'|u1'", false, "(2,)", "abc")));
  EXPECT_TRUE(is_refused("not valid", npy(1, "'|u1'", false, "(-1,)", "")));
  EXPECT_TRUE(is_refused("\"|O\"", npy(1, "'|O'", false, "(1,)", "")));
  EXPECT_TRUE(is_refused("records", npy(1, "[('a', '<i4')]", false, "(1,)", "abcd")));
  EXPECT_TRUE(is_refused("uint32", npy(1, "'<u4'", false, "(1,)", "abcd")));
  EXPECT_TRUE(is_refused("version is 4", npy(4, "'|u1'", false, "(1,)", "a")));
  EXPECT_TRUE(is_refused("above the limit", std::string_view("\x93NUMPY\2\0\xff\xff\xff\xff", 12)));
  EXPECT_TRUE(is_refused("ends within", "\x93NUMPY\1"));
  EXPECT_TRUE(is_refused(".npz", "PK\3\4"));
  EXPECT_TRUE(is_refused("a.npy: it is not", ""));
  EXPECT_TRUE(fails_with<FileError>("No such file", [&] { load_npy(folder / "missing.npy"); }));
}

TEST(AtomicWrite, ReplacesThroughLinksAndLeavesNothingElse) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const std::string path = folder.write("file", "old");
  fs::permissions(path, fs::perms::owner_all);
  fs::create_symlink(path, folder / "link");
  const InputFile reader(path);
  write_file_atomically(folder / "link", {"ne", "", "w!"});

  std::string earlier(3, ' ');
  reader.read(0, earlier.size(), earlier.data());
  EXPECT_EQ(earlier, "old");
  EXPECT_EQ(read_file(path, 4), "new!");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
  EXPECT_TRUE(fails_with<FileError>("cannot write", [&] { folder.write("missing/file", ""); }));
}

}  // namespace
}  // namespace anymul::test

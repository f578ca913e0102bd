#include "multiplier/files/load.hpp"

#include <filesystem>

#include "accumulator/details.hpp"
#include "core/fail.hpp"
#include "io/file.hpp"
#include "io/npy_format.hpp"
#include "io/text.hpp"
#include "multiplier/circuits/netlist.hpp"
#include "multiplier/files/binary_tables.hpp"
#include "multiplier/files/c_source.hpp"
#include "multiplier/files/file_kind.hpp"
#include "multiplier/files/numbers.hpp"
#include "multiplier/files/reading.hpp"
#include "multiplier/files/saved.hpp"
#include "multiplier/files/text_tables.hpp"
#include "multiplier/limits.hpp"
#include "multiplier/model.hpp"
#include "multiplier/option_list.hpp"
#include "multiplier/tabulate.hpp"

namespace anymul {
namespace {

struct FileOptions {
  std::optional<OperandFormat> format;
  std::optional<Indexing> indexing;
  std::optional<Widths> widths;
  bool swap = false;
  std::string text;
};

FileOptions read_options(std::string_view text) {
  OptionList list(text);
  const std::string_view sign = list.one_of({"unsigned", "signed", "signmag"});
  const std::string_view indexing = list.one_of({"twos", "offset"});
  const auto frac = list.integer("frac", 1, kFp32SignificandBits);
  const auto bits = list.value("bits");
  FileOptions options{.swap = list.flag("swap"), .text = list.to_string()};
  list.refuse_unknown();

  if (frac && (bits || !sign.empty() || !indexing.empty())) {
    fail("of a file's options, only swap goes with frac");
  }
  if (!indexing.empty() && !sign.empty() && sign != "signed") {
    fail("the options {} and {} exclude each other", sign, indexing);
  }
  if (!indexing.empty()) {
    options.indexing = indexing == "twos" ? Indexing::twos_complement : Indexing::offset_binary;
  }
  if (sign == "unsigned") options.format = OperandFormat::unsigned_int;
  if (sign == "signmag") options.format = OperandFormat::sign_magnitude;
  if (sign == "signed" || options.indexing) options.format = OperandFormat::signed_int;
  if (frac) {
    options.format = OperandFormat::floating;
    options.widths = {*frac, *frac};
  }
  if (bits) {
    options.widths = parse_widths(*bits);
    if (!options.widths) {
      fail("bits must be N or NxM, each at most {}, not {}", kMaxTableBits, excerpt(*bits));
    }
  }
  return options;
}

void check_widths(const Widths& found, const FileOptions& options) {
  if (options.widths && *options.widths != found) {
    fail("its operands have {}x{} bits, but the options say {}x{}", found.x, found.w,
         options.widths->x, options.widths->w);
  }
}

Multiplier in_format(const Multiplier& multiplier, OperandFormat format) {
  const Core& core = multiplier.model().core();
  if (core.kind == CoreKind::netlist) return multiplier_from_netlist(Netlist::of(core), format);
  if (std::max(core.x_bits, core.w_bits) > kMaxTableBits && core.kind == CoreKind::terms) {
    return Multiplier::from_terms(unpack_terms(core), core.x_bits, core.w_bits, format);
  }
  return Multiplier::from_table(multiplier.table(), core.x_bits, core.w_bits, format);
}

/// For a file that states its own format. An unsigned core can still take another.
Multiplier apply_format(const Multiplier& multiplier, const FileOptions& options) {
  check_widths({multiplier.x_bits(), multiplier.w_bits()}, options);
  if (options.indexing) fail("twos and offset do not apply to this kind of file");
  const OperandFormat format = options.format.value_or(multiplier.format());
  if (format == multiplier.format()) return multiplier;
  if (multiplier.format() != OperandFormat::unsigned_int || !has_unsigned_core(format)) {
    fail("it is a multiplier in the {} format, and cannot be read as {}",
         to_string(multiplier.format()), to_string(format));
  }
  Multiplier::Label label{.name = multiplier.name(), .costs = multiplier.costs()};
  // The float format's errors are over fewer operands.
  if (format != OperandFormat::floating) label.metrics = multiplier.label().metrics;
  return {in_format(multiplier, format).model().shared_from_this(), label};
}

/// Applies `swap`, and records the options in the name and how the file was read.
Multiplier finish(const Multiplier& multiplier, const FileOptions& options,
                  std::string_view reading) {
  const Multiplier ordered = options.swap ? multiplier.swapped() : multiplier;
  Multiplier::Label label = ordered.label();
  label.name = multiplier.name();
  if (!options.text.empty()) label.name += fmt::format(":{}", options.text);
  label.reading = fmt::format("{}, order {}", reading, options.swap ? "[w][x]" : "[x][w]");
  return {ordered.model().shared_from_this(), label};
}

Multiplier from_stored(const StoredTable& stored, const std::string& name,
                       const FileOptions& options) {
  check_widths(stored.widths, options);
  if (stored.names_w_first && options.swap) {
    fail(
        "its header already says that w comes first, so swap is unclear; leave it out, or to "
        "exchange the operands, exchange their names");
  }
  ReadingHints hints{.indexing_by_option = options.indexing,
                     .signed_by_name = hints_from_name(name).is_signed};
  if (options.format) hints.signed_by_option = options.format == OperandFormat::signed_int;
  const Reading reading = choose_reading(stored, hints);
  const OperandFormat format = options.format.value_or(
      reading.is_signed ? OperandFormat::signed_int : OperandFormat::unsigned_int);
  if (has_unsigned_core(format) && (hints.signed_by_name == true || reading.is_contradicted)) {
    fail("the {} format needs an unsigned table, but this one is signed", to_string(format));
  }

  return finish(Multiplier::from_table(reading.table, stored.widths.x, stored.widths.w, format)
                    .with_name(name),
                options, fmt::format("{}, {}", stored.kind, reading.explanation));
}

StoredTable parse_table(FileKind kind, std::string_view bytes,
                        const std::optional<Widths>& expected) {
  switch (kind) {
    case FileKind::npy:
      return parse_npy_table(bytes, expected);
    case FileKind::raw:
      return parse_raw_table(bytes, expected);
    case FileKind::c_header:
    case FileKind::c_source:
    case FileKind::cpp_source:
      return parse_c_table(plain_text(bytes), expected);
    case FileKind::verilog:
    case FileKind::vhdl:
    case FileKind::blif:
      fail("it is a circuit; `anymul import` turns it into a multiplier");
    default:
      break;
  }
  const std::string text = plain_text(bytes);
  if (text.find('\0') != std::string::npos) {
    fail("it is not text; a table of raw values must be named NAME.bin");
  }
  StoredTable table = parse_text_table(text, expected);
  if (kind == FileKind::text) table.usual_signed_indexing = Indexing::offset_binary;
  return table;
}

}  // namespace

Multiplier multiplier_from_stored(const StoredTable& stored, const std::string& name,
                                  std::string_view options) {
  return from_stored(stored, name, read_options(options));
}

Multiplier parse_multiplier_file(const std::string& path, std::string_view bytes,
                                 std::string_view options) {
  const FileOptions given = read_options(options);
  const std::string stem = std::filesystem::path(path).stem().string();
  const FileKind kind = bytes.starts_with(kNpyMagic) ? FileKind::npy : file_kind(path);
  if (bytes.empty()) fail("the file is empty");
  if (bytes.starts_with(kSavedAccumulatorMagic)) fail("it is an adder; give it as the accumulator");
  if (bytes.starts_with(kSavedMultiplierMagic) || kind == FileKind::saved) {
    return finish(apply_format(Multiplier::from_bytes(bytes), given), given, "a saved multiplier");
  }
  if (kind == FileKind::raw) {
    if (const auto multiplier = parse_approxtrain_table(stem, bytes)) {
      return finish(apply_format(multiplier->with_name(stem), given), given,
                    "an ApproxTrain table");
    }
  }
  if (given.widths && given.widths->x > kMaxTableBits) {
    fail("frac must be from 1 to {} for a table, not {}", kMaxTableBits, given.widths->x);
  }
  const auto expected = given.widths ? given.widths : hints_from_name(stem).widths;
  return from_stored(parse_table(kind, bytes, expected), stem, given);
}

Multiplier load_multiplier(const std::string& path, std::string_view options) {
  return parse_multiplier_file(path, read_file(path, kMaxMultiplierFileBytes), options);
}

}  // namespace anymul

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "core/fail.hpp"
#include "import/job.hpp"
#include "import/outline.hpp"
#include "import/survey.hpp"

namespace anymul::cli {
namespace {

namespace fs = std::filesystem;

/// Why files of one language hold no design of their own.
std::map<fs::path, std::string> helpers_among(const std::vector<Outline>& outlines) {
  std::map<std::string, fs::path> users;
  for (const Outline& outline : outlines) {
    if (std::ranges::all_of(outline.units, &Unit::is_testbench)) continue;
    for (const Unit& unit : outline.units) {
      const Unit& whole = *outline.find(unit.name);
      for (const std::string& used : unit.uses) {
        const Unit* own = outline.find(used);
        if (!whole.is_testbench() && (own == nullptr || own->is_included))
          users.emplace(used, outline.path);
      }
    }
  }
  std::map<fs::path, std::string> helpers;
  for (const Outline& outline : outlines) {
    const auto is_own = [](const Unit& unit) { return !unit.ports.empty() && !unit.is_included; };
    const auto is_part = [&](const Unit& unit) {
      return is_own(unit) && users.contains(unit.name);
    };
    const auto part = std::ranges::find_if(outline.units, is_part);
    // A file with nothing in it at all is tried, and so reported.
    if (std::ranges::none_of(outline.units, is_own) &&
        (!outline.units.empty() || outline.defines_macros)) {
      helpers[outline.path] = "has no module with ports";
    } else if (part != outline.units.end()) {
      helpers[outline.path] =
          fmt::format("is a part of {}", users.at(part->name).filename().string());
    }
  }
  return helpers;
}

/// Of files with one stem, which would have one output, a circuit wins over a C model.
std::vector<fs::path> designs_in(const fs::path& folder, const Source& source) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    std::error_code broken;
    if (!is_hidden && !entry.is_directory(broken) &&
        (is_circuit(file_kind(entry)) || is_c_model(file_kind(entry)))) {
      files.push_back(entry);
    }
  }
  std::ranges::sort(files, {}, [](const fs::path& file) {
    return std::tuple(file.stem(), is_c_model(file_kind(file)), file_kind(file), file);
  });
  std::map<fs::path, std::string> helpers;
  for (const char* like : {"m.v", "m.vhd", "m.blif"})
    helpers.merge(helpers_among(outlines_in(folder, like, source)));

  std::vector<fs::path> designs;
  for (const fs::path& file : files) {
    if (!designs.empty() && designs.back().stem() == file.stem()) {
      helpers.emplace(file, fmt::format("has the name of {}", designs.back().filename().string()));
    }
    if (helpers.contains(file)) {
      fmt::print("passing over {}, which {}\n", file.filename().string(), helpers.at(file));
    } else {
      designs.push_back(file);
    }
  }
  if (designs.empty()) fail("{} holds no circuit or C model", folder.string());
  return designs;
}

}  // namespace

bool run_folder(const Job& job) {
  if (!job.name.empty() || job.costs != CircuitCosts{})
    fail("--name, --power, --area and --delay are for one design, not a folder");
  const std::vector<fs::path> designs = designs_in(job.files[0], job.source);
  if (!job.output.empty()) fs::create_directories(job.output);

  const int workers = std::min(job.threads, static_cast<int>(designs.size()));
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::size_t done = 0;
  std::vector<std::string> failed;
  on_threads(workers, [&] {
    for (std::size_t index = next++; index < designs.size(); index = next++) {
      const fs::path& design = designs[index];
      Job one = job;
      one.files[0] = design;
      one.output = fs::path(job.output) / design.filename().replace_extension(job.extension());
      one.threads = job.threads / workers;
      std::string report;
      std::string error;
      try {
        report = run_job(std::move(one));
      } catch (const std::exception& failure) {
        error = failure.what();
      }
      const std::scoped_lock lock(mutex);
      fmt::print("[{}/{}] {}\n{}", ++done, designs.size(), design.filename().string(), report);
      std::fflush(stdout);
      if (error.empty()) continue;
      fmt::print(stderr, "anymul: {}: {}\n", design.string(), error);
      failed.push_back(design.filename());
    }
  });
  std::ranges::sort(failed);
  fmt::print("imported {} of {}{}{}\n", done - failed.size(), done, failed.empty() ? "" : "; not ",
             fmt::join(failed, ", "));
  return failed.empty();
}

}  // namespace anymul::cli

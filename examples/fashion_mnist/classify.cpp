// Classifies the 10,000 Fashion-MNIST test images under several multipliers.
//
//     fashion_mnist [MULTIPLIER ...]
//
// FASHION_MNIST_DATA and FASHION_MNIST_WEIGHTS name the folders of the data set and the weights, if
// they are not where Debian and this repository keep them.
#include <unistd.h>

#include <algorithm>
#include <anymul/anymul.hpp>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "dataset.hpp"
#include "network.hpp"

namespace {

constexpr std::int64_t kTestImages = 10'000;
constexpr std::int64_t kCalibrationImages = 500;

const std::vector<std::string> kShowcase = {
    "trunc:frac=8,cut=4",         "trunc:frac=4,cut=4",      "trunc:bits=8,cut=0,signed",
    "trunc:bits=8,cut=4",         "trunc:bits=8,cut=6",      "trunc:bits=7,cut=6,signmag",
    "drum:bits=7,keep=3,signmag", "mitchell:bits=7,signmag",
};

std::string folder_from(const char* variable, const char* usual) {
  const char* folder = std::getenv(variable);
  return folder != nullptr ? folder : usual;
}

struct TestSet {
  anymul::Tensor images;
  std::vector<std::uint8_t> labels;
};

void evaluate(const std::vector<Layer>& layers, const anymul::Multiplier& multiplier,
              const TestSet& test, int name_width) {
  anymul::TensorSpec batch = test.images.spec;
  const std::int64_t size = batch.device.kind == anymul::Device::Kind::cuda ? 2500 : 250;
  batch.shape[0] = size;
  const auto batch_at = [&](std::int64_t first) {
    return anymul::ConstTensorView(
        static_cast<const float*>(test.images.data) + first * batch.strides[0], batch);
  };
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  std::printf("%-*s ", name_width, multiplier.name().c_str());
  std::fflush(stdout);

  Network network(layers, multiplier, batch);
  network.classify(batch_at(0));  // The first call loads kernels and touches memory.
  int correct = 0;
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t first = 0; first < kTestImages; first += size) {
    if (terminal) {
      std::printf("%3d%%\b\b\b\b", static_cast<int>(100 * first / kTestImages));
      std::fflush(stdout);
    }
    const std::vector<int> classes = network.classify(batch_at(first));
    for (std::int64_t i = 0; i < size; ++i) correct += classes[i] == test.labels[first + i] ? 1 : 0;
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  const double rate = kTestImages / elapsed.count();
  const std::string terms = multiplier.terms() ? std::to_string(*multiplier.terms()) : "-";
  std::printf("%8.2f%% %10.0f %13.1f %6s  %s\n", 100.0 * correct / kTestImages, rate,
              1e-9 * rate * network.products_per_batch() / static_cast<double>(size), terms.c_str(),
              network.algorithm().c_str());
}

anymul::Device choose_device() {
  try {
    static_cast<void>(anymul::device_name(anymul::Device::cuda()));
    return anymul::Device::cuda();
  } catch (const anymul::InvalidArgument& error) {
    std::printf("Using the CPU: %s.\n", error.what());
    return anymul::Device::cpu();
  }
}

void run(const std::vector<std::string>& names) {
  std::vector<anymul::Multiplier> multipliers{"exact"};
  int name_width = 10;
  for (const std::string& name : names) {
    name_width =
        std::max(name_width, static_cast<int>(multipliers.emplace_back(name).name().size()));
  }

  const std::string data = folder_from("FASHION_MNIST_DATA", "/usr/share/datasets/fashion-mnist");
  const anymul::Device device = choose_device();
  const TestSet test{read_images(data + "/t10k-images-idx3-ubyte.gz", kTestImages).to(device),
                     read_labels(data + "/t10k-labels-idx1-ubyte.gz", kTestImages)};
  std::vector<Layer> layers = load_layers(folder_from("FASHION_MNIST_WEIGHTS", WEIGHTS_FOLDER));
  calibrate(layers,
            read_images(data + "/train-images-idx3-ubyte.gz", kCalibrationImages).to(device));

  std::printf("10,000 Fashion-MNIST test images on %s\n\n", anymul::device_name(device).c_str());
  std::printf("%-*s %9s %10s %13s %6s  %s\n", name_width, "multiplier", "accuracy", "images/s",
              "G products/s", "terms", "solver");
  for (const anymul::Multiplier& multiplier : multipliers) {
    evaluate(layers, multiplier, test, name_width);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc > 1 ? std::vector<std::string>(argv + 1, argv + argc) : kShowcase);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
    return 1;
  }
}

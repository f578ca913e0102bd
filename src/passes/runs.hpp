// A thread of a pass moves a run of elements at a time, so that it looks at their type once, and a
// GPU can load or store them as vectors.
#pragma once

#include <cstdint>

#include "core/element.hpp"

namespace anymul {

inline constexpr int kRun = 8;

/// Where a run lies, in elements. It may be cut short.
struct RunPlace {
  std::int64_t first = 0;
  std::int64_t stride = 1;
  int count = kRun;
};

/// The length of a run with `left` elements to go.
ANYMUL_HD int run_length(std::int64_t left) { return left < kRun ? static_cast<int>(left) : kRun; }

namespace detail {

template <class Stored>
struct alignas(sizeof(Stored) == 1 ? 8 : 16) StoredRun {
  Stored values[kRun];

  static ANYMUL_HD bool lies_at(const Stored* first, const RunPlace& place) {
    return place.stride == 1 && place.count == kRun &&
           (!kOnDevice || reinterpret_cast<std::uintptr_t>(first) % alignof(StoredRun) == 0);
  }
};

template <class Stored, class T, class Convert>
ANYMUL_HD void load(const void* data, const RunPlace& place, T (&to)[kRun], Convert convert) {
  const Stored* first = static_cast<const Stored*>(data) + place.first;
  StoredRun<Stored> run;
  if (!StoredRun<Stored>::lies_at(first, place)) {
    for (int i = 0; i < kRun; ++i) run.values[i] = i < place.count ? first[i * place.stride] : 0;
  } else if constexpr (kOnDevice) {
    run = *reinterpret_cast<const StoredRun<Stored>*>(first);
  } else {
    std::memcpy(&run, first, sizeof(run));
  }
  for (int i = 0; i < kRun; ++i) to[i] = convert(run.values[i]);
}

template <class Stored, class T, class Convert>
ANYMUL_HD void store(void* data, const RunPlace& place, const T (&from)[kRun], Convert convert) {
  Stored* first = static_cast<Stored*>(data) + place.first;
  StoredRun<Stored> run;
  for (int i = 0; i < kRun; ++i) run.values[i] = convert(from[i]);
  if (!StoredRun<Stored>::lies_at(first, place)) {
    for (int i = 0; i < kRun; ++i) {
      if (i < place.count) first[i * place.stride] = run.values[i];
    }
  } else if constexpr (kOnDevice) {
    *reinterpret_cast<StoredRun<Stored>*>(first) = run;
  } else {
    std::memcpy(first, &run, sizeof(run));
  }
}

}  // namespace detail

/// For a run that is known to be dense, whole and aligned.
template <class T>
ANYMUL_HD void load_whole_run(const T* first, T (&to)[kRun]) {
  if constexpr (kOnDevice) {
    const auto run = *reinterpret_cast<const detail::StoredRun<T>*>(first);
    for (int i = 0; i < kRun; ++i) to[i] = run.values[i];
  } else {
    std::memcpy(to, first, sizeof(to));
  }
}

template <class T>
ANYMUL_HD void store_whole_run(T* first, const T (&from)[kRun]) {
  if constexpr (kOnDevice) {
    detail::StoredRun<T> run;
    for (int i = 0; i < kRun; ++i) run.values[i] = from[i];
    *reinterpret_cast<detail::StoredRun<T>*>(first) = run;
  } else {
    std::memcpy(first, from, sizeof(from));
  }
}

/// For a type that is known. The rest of a short run becomes zero, here and below.
template <class Stored, class T>
ANYMUL_HD void load_run(const Stored* data, const RunPlace& place, T (&to)[kRun]) {
  detail::load<Stored>(data, place, to, [](Stored value) { return static_cast<T>(value); });
}

template <class Stored, class T>
ANYMUL_HD void store_run(Stored* data, const RunPlace& place, const T (&from)[kRun]) {
  detail::store<Stored>(data, place, from, [](T value) { return static_cast<Stored>(value); });
}

ANYMUL_HD void load_floats(const void* data, DType type, const RunPlace& place, float (&to)[kRun]) {
  if (type == DType::f32) {
    load_run(static_cast<const float*>(data), place, to);
  } else if (type == DType::bf16) {
    detail::load<std::uint16_t>(data, place, to, [](auto bits) { return bf16_to_float(bits); });
  } else if (type == DType::f16) {
    detail::load<std::uint16_t>(data, place, to, [](auto bits) { return f16_to_float(bits); });
  } else {
    load_run(static_cast<const double*>(data), place, to);
  }
}

ANYMUL_HD void store_floats(void* data, DType type, const RunPlace& place,
                            const float (&from)[kRun]) {
  if (type == DType::f32) {
    store_run(static_cast<float*>(data), place, from);
  } else if (type == DType::bf16) {
    detail::store<std::uint16_t>(data, place, from, [](float one) { return float_to_bf16(one); });
  } else if (type == DType::f16) {
    detail::store<std::uint16_t>(data, place, from, [](float one) { return float_to_f16(one); });
  } else {
    store_run(static_cast<double*>(data), place, from);
  }
}

/// Of up to 32 bits. A float type gives its bit patterns.
ANYMUL_HD void load_codes(const void* data, DType type, const RunPlace& place,
                          std::int32_t (&to)[kRun]) {
  if (type == DType::u8) {
    load_run(static_cast<const std::uint8_t*>(data), place, to);
  } else if (type == DType::i8) {
    load_run(static_cast<const std::int8_t*>(data), place, to);
  } else if (type == DType::i16) {
    load_run(static_cast<const std::int16_t*>(data), place, to);
  } else if (size_of(type) == 2) {
    load_run(static_cast<const std::uint16_t*>(data), place, to);
  } else {
    load_run(static_cast<const std::int32_t*>(data), place, to);
  }
}

ANYMUL_HD void store_codes(void* data, DType type, const RunPlace& place,
                           const std::int32_t (&from)[kRun]) {
  if (size_of(type) == 1) {
    store_run(static_cast<std::uint8_t*>(data), place, from);
  } else if (size_of(type) == 2) {
    store_run(static_cast<std::uint16_t*>(data), place, from);
  } else {
    store_run(static_cast<std::int32_t*>(data), place, from);
  }
}

}  // namespace anymul

// Winograd's minimal filtering, Y = At [(G g Gt) * (Bt d B)] A, for host and device.
//
// `Side` is 2 or 4, the side of a tile of outputs. The interpolation points are 0, 1, -1 and
// infinity, and for side 4 also 2 and -2. T is a float type, or a compiler vector of one.
#pragma once

#include "core/portable.hpp"

// Inlined always, so that a caller compiled for wider vectors can use these functions.
#ifdef __CUDACC__
#define ANYMUL_WINOGRAD_INLINE ANYMUL_HD
#define ANYMUL_WINOGRAD_UNROLL  // nvcc needs no hint
#else
#define ANYMUL_WINOGRAD_INLINE [[gnu::always_inline]] inline
#define ANYMUL_WINOGRAD_UNROLL _Pragma("GCC unroll 6")
#endif

namespace anymul::winograd {

inline constexpr int kTaps = 3;

/// The side of a tile of inputs, and of every transformed tile.
template <int Side>
inline constexpr int kSpan = Side + kTaps - 1;

/// v = Bt d
struct InputLine {
  template <class T>
  ANYMUL_WINOGRAD_INLINE static void apply(const T (&d)[4], T (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }

  template <class T>
  ANYMUL_WINOGRAD_INLINE static void apply(const T (&d)[6], T (&v)[6]) {
    const T even_at_one = d[4] - 4 * d[2];
    const T odd_at_one = d[3] - 4 * d[1];
    const T even_at_two = d[4] - d[2];
    const T odd_at_two = d[3] - d[1];
    v[0] = 4 * (d[0] - d[2]) + even_at_two;
    v[1] = even_at_one + odd_at_one;
    v[2] = even_at_one - odd_at_one;
    v[3] = even_at_two + 2 * odd_at_two;
    v[4] = even_at_two - 2 * odd_at_two;
    v[5] = (d[5] - d[3]) - 4 * odd_at_two;
  }
};

/// u = G g
struct FilterLine {
  ANYMUL_WINOGRAD_INLINE static void apply(const double (&g)[kTaps], double (&u)[4]) {
    u[0] = g[0];
    u[1] = (g[0] + g[2] + g[1]) * 0.5;
    u[2] = (g[0] + g[2] - g[1]) * 0.5;
    u[3] = g[2];
  }

  ANYMUL_WINOGRAD_INLINE static void apply(const double (&g)[kTaps], double (&u)[6]) {
    u[0] = g[0] * 0.25;
    u[1] = (g[0] + g[2] + g[1]) * (-1.0 / 6);
    u[2] = (g[0] + g[2] - g[1]) * (-1.0 / 6);
    u[3] = (g[0] + 4 * g[2] + 2 * g[1]) * (1.0 / 24);
    u[4] = (g[0] + 4 * g[2] - 2 * g[1]) * (1.0 / 24);
    u[5] = g[2];
  }
};

/// y = At m
struct OutputLine {
  template <class T>
  ANYMUL_WINOGRAD_INLINE static void apply(const T (&m)[4], T (&y)[2]) {
    y[0] = m[0] + (m[1] + m[2]);
    y[1] = m[3] + (m[1] - m[2]);
  }

  template <class T>
  ANYMUL_WINOGRAD_INLINE static void apply(const T (&m)[6], T (&y)[4]) {
    const T even_at_one = m[1] + m[2];
    const T odd_at_one = m[1] - m[2];
    const T even_at_two = m[3] + m[4];
    const T odd_at_two = m[3] - m[4];
    y[0] = m[0] + even_at_one + even_at_two;
    y[1] = odd_at_one + 2 * odd_at_two;
    y[2] = even_at_one + 4 * even_at_two;
    y[3] = odd_at_one + 8 * odd_at_two + m[5];
  }
};

/// Applies `Line` to each row of a tile, then to each column. Tiles are [row][column].
template <class Line, class T, int From, int To>
ANYMUL_WINOGRAD_INLINE void transform(const T (&from)[From][From], T (&to)[To][To]) {
  T rows[From][To];
  ANYMUL_WINOGRAD_UNROLL
  for (int row = 0; row < From; ++row) Line::apply(from[row], rows[row]);
  ANYMUL_WINOGRAD_UNROLL
  for (int column = 0; column < To; ++column) {
    T line[From];
    T result[To];
    ANYMUL_WINOGRAD_UNROLL
    for (int row = 0; row < From; ++row) line[row] = rows[row][column];
    Line::apply(line, result);
    ANYMUL_WINOGRAD_UNROLL
    for (int row = 0; row < To; ++row) to[row][column] = result[row];
  }
}

}  // namespace anymul::winograd

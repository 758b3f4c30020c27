// Zero-padded 3x3 convolution and its gradients for CPUs, by Winograd's F(4x4, 3x3).
//
// A 4x4 tile of outputs is A'[(G w G') * (B' x B)]A for the 6x6 inputs x around it (Lavin and
// Gray, 2016): 36 products for each pair of channels where the direct sum takes 144. A few tiles
// at a time go through transform, product and inverse transform, so nothing between the three
// leaves the cache. Arrays are float32, [N, H, W, C] and [3, 3, C_in, C_out].

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRows = 12;  // kRows x 2 sums stay in registers.
#elif defined(__AVX__)
constexpr int kLanes = 8, kRows = 6;
#else
constexpr int kLanes = 4, kRows = 6;
#endif
constexpr int kTiles = 12;          // Tiles in one piece of a convolution.
constexpr int kGradientTiles = 32;  // And of a kernel gradient, whose products sum over them.

typedef float Vec __attribute__((vector_size(4 * kLanes)));
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 12")

int Vectors(int channels) { return (channels + kLanes - 1) / kLanes; }
INLINE const float* Floats(const Vec* v) { return reinterpret_cast<const float*>(v); }

// Lanes past `count` hold whatever follows in the array; no result reads them.
INLINE Vec Load(const float* from, int count, const float* end) {
  Vec v;
  if (__builtin_expect(from + kLanes <= end, 1)) {
    std::memcpy(&v, from, sizeof v);
    return v;
  }
  Vec last = {};
  std::memcpy(&last, from, count * sizeof(float));
  return last;
}

INLINE void Store(float* to, int count, Vec v) {
  if (count == kLanes) {
    std::memcpy(to, &v, sizeof v);
    return;
  }
  UNROLL for (int run = kLanes / 2, done = 0; run; run /= 2) {
    if (count & run) std::memcpy(to + done, Floats(&v) + done, run * sizeof(float)), done += run;
  }
}

// The transforms in one dimension, at the points 0, 1, -1, 2, -2 and infinity.
struct Bt {
  static constexpr int kIn = 6, kOut = 6;
  static INLINE void Run(const Vec* x, Vec* y) {
    Vec a = x[4] - 4.f * x[2], b = x[3] - 4.f * x[1], c = x[4] - x[2], d = x[3] - x[1];
    y[0] = 4.f * x[0] - 5.f * x[2] + x[4], y[5] = 4.f * x[1] - 5.f * x[3] + x[5];
    y[1] = a + b, y[2] = a - b, y[3] = c + 2.f * d, y[4] = c - 2.f * d;
  }
};
struct At {
  static constexpr int kIn = 6, kOut = 4;
  static INLINE void Run(const Vec* x, Vec* y) {
    Vec a = x[1] + x[2], b = x[1] - x[2], c = x[3] + x[4], d = x[3] - x[4];
    y[0] = x[0] + a + c, y[1] = b + 2.f * d, y[2] = a + 4.f * c, y[3] = b + 8.f * d + x[5];
  }
};
struct A {
  static constexpr int kIn = 4, kOut = 6;
  static INLINE void Run(const Vec* x, Vec* y) {
    Vec a = x[0] + x[2], b = x[1] + x[3], c = x[0] + 4.f * x[2], d = 2.f * x[1] + 8.f * x[3];
    y[0] = x[0], y[1] = a + b, y[2] = a - b, y[3] = c + d, y[4] = c - d, y[5] = x[3];
  }
};
struct G {
  static constexpr int kIn = 3, kOut = 6;
  static INLINE void Run(const Vec* x, Vec* y) {
    Vec a = x[0] + x[2], b = x[0] + 4.f * x[2];
    y[0] = x[0] / 4.f, y[1] = (a + x[1]) / -6.f, y[2] = (a - x[1]) / -6.f;
    y[3] = (b + 2.f * x[1]) / 24.f, y[4] = (b - 2.f * x[1]) / 24.f, y[5] = x[2];
  }
};
struct Gt {
  static constexpr int kIn = 6, kOut = 3;
  static INLINE void Run(const Vec* x, Vec* y) {
    Vec a = x[1] + x[2], b = x[3] + x[4];
    y[0] = x[0] / 4.f - a / 6.f + b / 24.f;
    y[1] = (x[2] - x[1]) / 6.f + (x[3] - x[4]) / 12.f;
    y[2] = (b - a) / 6.f + x[5];
  }
};

// T x T' for the square x that `get(row, column)` reads, handed to `put(row, column, value)`.
template <class T, class Get, class Put>
INLINE void Transform(Get get, Put put) {
  Vec half[T::kIn][T::kOut], line[T::kIn], result[T::kOut];
  UNROLL for (int i = 0; i < T::kIn; ++i) {
    UNROLL for (int j = 0; j < T::kIn; ++j) line[j] = get(i, j);
    T::Run(line, half[i]);
  }
  UNROLL for (int j = 0; j < T::kOut; ++j) {
    UNROLL for (int i = 0; i < T::kIn; ++i) line[i] = half[i][j];
    T::Run(line, result);
    UNROLL for (int i = 0; i < T::kOut; ++i) put(i, j, result[i]);
  }
}

// 36 matrices, one for each place in a transformed tile. A spare vector after each keeps them
// out of one another's cache sets.
struct Planes {
  int width, pitch;
  Vec* data;
  Planes(std::vector<Vec>& memory, int rows, int channels)
      : width(Vectors(channels)), pitch(rows * width + 1) {
    if (memory.size() < size_t(36 * pitch)) memory.resize(36 * pitch);
    data = memory.data();
  }
  INLINE Vec* At(int place, int row) const { return data + place * pitch + row * width; }
};

// c (+)= a b for kHigh rows and kWide vectors; a[row, k] is at row * a_row + k * a_step.
template <int kHigh, int kWide, bool kAdd>
INLINE void Block(const float* a, int a_row, int a_step, const Vec* b, Vec* c, int width, int depth) {
  Vec sum[kHigh][kWide];
  UNROLL for (int i = 0; i < kHigh; ++i)
    UNROLL for (int j = 0; j < kWide; ++j) sum[i][j] = kAdd ? c[i * width + j] : Vec{};
#pragma GCC unroll 4
  for (int k = 0; k < depth; ++k, a += a_step, b += width)
    UNROLL for (int i = 0; i < kHigh; ++i)
      UNROLL for (int j = 0; j < kWide; ++j) sum[i][j] += a[i * a_row] * b[j];
  UNROLL for (int i = 0; i < kHigh; ++i)
    UNROLL for (int j = 0; j < kWide; ++j) c[i * width + j] = sum[i][j];
}

template <int kHigh, bool kAdd>
void Multiply(const float* a, int a_row, int a_step, const Vec* b, Vec* c, int rows, int width,
              int depth) {
  for (int i = 0; i < rows; i += kHigh, a += kHigh * a_row, c += kHigh * width) {
    int j = 0;
    if constexpr (kLanes == 16 && kHigh > 4) {  // Wider and lower: fewer loads for each product.
      for (; j + 4 <= width; j += 4)
        for (int half : {0, kHigh / 2})
          Block<kHigh / 2, 4, kAdd>(a + half * a_row, a_row, a_step, b + j, c + half * width + j,
                                    width, depth);
    }
    for (; j + 2 <= width; j += 2) Block<kHigh, 2, kAdd>(a, a_row, a_step, b + j, c + j, width, depth);
    if (j < width) Block<kHigh, 1, kAdd>(a, a_row, a_step, b + j, c + j, width, depth);
  }
}

// Runs work(0) ... work(count - 1) on XLA's threads and this one. It never waits for a thread that
// has not started, so a busy pool cannot block it.
template <class Work>
void Parallel(ffi::ThreadPool& pool, int count, const Work& work) {
  struct Progress { std::atomic<int> next{0}, done{0}; };
  auto progress = std::make_shared<Progress>();
  auto drain = [progress, count, work = &work] {
    for (int i; (i = progress->next++) < count; ++progress->done) (*work)(i);
  };
  for (int i = 1; i < std::min<int>(count, pool.num_threads()); ++i) pool.Schedule([drain] { drain(); });
  drain();
  while (progress->done < count) std::this_thread::yield();
}

// An array of which only the top left `rows` x `columns` is picture; the rest reads as zero.
struct Images {
  float* data;
  int count, height, width, channels, rows, columns;
  const float* active = nullptr;  // A ReLU's output: where that is zero, these read as zero.

  explicit Images(ffi::BufferR4<ffi::F32> buffer) : data(buffer.typed_data()) {
    auto shape = buffer.dimensions();
    count = shape[0], rows = height = shape[1], columns = width = shape[2], channels = shape[3];
  }
  int64_t Offset(int n, int y, int x) const { return ((int64_t(n) * height + y) * width + x) * channels; }
  int Tiles() const { return count * ((rows + 3) / 4) * ((columns + 3) / 4); }
  void Locate(int tile, int& n, int& y, int& x) const {
    int across = (columns + 3) / 4, down = (rows + 3) / 4;
    x = tile % across * 4, y = tile / across % down * 4, n = tile / across / down;
  }
};

// Transforms `count` tiles from `first` into the rows of `out`; Bt also reads the ring around each.
template <class T>
void Gather(const Images in, int first, int count, const Planes out) {
  const int ring = (T::kIn - 4) / 2;
  const int64_t size = in.Offset(in.count, 0, 0), line = in.Offset(0, 1, 0);
  for (int t = 0, n, y, x; t < count; ++t) {
    in.Locate(first + t, n, y, x);
    y -= ring, x -= ring;
    bool inside = y >= 0 && x >= 0 && y + T::kIn <= in.rows && x + T::kIn <= in.columns &&
                  in.Offset(n, y + T::kIn - 1, x + T::kIn) + kLanes <= size;
    for (int v = 0; v < out.width; ++v) {
      int64_t corner = in.Offset(n, y, x) + v * kLanes;
      int lanes = std::min(kLanes, in.channels - v * kLanes);
      auto put = [&](int i, int j, Vec value) { out.At(6 * i + j, t)[v] = value; };
      auto whole = [&](const float* from, int i, int j) {
        Vec value;
        std::memcpy(&value, from + corner + i * line + j * in.channels, sizeof value);
        return value;
      };
      if (inside && !in.active) {
        Transform<T>([&](int i, int j) { return whole(in.data, i, j); }, put);
      } else if (inside) {
        Transform<T>([&](int i, int j) { return whole(in.active, i, j) > 0 ? whole(in.data, i, j) : 0; }, put);
      } else {
        Vec edge[T::kIn][T::kIn] = {};
        for (int i = std::max(0, -y); i < std::min(T::kIn, in.rows - y); ++i) {
          for (int j = std::max(0, -x); j < std::min(T::kIn, in.columns - x); ++j) {
            int64_t at = corner + i * line + j * in.channels;
            edge[i][j] = Load(in.data + at, lanes, in.data + size);
            if (in.active) edge[i][j] = Load(in.active + at, lanes, in.active + size) > 0 ? edge[i][j] : 0;
          }
        }
        Transform<T>([&](int i, int j) { return edge[i][j]; }, put);
      }
    }
  }
}

// Asks for the `place`th of 36 parts of the memory under `count` tiles, so that it arrives during
// the products. `down` is 1 for inputs, whose upper rows the tiles above have already brought.
INLINE void Prefetch(const Images& in, int first, int count, int place, int down) {
  for (int part = 4 * count * place / 36, n, y, x; part < 4 * count * (place + 1) / 36; ++part) {
    in.Locate(first + part / 4, n, y, x);
    if (n >= in.count) return;
    const int64_t start = in.Offset(n, y + down + part % 4, x);
    for (int64_t at = start; at < start + 4 * in.channels; at += 16) {
      __builtin_prefetch(in.data + at, 0, 2);
      if (in.active) __builtin_prefetch(in.active + at, 0, 2);
    }
  }
}

// The inverse transform of `count` tiles, then the bias and the ReLU.
void Scatter(const Planes in, int first, int count, const float* bias, bool relu, const Images out) {
  const int64_t line = out.Offset(0, 1, 0);
  for (int t = 0, n, y, x; t < count; ++t) {
    out.Locate(first + t, n, y, x);
    for (int v = 0; v < in.width; ++v) {
      int lanes = std::min(kLanes, out.channels - v * kLanes);
      Vec shift = bias ? Load(bias + v * kLanes, lanes, bias + out.channels) : Vec{};
      float* corner = out.data + out.Offset(n, y, x) + v * kLanes;
      Transform<At>([&](int i, int j) { return in.At(6 * i + j, t)[v]; }, [&](int i, int j, Vec value) {
        if (y + i >= out.rows || x + j >= out.columns) return;
        value += shift;
        if (relu) value = value < 0 ? 0 : value;  // In this order a NaN survives.
        Store(corner + i * line + j * out.channels, lanes, value);
      });
    }
  }
}

void Convolve(ffi::ThreadPool& pool, const Images& in, const float* kernel, const float* bias,
              bool relu, const Images& out) {
  static thread_local std::vector<Vec> kernel_memory;
  const Planes weights(kernel_memory, in.channels, out.channels);
  const float* end = kernel + 9 * in.channels * out.channels;
  for (int c = 0; c < in.channels; ++c) {
    for (int v = 0; v < weights.width; ++v) {
      int lanes = std::min(kLanes, out.channels - v * kLanes);
      auto get = [&](int i, int j) {
        return Load(kernel + ((3 * i + j) * in.channels + c) * out.channels + v * kLanes, lanes, end);
      };
      Transform<G>(get, [&](int i, int j, Vec value) { weights.At(6 * i + j, c)[v] = value; });
    }
  }
  const int tiles = in.Tiles(), run = kTiles * std::clamp<int>(tiles / kTiles / (8 * std::max<int>(1, pool.num_threads())), 1, 64);
  Parallel(pool, (tiles + run - 1) / run, [&](int piece) {
    static thread_local std::vector<Vec> memory[2];
    const Planes inputs(memory[0], kTiles, in.channels), products(memory[1], kTiles, out.channels);
    for (int first = piece * run; first < std::min(tiles, (piece + 1) * run); first += kTiles) {
      int count = std::min(kTiles, tiles - first);
      Gather<Bt>(in, first, count, inputs);
      for (int place = 0; place < 36; ++place) {
        Prefetch(in, first + kTiles, kTiles, place, 1);
        Prefetch(out, first, count, place, 0);
        Multiply<kRows, false>(Floats(inputs.At(place, 0)), inputs.width * kLanes, 1, weights.At(place, 0),
                               products.At(place, 0), kTiles, weights.width, in.channels);
      }
      Scatter(products, first, count, bias, relu, out);
    }
  });
}

using Array = ffi::BufferR4<ffi::F32>;
using Bias = ffi::BufferR1<ffi::F32>;

// `extent` holds the rows and columns of x that are picture. The rest of the result is zero.
ffi::Error Forward(ffi::ThreadPool pool, Array x, Array kernel, Bias bias, ffi::BufferR1<ffi::S32> extent,
                   ffi::Result<Array> result, bool relu) {
  Images in(x), out(*result);
  in.rows = out.rows = std::clamp(extent.typed_data()[0], 0, in.height);
  in.columns = out.columns = std::clamp(extent.typed_data()[1], 0, in.width);
  Convolve(pool, in, kernel.typed_data(), bias.typed_data(), relu, out);
  for (int n = 0; n < out.count; ++n)
    for (int y = 0; y < out.height; ++y)
      std::fill(out.data + out.Offset(n, y, y < out.rows ? out.columns : 0), out.data + out.Offset(n, y + 1, 0), 0.f);
  return ffi::Error::Success();
}

// `mirrored` is the kernel turned by 180 degrees, with its channel axes swapped.
ffi::Error InputGradient(ffi::ThreadPool pool, Array dy, Array y, Array mirrored, ffi::Result<Array> dx,
                         bool relu) {
  Images in(dy);
  if (relu) in.active = y.typed_data();
  Convolve(pool, in, mirrored.typed_data(), nullptr, false, Images(*dx));
  return ffi::Error::Success();
}

// G'[sum over tiles of (B' x B) * (A dy A')]G. The tiles are split into fixed shares that are added
// in order, so the result does not depend on which thread ran which.
ffi::Error KernelGradient(ffi::ThreadPool pool, Array dy, Array y, Array x, ffi::Result<Array> dw,
                          ffi::Result<Bias> db, bool relu) {
  constexpr int kHigh = kLanes == 16 ? 8 : 4;
  Images in(x), out(dy);
  if (relu) out.active = y.typed_data();
  const int tiles = in.Tiles(), rows = (in.channels + kHigh - 1) / kHigh * kHigh;
  const int shares = std::clamp<int>(tiles / kGradientTiles, 1, std::max<int>(1, pool.num_threads()));
  static thread_local std::vector<std::vector<Vec>> sum_memory;
  if (sum_memory.size() < size_t(shares)) sum_memory.resize(shares);
  std::vector<Planes> sums;  // Row `rows` of the first plane holds the bias's gradient.
  for (int share = 0; share < shares; ++share) sums.emplace_back(sum_memory[share], rows + 1, out.channels);

  Parallel(pool, shares, [&](int share) {
    static thread_local std::vector<Vec> memory[2];
    const Planes inputs(memory[0], kGradientTiles, in.channels), outputs(memory[1], kGradientTiles, out.channels);
    const Planes sum = sums[share];
    std::fill(sum.data, sum.At(36, 0), Vec{});
    const int last = int64_t(tiles) * (share + 1) / shares;
    for (int first = int64_t(tiles) * share / shares; first < last; first += kGradientTiles) {
      int count = std::min(kGradientTiles, last - first);
      Gather<Bt>(in, first, count, inputs);
      Gather<A>(out, first, count, outputs);
      for (int place = 0; place < 36; ++place) {
        Prefetch(in, first + kGradientTiles, kGradientTiles, place, 1);
        Prefetch(out, first + kGradientTiles, kGradientTiles, place, 0);
        Multiply<kHigh, true>(Floats(inputs.At(place, 0)), 1, inputs.width * kLanes, outputs.At(place, 0),
                              sum.At(place, 0), rows, sum.width, count);
      }
      for (int t = 0; t < count; ++t)  // Place (1, 1) of A dy A' is the tile's plain sum.
        for (int v = 0; v < sum.width; ++v) sum.At(0, rows)[v] += outputs.At(7, t)[v];
    }
  });

  for (int v = 0; v < Vectors(out.channels); ++v) {
    int lanes = std::min(kLanes, out.channels - v * kLanes);
    auto total = [&](int place, int row) {
      Vec value = {};
      for (const Planes& sum : sums) value += sum.At(place, row)[v];
      return value;
    };
    Store(db->typed_data() + v * kLanes, lanes, total(0, rows));
    for (int c = 0; c < in.channels; ++c) {
      Transform<Gt>([&](int i, int j) { return total(6 * i + j, c); }, [&](int i, int j, Vec value) {
        Store(dw->typed_data() + ((3 * i + j) * in.channels + c) * out.channels + v * kLanes, lanes, value);
      });
    }
  }
  return ffi::Error::Success();
}

auto Bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Array>().Arg<Array>(); }

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(drn_forward, Forward,
                              Bind().Arg<Bias>().Arg<ffi::BufferR1<ffi::S32>>().Ret<Array>().Attr<bool>("relu"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(drn_input_gradient, InputGradient, Bind().Arg<Array>().Ret<Array>().Attr<bool>("relu"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(drn_kernel_gradient, KernelGradient,
                              Bind().Arg<Array>().Ret<Array>().Ret<Bias>().Attr<bool>("relu"));

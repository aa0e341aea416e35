#include "cuda/rows/segments.h"

#include <cmath>

#include "cuda/reduction/teams.cuh"

namespace opdock::cuda {
namespace {

// What one thread works on. A team past the last job has no rows.
template <class T>
struct Job {
  static constexpr int width = pack_width<T>;

  __device__ explicit Job(const Segments& segments)
      : lane(segments.teams.lane_of(threadIdx.x)), lanes(segments.teams.lanes()) {
    const int64_t job = segments.teams.job_of(blockIdx.x, threadIdx.x);
    if (job >= segments.jobs) return;
    const Divider::Result place = segments.packs.divide(job);
    column = place.remainder * width;
    left = segments.width - column;
    result = place.quotient * segments.width + column;
    begin = segments.offsets[place.quotient];
    end = segments.offsets[place.quotient + 1];
  }

  __device__ bool is_empty() const { return begin == end; }
  __device__ bool writes_result() const { return lane == 0 && left > 0; }
  __device__ Steps own_rows() const { return {begin + lane, lanes, end}; }

  // The rows whose sum, divided by divisor(pool), is the result.
  __device__ Job narrowed(Pool pool) const {
    Job job = *this;
    if (pool == Pool::first && !is_empty()) job.end = begin + 1;
    if (pool == Pool::last && !is_empty()) job.begin = end - 1;
    return job;
  }

  __device__ Wide<T> divisor(Pool pool) const {
    const auto length = static_cast<Wide<T>>(end - begin);
    return pool == Pool::average ? length : pool == Pool::sqrt ? std::sqrt(length) : 1;
  }

  int lane;
  int lanes;
  int64_t column = 0;
  int64_t left = 0;    // columns from there on
  int64_t result = 0;  // where the team's pack lies in the pooled tensor
  int64_t begin = 0;
  int64_t end = 0;
};

template <class T>
__global__ void __launch_bounds__(usual_threads)
    sums_kernel(const __grid_constant__ Segments segments, Pool pool, Wide<T> pad_value, const T* x,
                const int64_t* order, T* out) {
  constexpr int width = pack_width<T>;
  constexpr int batch = 4;
  const Job<T> job = Job<T>(segments).narrowed(pool);
  Pack<Wide<T>, width> totals{};
  for (const int64_t first : Steps(job.begin + job.lane, batch * job.lanes, job.end)) {
    int64_t rows[batch];
    Fetched<T> fetched[batch];
#pragma unroll
    for (int n = 0; n < batch; ++n) {
      const int64_t row = first + n * job.lanes;
      rows[n] = row >= job.end ? -1 : order != nullptr ? order[row] : row;
    }
#pragma unroll
    for (int n = 0; n < batch; ++n) {
      if (rows[n] >= 0) fetched[n] = {x + rows[n] * segments.width + job.column, job.left};
    }
#pragma unroll
    for (int n = 0; n < batch; ++n) {
      if (rows[n] >= 0) totals = EachOf<Add>()(totals, widened(fetched[n].elements()));
    }
  }
  totals = fold_interleaved_lanes<EachOf<Add>>(totals, segments.teams);
  if (!job.writes_result()) return;
  const Wide<T> divisor = job.divisor(pool);
  for (Wide<T>& total : totals.at) total = job.is_empty() ? pad_value : total / divisor;
  store(converted<T>(totals), out + job.result, 1, job.left);
}

template <class Real>
struct Candidate {
  Real value;
  int64_t row;  // -1 if there is none
};

// A NaN beats any number, and of two equals the earlier wins.
struct Better {
  template <class Real>
  __device__ Candidate<Real> operator()(Candidate<Real> a, Candidate<Real> b) const {
    if (a.row < 0 || b.row < 0) return a.row < 0 ? b : a;
    const Candidate<Real> early = a.row < b.row ? a : b;
    const Candidate<Real> late = a.row < b.row ? b : a;
    return late.value <= early.value || early.value != early.value ? early : late;
  }
};

template <class T>
__global__ void __launch_bounds__(usual_threads)
    maxima_kernel(const __grid_constant__ Segments segments, Wide<T> pad_value, const T* x, T* out,
                  int64_t* max_index) {
  constexpr int width = pack_width<T>;
  const Job<T> job(segments);
  Pack<Wide<T>, width> maxima;
  int64_t rows[width];
  for (int i = 0; i < width; ++i) {
    maxima.at[i] = pad_value;
    rows[i] = -1;
  }
  for (const int64_t row : job.own_rows()) {
    const auto values = widened(load<width>(x + row * segments.width + job.column, 1, job.left));
    for (int i = 0; i < width; ++i) {
      const bool is_nan = maxima.at[i] != maxima.at[i];
      if (row != job.begin + job.lane && (values.at[i] <= maxima.at[i] || is_nan)) continue;
      maxima.at[i] = values.at[i];
      rows[i] = row;
    }
  }
#pragma unroll
  for (int i = 0; i < width; ++i) {
    const auto best =
        fold_interleaved_lanes<Better>(Candidate<Wide<T>>{maxima.at[i], rows[i]}, segments.teams);
    maxima.at[i] = best.value;
    if (max_index != nullptr && job.writes_result() && i < job.left) {
      max_index[job.result + i] = best.row;
    }
  }
  if (job.writes_result()) store(converted<T>(maxima), out + job.result, 1, job.left);
}

template <class T>
__global__ void __launch_bounds__(usual_threads)
    spread_kernel(const __grid_constant__ Segments segments, Pool pool, const T* out_grad,
                  const int64_t* max_index, T* x_grad) {
  constexpr int width = pack_width<T>;
  const Job<T> job(segments);
  if (job.is_empty()) return;
  auto shares = widened(load<width>(out_grad + job.result, 1, job.left));
  const Wide<T> divisor = job.divisor(pool);
  // Each column's share goes to so many rows, from its own first one on.
  const Job<T> window = job.narrowed(pool);
  const uint64_t count = pool == Pool::max ? 1 : window.end - window.begin;
  uint64_t firsts[width];
  for (int i = 0; i < width; ++i) {
    shares.at[i] /= divisor;
    firsts[i] = pool == Pool::max && i < job.left ? max_index[job.result + i] : window.begin;
  }
  for (const int64_t row : job.own_rows()) {
    Pack<Wide<T>, width> grads;
    for (int i = 0; i < width; ++i) grads.at[i] = row - firsts[i] < count ? shares.at[i] : 0;
    store(converted<T>(grads), x_grad + row * segments.width + job.column, 1, job.left);
  }
}

Grid grid_of(const Segments& segments) {
  return {dim3(segments.teams.blocks_for(segments.jobs)), dim3(segments.teams.threads())};
}

}  // namespace

Segments::Segments(const Context& ctx, DType element, const int64_t* device_offsets, int64_t count,
                   int64_t rows, int64_t columns)
    : dtype(element),
      offsets(device_offsets),
      width(columns),
      packs(divide_up(columns, widest_access / element.size())),
      jobs(count * packs.divisor()),
      teams(teams_for({jobs, rows / count, true}, ctx.attribute(cudaDevAttrMultiProcessorCount))) {}

void pool_sums(cudaStream_t stream, const Segments& segments, Pool pool, double pad_value,
               const void* x, const int64_t* order, void* out) {
  FloatTypes::visit(segments.dtype, [&](auto type) {
    using T = decltype(type);
    launch(stream, sums_kernel<T>, grid_of(segments), segments, pool,
           static_cast<Wide<T>>(pad_value), static_cast<const T*>(x), order, static_cast<T*>(out));
  });
}

void pool_maxima(cudaStream_t stream, const Segments& segments, double pad_value, const void* x,
                 void* out, int64_t* max_index) {
  FloatTypes::visit(segments.dtype, [&](auto type) {
    using T = decltype(type);
    launch(stream, maxima_kernel<T>, grid_of(segments), segments, static_cast<Wide<T>>(pad_value),
           static_cast<const T*>(x), static_cast<T*>(out), max_index);
  });
}

void spread_over_segments(cudaStream_t stream, const Segments& segments, Pool pool,
                          const void* out_grad, const int64_t* max_index, void* x_grad) {
  FloatTypes::visit(segments.dtype, [&](auto type) {
    using T = decltype(type);
    launch(stream, spread_kernel<T>, grid_of(segments), segments, pool,
           static_cast<const T*>(out_grad), max_index, static_cast<T*>(x_grad));
  });
}

}  // namespace opdock::cuda

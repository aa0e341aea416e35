// Mamba's selective scan. For each channel d, a state of n numbers goes along the time t:
//
//   state[d, n] = exp(delta[t, d] * a[d, n]) * state[d, n] + delta[t, d] * x[t, d] * b[t, n]
//   y[t, d]     = the sum over n of c[t, n] * state[d, n]
//
// Channels are independent, so a task takes a band of them, one in each lane of a vector.
#include <opdock/elementwise.h>

#include <algorithm>
#include <array>

namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;
namespace math = opdock::math;

constexpr int64_t band_width = 32;

template <class T>
using Lanes = std::array<T, band_width>;

// The inputs, and which of their channels one task has. Lanes past the last channel hold zeros.
template <class T>
struct Band {
  In<T> x;
  In<T> delta;
  In<T> a;
  In<T> b;
  In<T> c;
  int64_t item = 0;  // of the batch
  int64_t first = 0;
  int64_t width = 0;

  int64_t length() const { return x.dim(1); }
  int64_t state_size() const { return a.dim(1); }
  int64_t band_count() const { return (x.dim(2) + band_width - 1) / band_width; }

  Band of_task(int64_t task) const {
    const int64_t channel = task % band_count() * band_width;
    return {
        x, delta, a, b, c, task / band_count(), channel, std::min(band_width, x.dim(2) - channel)};
  }

  // Of a tensor [batch, time, channels].
  Lanes<T> read(const In<T>& tensor, int64_t t) const {
    Lanes<T> lanes{};
    std::copy_n(&tensor(item, t, first), width, lanes.begin());
    return lanes;
  }
  void write(const Lanes<T>& lanes, const Out<T>& tensor, int64_t t) const {
    std::copy_n(lanes.begin(), width, &tensor(item, t, first));
  }

  // Turns rows of [channels, state] into vectors along the channels.
  void read_columns(const T* rows, Lanes<T>* columns) const {
    std::fill_n(columns, state_size(), Lanes<T>{});
    for (int64_t j = 0; j < width; ++j) {
      for (int64_t n = 0; n < state_size(); ++n)
        columns[n][j] = rows[(first + j) * state_size() + n];
    }
  }
  void write_columns(const Lanes<T>* columns, T* rows) const {
    for (int64_t j = 0; j < width; ++j) {
      for (int64_t n = 0; n < state_size(); ++n)
        rows[(first + j) * state_size() + n] = columns[n][j];
    }
  }

  // One step in time, which returns y. `after` may be `before`.
  Lanes<T> advance(int64_t t, const Lanes<T>* rates, const Lanes<T>* before,
                   Lanes<T>* after) const {
    const Lanes<T> step = read(delta, t);
    const Lanes<T> input = read(x, t);
    Lanes<T> y{};
    opdock::vectorized([&, size = state_size()] {
      for (int64_t n = 0; n < size; ++n) {
        const T gain = b(item, t, n);
        const T weight = c(item, t, n);
        OPDOCK_INDEPENDENT
        for (int64_t j = 0; j < band_width; ++j) {
          after[n][j] = math::exp(step[j] * rates[n][j]) * before[n][j] + step[j] * input[j] * gain;
          y[j] += weight * after[n][j];
        }
      }
    });
    return y;
  }
};

template <class T>
void scan(Context& ctx, In<T> x, In<T> delta, In<T> a, In<T> b, In<T> c, Out<T> y, Out<T> state) {
  const Band<T> all{x, delta, a, b, c};
  const int64_t size = all.state_size();
  Lanes<T>* const memory = ctx.scratch<Lanes<T>>(ctx.thread_count() * 2 * size);
  ctx.parallel_for(x.dim(0) * all.band_count(), [&](int64_t begin, int64_t end, int worker) {
    Lanes<T>* const rates = memory + worker * 2 * size;
    Lanes<T>* const states = rates + size;
    for (int64_t task = begin; task < end; ++task) {
      const Band<T> band = all.of_task(task);
      band.read_columns(a.data(), rates);
      std::fill_n(states, size, Lanes<T>{});
      for (int64_t t = 0; t < band.length(); ++t)
        band.write(band.advance(t, rates, states, states), y, t);
      band.write_columns(states, state.data() + band.item * a.numel());
    }
  });
}

template <class T>
OPDOCK_INLINE T sum_of(const Lanes<T>& lanes) {
  T parts[8];
  for (int j = 0; j < 8; ++j)
    parts[j] = (lanes[j] + lanes[j + 8]) + (lanes[j + 16] + lanes[j + 24]);
  for (int j = 0; j < 4; ++j) parts[j] += parts[j + 4];
  return (parts[0] + parts[2]) + (parts[1] + parts[3]);
}

// Adds up `count` arrays of `size` elements, in an order that no number of threads changes.
template <class T>
void add_parts(const T* parts, int64_t count, int64_t size, T* total) {
  std::fill_n(total, size, T{0});
  for (int64_t part = 0; part < count; ++part) {
    for (int64_t i = 0; i < size; ++i) total[i] += parts[part * size + i];
  }
}

// A task computes its band's states again, and then goes back through time. It keeps its own parts
// of the gradients that other tasks add to as well: those of a, b and c.
template <class T>
void scan_grad(Context& ctx, In<T> x, In<T> delta, In<T> a, In<T> b, In<T> c, In<T> y_grad,
               In<T> state_grad, Out<T> x_grad, Out<T> delta_grad, Out<T> a_grad, Out<T> b_grad,
               Out<T> c_grad) {
  const Band<T> all{x, delta, a, b, c};
  const int64_t size = all.state_size();
  const int64_t tasks = x.dim(0) * all.band_count();
  const int64_t per_task = all.length() * size;
  T* const a_parts = ctx.scratch<T>(x.dim(0) * a.numel());
  T* const b_parts = ctx.scratch<T>(tasks * per_task);
  T* const c_parts = ctx.scratch<T>(tasks * per_task);
  Lanes<T>* const memory = ctx.scratch<Lanes<T>>(ctx.thread_count() * (4 * size + per_task));

  ctx.parallel_for(tasks, [&](int64_t begin, int64_t end, int worker) {
    Lanes<T>* const rates = memory + worker * (4 * size + per_task);
    Lanes<T>* const rate_grads = rates + size;
    Lanes<T>* const carried = rate_grads + size;  // the gradient of the state after the step
    Lanes<T>* const states = carried + size;      // before each step, and after the last
    for (int64_t task = begin; task < end; ++task) {
      const Band<T> band = all.of_task(task);
      band.read_columns(a.data(), rates);
      band.read_columns(state_grad.data() + band.item * a.numel(), carried);
      std::fill_n(rate_grads, size, Lanes<T>{});
      std::fill_n(states, size, Lanes<T>{});
      for (int64_t t = 0; t < band.length(); ++t) {
        band.advance(t, rates, states + t * size, states + (t + 1) * size);
      }
      for (int64_t t = band.length() - 1; t >= 0; --t) {
        const Lanes<T> step = band.read(delta, t);
        const Lanes<T> input = band.read(x, t);
        const Lanes<T> from_y = band.read(y_grad, t);
        const Lanes<T>* const before = states + t * size;
        Lanes<T> to_input{};
        Lanes<T> to_step{};
        opdock::vectorized([&] {
          for (int64_t n = 0; n < size; ++n) {
            const T gain = b(band.item, t, n);
            const T weight = c(band.item, t, n);
            Lanes<T> to_gain;
            Lanes<T> to_weight;
            OPDOCK_INDEPENDENT
            for (int64_t j = 0; j < band_width; ++j) {
              const T to_state = carried[n][j] + weight * from_y[j];
              carried[n][j] = to_state * math::exp(step[j] * rates[n][j]);
              const T to_exponent = carried[n][j] * before[n][j];
              rate_grads[n][j] += to_exponent * step[j];
              to_step[j] += to_exponent * rates[n][j] + to_state * gain * input[j];
              to_input[j] += to_state * gain * step[j];
              to_gain[j] = to_state * step[j] * input[j];
              to_weight[j] = from_y[j] * before[size + n][j];
            }
            // An infinity in b or c makes NaN of the zeros in unused lanes.
            std::fill(to_gain.begin() + band.width, to_gain.end(), T{0});
            std::fill(to_weight.begin() + band.width, to_weight.end(), T{0});
            b_parts[task * per_task + t * size + n] = sum_of(to_gain);
            c_parts[task * per_task + t * size + n] = sum_of(to_weight);
          }
        });
        band.write(to_input, x_grad, t);
        band.write(to_step, delta_grad, t);
      }
      band.write_columns(rate_grads, a_parts + band.item * a.numel());
    }
  });

  add_parts(a_parts, x.dim(0), a.numel(), a_grad.data());
  for (int64_t item = 0; item < x.dim(0); ++item) {
    const int64_t first = item * all.band_count() * per_task;
    add_parts(b_parts + first, all.band_count(), per_task, b_grad.data() + item * per_task);
    add_parts(c_parts + first, all.band_count(), per_task, c_grad.data() + item * per_task);
  }
}

}  // namespace

OPDOCK_PLUGIN(mamba, "1.0.0", p) {
  p.op("scan(Tensor x, Tensor delta, Tensor a, Tensor b, Tensor c) -> Tensor(y), Tensor(state)")
      .doc("Mamba's selective scan from a state of zeros, and the state at its end.")
      .rule("batch !t d, batch t d, d !n, batch t n, batch t n -> batch t d, batch d n")
      .range("delta: 0 to 1, a: -4 to 0")
      .autocast("float32")
      .backward("scan_grad")
      .kernel(scan<float>)
      .kernel(scan<double>);
  p.op("scan_grad(Tensor x, Tensor delta, Tensor a, Tensor b, Tensor c, Tensor y_grad, "
       "Tensor state_grad) -> Tensor(x_grad), Tensor(delta_grad), Tensor(a_grad), Tensor(b_grad), "
       "Tensor(c_grad)")
      .kernel(scan_grad<float>)
      .kernel(scan_grad<double>);

  const auto step_size = [](auto raw, auto bias) { return math::softplus(raw + bias); };
  p.elementwise("step_size(Tensor raw, Tensor bias) -> Tensor(delta)", step_size)
      .doc("softplus(raw + bias).");
  const auto gate = [](auto y, auto x, auto skip, auto z) {
    return (y + x * skip) * z * math::sigmoid(z);
  };
  p.elementwise("gate(Tensor y, Tensor x, Tensor skip, Tensor z) -> Tensor(out)", gate)
      .doc("(y + x * skip) * silu(z).");
}

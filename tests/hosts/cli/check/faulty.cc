// Each op has one fault, and its doc is the name that `opdock check` must give that. Most are a
// correct op with a small change.
#include <opdock/plugin.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

using opdock::Context;
using opdock::In;
using opdock::Out;
using opdock::StridedIn;

// ---- out = 2 * x, for a vector

using Body = void (*)(Context& ctx, const float* x, float* out, int64_t n);

void twice(const float* x, float* out, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) out[i] = 2 * x[i];
}

float sum(const float* x, int64_t begin, int64_t end) {
  float total = 0;
  for (int64_t i = begin; i < end; ++i) total += x[i];
  return total;
}

void touch(const float* address) {
  static_cast<void>(*static_cast<const volatile float*>(address));
}

struct VectorOp {
  const char* name;
  const char* fault;
  Body body;
};

#define PARAMETERS Context &ctx, const float *x, float *out, int64_t n

const VectorOp vector_ops[] = {
    {"reads_one_past", "out-of-bounds-read", [](PARAMETERS) { twice(x, out, 0, n), touch(x + n); }},
    {"reads_one_before", "out-of-bounds-read",
     [](PARAMETERS) { twice(x, out, 0, n), touch(x - 1); }},
    {"reads_far_away", "out-of-bounds-read",
     [](PARAMETERS) { twice(x, out, 0, n), touch(x + n + 100000); }},
    {"reads_whole_vectors", "out-of-bounds-read",
     [](PARAMETERS) { twice(x, out, 0, n), touch(x + (n + 1) / 2 * 2 - 1); }},
    {"writes_one_past", "out-of-bounds-write", [](PARAMETERS) { twice(x, out, 0, n), out[n] = 0; }},
    {"writes_one_before", "out-of-bounds-write",
     [](PARAMETERS) { twice(x, out, 0, n), out[-1] = 0; }},
    {"writes_past_if_large", "out-of-bounds-write",
     [](PARAMETERS) { twice(x, out, 0, n), out[n > 16384 ? n : 0] = 2 * x[0]; }},
    {"writes_past_if_single", "out-of-bounds-write",
     [](PARAMETERS) { twice(x, out, 0, n), out[1] = n > 1 ? 2 * x[1] : 0; }},
    {"overruns_scratch", "out-of-bounds-write",
     [](PARAMETERS) { twice(x, out, 0, n), ctx.scratch<float>(n)[n] = 1; }},
    {"reads_past_scratch", "out-of-bounds-read",
     [](PARAMETERS) {
       float* copy = ctx.scratch<float>(n);
       std::copy_n(x, n, copy);
       for (int64_t i = 0; i < n; ++i) out[i] = copy[i] + copy[i + 1];
     }},
    {"skips_the_last", "unwritten-output", [](PARAMETERS) { twice(x, out, 0, n - 1); }},
    {"skips_the_tail_if_long", "unwritten-output",
     [](PARAMETERS) { twice(x, out, 0, n > 1000 ? n / 8 * 8 : n); }},
    {"skips_zeros", "unwritten-output",
     [](PARAMETERS) {
       for (int64_t i = 0; i < n; ++i) {
         if (x[i] != 0) out[i] = 2 * x[i];
       }
     }},
    {"adds_to_the_output", "old-contents",
     [](PARAMETERS) {
       for (int64_t i = 0; i < n; ++i) out[i] += 2 * x[i];
     }},
    {"scales_the_output_by_zero", "old-contents",
     [](PARAMETERS) {
       for (int64_t i = 0; i < n; ++i) out[i] = 0 * out[i] + 2 * x[i];
     }},
    {"trusts_scratch", "uninitialised-memory",
     [](PARAMETERS) { twice(x, out, 0, n), out[0] += *ctx.scratch<float>(1); }},
    {"doubles_its_input", "changed-input",
     [](PARAMETERS) { twice(x, const_cast<float*>(x), 0, n), std::copy_n(x, n, out); }},
    {"borrows_its_input", "changed-input",
     [](PARAMETERS) {
       volatile float* first = const_cast<float*>(x);
       *first = -*first;
       *first = -*first;
       twice(x, out, 0, n);
     }},
    {"aborts_at_seventeen", "crash",
     [](PARAMETERS) { n == 17 ? std::abort() : twice(x, out, 0, n); }},
    {"exits", "crash", [](PARAMETERS) { std::exit(0); }},
    {"counts_its_calls", "earlier-call",
     [](PARAMETERS) {
       static int calls = 0;
       twice(x, out, 0, n), out[0] += 0.01F * calls++;
     }},
    {"tires", "earlier-call",
     [](PARAMETERS) {
       static int calls = 0;
       twice(x, out, 0, n), out[0] += ++calls > 50 ? 1 : 0;
     }},
    {"keeps_its_first_size", "earlier-call",
     [](PARAMETERS) {
       static const float size = n;
       for (int64_t i = 0; i < n; ++i) out[i] = x[i] / size;
     }},
    {"caches_by_size", "earlier-call",
     [](PARAMETERS) {
       auto& cache = ctx.exclusive_state<std::vector<float>>();
       if (std::ssize(cache) != n) cache.assign(x, x + n);
       twice(cache.data(), out, 0, n);
     }},
    {"shares_a_buffer", "shared-state",
     [](PARAMETERS) {
       static std::vector<float> buffer(1 << 21);
       twice(x, buffer.data(), 0, n), std::copy_n(buffer.data(), n, out);
     }},
    {"restarts_each_piece", "thread-dependence",
     [](PARAMETERS) {
       ctx.parallel_for(n, [&](int64_t begin, int64_t end) {
         float total = 0;
         for (int64_t i = begin; i < end; ++i) out[i] = total += x[i];
       });
     }},
    {"needs_pieces_in_order", "thread-dependence",
     [](PARAMETERS) {
       ctx.parallel_for(n, 4096, [&](int64_t begin, int64_t end) {
         for (int64_t i = begin; i < end; ++i) out[i] = x[i] + (i > 0 ? out[i - 1] : 0);
       });
     }},
    {"divides_unevenly", "thread-dependence",
     [](PARAMETERS) {
       const int64_t share = n / ctx.thread_count();
       ctx.parallel_for(ctx.thread_count(), 1, [&](int64_t begin, int64_t end) {
         twice(x, out, begin * share, end * share);
       });
     }},
    {"races_on_each_item", "race",
     [](PARAMETERS) {
       volatile float total = 0;
       ctx.parallel_for(n, [&](int64_t begin, int64_t end) {
         for (int64_t i = begin; i < end; ++i) total = total + x[i];
       });
       std::fill_n(out, n, total);
     }},
    {"races_on_each_piece", "race",
     [](PARAMETERS) {
       float total = 0;
       ctx.parallel_for(n, [&](int64_t begin, int64_t end) { total += sum(x, begin, end); });
       std::fill_n(out, n, total);
     }},
    {"allocates_in_a_loop", "forbidden-call",
     [](PARAMETERS) {
       ctx.parallel_for(n, [&](int64_t begin, int64_t end) {
         ctx.scratch<float>(1), twice(x, out, begin, end);
       });
     }},
    {"hangs_if_odd", "hang",
     [](PARAMETERS) {
       if (n % 2 == 1) std::this_thread::sleep_for(std::chrono::hours(1));
       twice(x, out, 0, n);
     }},
};

template <size_t index>
void on_vector(Context& ctx, In<float> x, Out<float> out) {
  vector_ops[index].body(ctx, x.data(), out.data(), x.numel());
}

// ---- out = x * w * factor, with one w for each column, and its gradient

enum class Flaw { none, w_too_large, x_without_factor, x_if_long, x_if_large, x_in_float };

template <class T>
void scale(Context&, In<T> x, In<T> w, double factor, Out<T> out) {
  for (int64_t i = 0; i < x.numel(); ++i)
    out.data()[i] = x.data()[i] * w.data()[i % w.numel()] * factor;
}

template <class T, Flaw flaw>
void scale_grad(Context&, In<T> x, In<T> w, In<T> dy, double factor, Out<T> dx, Out<T> dw) {
  const int64_t width = w.numel();
  std::fill_n(dw.data(), width, 0);
  for (int64_t i = 0; i < x.numel(); ++i) {
    T slope = w.data()[i % width] * (flaw == Flaw::x_without_factor ? 1 : factor);
    if (flaw == Flaw::x_if_long && i >= 1024) slope = 0;
    if (flaw == Flaw::x_if_large && x.data()[i] > 6) slope = 0;
    if (flaw == Flaw::x_in_float && sizeof(T) == 4) slope *= 1.1F;
    dx.data()[i] = dy.data()[i] * slope;
    dw.data()[i % width] +=
        dy.data()[i] * x.data()[i] * factor * (flaw == Flaw::w_too_large ? 1.01 : 1);
  }
}

template <Flaw flaw>
void add_scale(opdock::PluginBuilder& p, const std::string& name) {
  const std::string grad = name + "_grad";
  auto forward = p.op((name + "(Tensor x, Tensor w, double factor = 1) -> Tensor(out)").c_str());
  auto backward = p.op(
      (grad +
       "(Tensor x, Tensor w, Tensor out_grad, double factor) -> Tensor(x_grad), Tensor(w_grad)")
          .c_str());
  forward.doc("wrong-gradient")
      .rule("... c, c -> ... c")
      .backward(grad.c_str())
      .kernel(scale<float>);
  backward.kernel(scale_grad<float, flaw>);
  if constexpr (flaw == Flaw::x_in_float) {
    forward.kernel(scale<double>);
    backward.kernel(scale_grad<double, flaw>);
  }
}

void forgets_to_clear(Context&, In<float> x, In<float> w, In<float> dy, double factor,
                      Out<float> dx, Out<float> dw) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    dx.data()[i] = dy.data()[i] * w.data()[i % w.numel()] * factor;
    dw.data()[i % w.numel()] += dy.data()[i] * x.data()[i] * factor;
  }
}

// ---- The rest

template <class T>
void copy(Context&, In<T> x, Out<T> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

template <class T>
void nearly_copy(Context&, In<T> x, Out<T> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[i] * 1.002;
}

void copy_but_for_tails(Context& ctx, In<float> x, Out<float> out) {
  copy(ctx, x, out);
  if (x.numel() > 32 && x.numel() % 16 != 0) out.data()[x.numel() - 1] = 0;
}

void row_sums(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < out.numel(); ++i)
    out.data()[i] = sum(x.data(), i * x.dim(1), (i + 1) * x.dim(1));
}

void first_of_rows(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < out.numel(); ++i) out.data()[i] = x.data()[i * x.dim(1)];
}

void divides_by_width(Context&, In<float> x, Out<float> out) {
  const int64_t rows = x.numel() / x.dim(1);
  std::fill_n(out.data(), out.numel(), static_cast<float>(rows));
}

void ignores_strides(Context&, StridedIn<float> x, Out<float> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

void ignores_the_inner_stride(Context&, StridedIn<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.dim(0); ++i)
    std::copy_n(x.data() + i * x.stride(0), x.dim(1), out.data() + i * x.dim(1));
}

void ignores_output_strides(Context&, In<float> x, opdock::StridedOut<float> out) {
  std::copy_n(x.data(), x.numel(), out.data());
}

void reverse(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[x.numel() - 1 - i];
}

void rectify(Context&, In<float> x, Out<float> out) {
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = std::max(x.data()[i], 0.0F);
}

void allocates_too_much(Context& ctx, In<float> x, opdock::Pending<Out<float>> pending) {
  const Out<float> out = ctx.allocate(pending, {x.numel(), 3});
  std::fill_n(out.data(), out.numel(), 0);
}

void computes_with_unknowns(opdock::InferContext&, opdock::Meta x, opdock::MetaOut out) {
  out.set_dim(0, x.raw()->dims[0] + 2);
}

void zeros(Context&, In<float>, Out<float> out) { std::fill_n(out.data(), out.numel(), 0); }

void by_mode(Context& ctx, In<float> x, std::string_view mode, Out<float> out) {
  opdock::require(mode == "plain" || mode == "quick", "mode must be plain or quick");
  std::copy_n(x.data(), x.numel() - (mode == "quick" ? 1 : 0), out.data());
}

void by_count(Context& ctx, In<float> x, int count, Out<float> out) {
  copy(ctx, x, out);
  if (count == 3) touch(x.data() + x.numel());
}

void keeps_its_first_factor(Context&, In<float> x, double factor, Out<float> out) {
  static const double first = factor;
  for (int64_t i = 0; i < x.numel(); ++i) out.data()[i] = x.data()[i] * first;
}

void with_optional_output(Context& ctx, In<float> x, Out<float> out,
                          std::optional<Out<float>> extra) {
  if (!extra) std::abort();
  copy(ctx, x, out), copy(ctx, x, *extra);
}

void refuses(Context&, In<float>, Out<float>) { opdock::require(false, "never"); }

}  // namespace

OPDOCK_PLUGIN(faulty, "1.0.0", p) {
  const auto op = [&](const std::string& name, const char* fault, const char* rule) {
    return p.op((name + "(Tensor x) -> Tensor(out)").c_str()).doc(fault).rule(rule);
  };
  [&]<size_t... indices>(std::index_sequence<indices...>) {
    (op(vector_ops[indices].name, vector_ops[indices].fault, "!n -> n").kernel(on_vector<indices>),
     ...);
  }(std::make_index_sequence<std::size(vector_ops)>());

  add_scale<Flaw::w_too_large>(p, "one_percent_off");
  add_scale<Flaw::x_without_factor>(p, "forgets_an_attribute");
  add_scale<Flaw::x_if_long>(p, "stops_at_a_thousand");
  add_scale<Flaw::x_if_large>(p, "clips_its_gradient");
  add_scale<Flaw::x_in_float>(p, "wrong_only_in_float32");
  p.op("accumulates(Tensor x, Tensor w, double factor = 1) -> Tensor(out)")
      .rule("... c, c -> ... c")
      .backward("accumulates_grad")
      .kernel(scale<float>);
  p.op("accumulates_grad(Tensor x, Tensor w, Tensor out_grad, double factor) -> Tensor(x_grad), "
       "Tensor(w_grad)")
      .doc("old-contents")
      .kernel(forgets_to_clear);

  op("reads_if_empty", "out-of-bounds-read", "n !c -> n").kernel(first_of_rows);
  op("crashes_if_empty", "crash", "!n !c -> n").kernel(divides_by_width);
  op("ignores_strides", "ignored-strides", "... -> ...").kernel(ignores_strides);
  op("ignores_the_inner_stride", "ignored-strides", "n c -> n c").kernel(ignores_the_inner_stride);
  op("ignores_output_strides", "ignored-strides", "... -> ...").kernel(ignores_output_strides);
  op("reverses_in_place", "wrong-in-place", "!n -> n").inplace("x -> out").kernel(reverse);
  op("reads_what_it_disowns", "undeclared-read", "n -> n")
      .set("no_need_buffer", "x")
      .kernel(copy<float>);
  op("allocates_too_much", "wrong-shape", "!n -> ?m 2").kernel(allocates_too_much);
  op("computes_with_unknowns", "wrong-shape", "_ -> _").infer(computes_with_unknowns).kernel(zeros);
  op("differs_by_dtype", "disagreement", "... -> ...")
      .kernel(nearly_copy<float>)
      .kernel(copy<double>);
  op("differs_in_integers", "disagreement", "n -> n")
      .kernel(copy<int64_t>)
      .kernel(+[](Context&, In<int32_t> x, Out<int32_t> out) {
        std::transform(x.data(), x.data() + x.numel(), out.data(),
                       [](int32_t v) { return std::abs(v); });
      });
  op("differs_when_tuned", "disagreement", "!n -> n")
      .kernel(copy<float>)
      .kernel(copy_but_for_tails, opdock::KernelOptions().priority(5).label("tuned"));
  op("shards_what_must_be_whole", "wrong-sharding", "n -> n").kernel(reverse);
  op("names_the_wrong_reducer", "wrong-sharding", "n c -> n; max c").kernel(row_sums);
  op("takes_a_sum_for_a_mean", "wrong-sharding", "n c -> n; mean c").kernel(row_sums);
  op("claims_to_be_linear", "wrong-linearity", "... -> ...").linear("x").kernel(rectify);
  op("refuses_its_example", "refused-example", "n -> n").example("x=float32[2]").kernel(refuses);
  p.op("fails_in_one_mode(Tensor x, str mode = \"plain\") -> Tensor(out)")
      .doc("unwritten-output")
      .rule("!n -> n")
      .kernel(by_mode);
  p.op("fails_at_three(Tensor x, int count = 1) -> Tensor(out)")
      .doc("out-of-bounds-read")
      .rule("n -> n")
      .kernel(by_count);
  p.op("needs_its_optional_output(Tensor x) -> Tensor(out), Tensor(extra)")
      .doc("crash")
      .rule("n -> n, n")
      .kernel(with_optional_output);
  p.op("keeps_its_first_factor(Tensor x, double factor = 1) -> Tensor(out)")
      .doc("earlier-call")
      .rule("n -> n")
      .kernel(keeps_its_first_factor);
  op("accepts_nothing", "", "n -> n").kernel(refuses);
}

#include "common/einsum/evaluate.h"

#include <array>
#include <cstring>
#include <forward_list>
#include <vector>

#include "common/strided_loop.h"

namespace opdock::einsum {
namespace {

using Halves = Types<Float16, BFloat16>;

// An inner cache starts with the plan's fingerprint, and the results follow on a cache line.
constexpr int64_t header_bytes = 64;

enum Pass : int64_t { forward, saving_forward, gradient, gradient_from_saved };

bool is_narrow(DType dtype) { return dtype.is_float() && dtype.size() == 2; }
DType dtype_in(const Value& tensor) { return tensor.as.tensor->dtype; }
DType computed_in(DType dtype) { return is_narrow(dtype) ? dtype_of<float>() : dtype; }
int threads_of(const Context& ctx) { return ctx.in_parallel() ? 1 : ctx.thread_count(); }

Program program_of(Plan plan, Backend backend, DType dtype, int threads) {
  return {std::move(plan), dtype, [=](const Plan& /*plan*/, const Step& step) {
            return backend(step.contraction, dtype, threads);
          }};
}

void clear(const Context& ctx, const Plan& plan, Span<const Value> outputs) {
  for (const int output : plan.cleared) {
    const TensorView tensor(outputs[output].as.tensor);
    const int64_t bytes = stored_elements(tensor) * static_cast<int64_t>(tensor.dtype().size());
    ctx.parallel_for(bytes, int64_t{1} << 18, [&](int64_t begin, int64_t end) {
      std::memset(static_cast<std::byte*>(tensor.raw()->data) + begin, 0, end - begin);
    });
  }
}

// Stands float32 tensors in for those of 16-bit floats, and leaves all others as they are.
class Widener {
 public:
  explicit Widener(const Context& ctx) : ctx_(ctx) {}

  Span<const Value> inputs(Span<const Value> tensors) { return replace(tensors, false); }
  Span<const Value> outputs(Span<const Value> tensors) { return replace(tensors, true); }

  void write_back() const {
    for (const Copy& copy : copies_) {
      if (copy.is_output) convert_elements(copy);
    }
  }

 private:
  struct Copy {
    TensorView narrow;
    bool is_output;
    OpdockTensor wide;
    std::array<int64_t, OPDOCK_MAX_RANK> strides;
  };

  static bool needs_copy(const Value& value) {
    return value.type == OPDOCK_VALUE_TENSOR && is_narrow(dtype_in(value));
  }

  Span<const Value> replace(Span<const Value> tensors, bool is_output) {
    if (std::none_of(tensors.begin(), tensors.end(), needs_copy)) return tensors;
    std::vector<Value>& list = lists_.emplace_front(tensors.begin(), tensors.end());
    for (Value& value : list) {
      if (needs_copy(value)) value = widen(TensorView(value.as.tensor), is_output);
    }
    return list;
  }

  // What is broadcast stays so.
  TensorView widen(const TensorView& narrow, bool is_output) {
    Copy& copy = copies_.emplace_front(Copy{narrow, is_output, narrow.description(), {}});
    int64_t count = 1;
    for (int axis = narrow.rank() - 1; axis >= 0; --axis) {
      if (narrow.stride(axis) == 0) continue;
      copy.strides[axis] = count;
      count *= narrow.dim(axis);
    }
    copy.wide.dtype = dtype_of<float>();
    copy.wide.strides = copy.strides.data();
    copy.wide.data = stored_elements(narrow) > 0 ? ctx_.scratch<float>(count) : nullptr;
    if (!is_output && narrow.numel() > 0) convert_elements(copy);
    return TensorView(&copy.wide);
  }

  void convert_elements(const Copy& copy) const {
    if (copy.wide.data == nullptr) return;
    StridedLoop<2> loop;
    for (int axis = 0; axis < copy.narrow.rank(); ++axis) {
      const int64_t stride = copy.narrow.stride(axis);
      if (stride != 0) loop.add_axis(copy.narrow.dim(axis), {stride, copy.strides[axis]});
    }
    Halves::visit(copy.narrow.dtype(), [&]<class Half>(Half /*type*/) {
      const int64_t step = loop.inner().strides[0];
      parallel_runs(ctx_, loop, [&](const StridedLoop<2>::Offsets& at, int64_t count) {
        Half* const narrow = static_cast<Half*>(copy.narrow.raw()->data) + at[0];
        float* const wide = static_cast<float*>(copy.wide.data) + at[1];
        if (copy.is_output) {
          for (int64_t i = 0; i < count; ++i) narrow[i * step] = wide[i];
        } else {
          for (int64_t i = 0; i < count; ++i) wide[i] = narrow[i * step];
        }
      });
    });
  }

  const Context& ctx_;
  std::forward_list<Copy> copies_;
  std::forward_list<std::vector<Value>> lists_;
};

// All that a program depends on.
struct Request {
  const Context& ctx;
  Backend backend;
  std::string_view equation;
  Span<const Value> operands;
  Value result_gradient;
  Span<const Value> gradients;

  const Program& program(ProgramCache& cache, Pass pass) const {
    const DType dtype = dtype_in(operands[0]);
    const int threads = threads_of(ctx);
    cache.start_key(equation,
                    {pass, dtype.code, dtype.bits, threads, reinterpret_cast<intptr_t>(backend)});
    cache.add_to_key(operands);
    cache.add_to_key({&result_gradient, 1});
    cache.add_to_key(gradients);
    if (const Program* known = cache.find()) return *known;

    const Network network = bind(equation, operands, result_gradient, gradients);
    Plan plan = gradients.empty() ? plan_forward(network, pass == saving_forward)
                                  : plan_gradient(network, pass == gradient_from_saved);
    return cache.insert(program_of(std::move(plan), backend, dtype, threads));
  }
};

bool fits(const In<uint8_t>& cache, const Program& program) {
  return cache.numel() == header_bytes + program.saved_bytes() &&
         reinterpret_cast<uintptr_t>(cache.data()) % alignof(Complex128) == 0 &&
         std::memcmp(cache.data(), &program.plan().fingerprint, sizeof(uint64_t)) == 0;
}

}  // namespace

void evaluate(const Context& ctx, Backend backend, std::string_view equation,
              Span<const Value> operands, const Value& result, const CacheOut& cache) {
  Widener widener(ctx);
  const Span<const Value> outputs = widener.outputs({&result, 1});
  const Request request{ctx, backend, equation, widener.inputs(operands), {}, {}};
  const Program& program =
      request.program(ctx.exclusive_state<ProgramCache>(), cache ? saving_forward : forward);
  std::byte* saved = nullptr;
  if (cache) {
    uint8_t* const bytes = ctx.allocate(*cache, {header_bytes + program.saved_bytes()}).data();
    std::memset(bytes, 0, header_bytes);
    std::memcpy(bytes, &program.plan().fingerprint, sizeof(uint64_t));
    saved = reinterpret_cast<std::byte*>(bytes + header_bytes);
    // The gap after each result would otherwise show what the memory held before.
    for (const Buffer& buffer : program.plan().buffers) {
      if (buffer.storage != Storage::saved) continue;
      const auto size = static_cast<int64_t>(dtype_in(outputs[0]).size());
      std::memset(saved + (buffer.position + buffer.elements - buffer_alignment) * size, 0,
                  buffer_alignment * size);
    }
  }
  clear(ctx, program.plan(), outputs);
  program.run(ctx, request.operands, {}, outputs, saved);
  widener.write_back();
}

void differentiate(const Context& ctx, Backend backend, std::string_view equation,
                   Span<const Value> operands, const Value& result_gradient,
                   Span<const Value> gradients, const CacheIn& cache) {
  Widener widener(ctx);
  const Request request{ctx,
                        backend,
                        equation,
                        widener.inputs(operands),
                        widener.inputs({&result_gradient, 1})[0],
                        widener.outputs(gradients)};
  auto& programs = ctx.exclusive_state<ProgramCache>();
  const Program* program = cache ? &request.program(programs, gradient_from_saved) : nullptr;
  std::byte* saved = nullptr;
  if (cache && fits(*cache, *program)) {
    saved = static_cast<std::byte*>(cache->raw()->data) + header_bytes;
  } else {
    program = &request.program(programs, gradient);
  }
  clear(ctx, program->plan(), request.gradients);
  program->run(ctx, request.operands, request.result_gradient, request.gradients, saved);
  widener.write_back();
}

std::string describe(const Context& ctx, Backend backend, std::string_view equation,
                     Span<const Value> operands) {
  return program_of(plan_forward(bind(equation, operands), false), backend,
                    computed_in(dtype_in(operands[0])), threads_of(ctx))
      .describe();
}

}  // namespace opdock::einsum

// The agreement stage: compares a kernel with the op's Python reference and its reference kernel,
// and the reference kernel with the kernel for a wider dtype.

#include <algorithm>
#include <cmath>

#include "hosts/check/cases/values.h"
#include "hosts/check/stages/stages.h"

namespace opdock::checker {
namespace {

// The dtypes to compare with, best first.
std::vector<DType> wider_than(DType dtype) {
  if (dtype.is_bool()) return {};
  if (dtype.is_complex()) return {dtype_of<Complex128>()};
  if (dtype.is_float() && dtype.bits == 16) return {dtype_of<float>(), dtype_of<double>()};
  if (dtype.is_float()) return {dtype_of<double>()};
  if (dtype.code == OPDOCK_TYPE_UINT) return {dtype_of<uint64_t>()};
  if (dtype.bits < 32) return {dtype_of<int64_t>(), dtype_of<int32_t>()};
  return {dtype_of<int64_t>(), dtype_of<double>(), dtype_of<float>()};
}

Call widened(const OpUnderTest& op, Call call, DType from, DType to) {
  for_each_array(call, [&](Array& array, size_t, size_t) {
    if (array.dtype == from) array = array.as(to);
  });
  for (size_t i = 0; i < call.size(); ++i) {
    if (op.arg(i).type == OPDOCK_VALUE_DTYPE && literal_of(op, call, i) == text(from)) {
      call[i].literal = text(to);
    }
  }
  return call;
}

// An integer kernel can be compared with a float kernel only if nothing is divided or rounded. The
// evidence is a call of some size whose attributes and results are all whole numbers, and
// whose inputs and results are small enough for a float.
bool is_all_whole(const Baseline& reference) {
  const auto is_whole = [](double value) {
    return value == std::trunc(value) && std::abs(value) < 0x1p24;
  };
  bool holds = largest_size(reference.results) >= 32 && largest_size(reference.call) >= 32;
  const auto note = [&](const Array& array, size_t, size_t) {
    holds = holds && std::ranges::all_of(array.numbers(), is_whole);
  };
  for_each_array(reference.call, note);
  for_each_array(reference.results, note);
  for (size_t i = 0; i < reference.call.size(); ++i) {
    const std::string literal = literal_of(reference.op, reference.call, i);
    holds = holds && (literal.find('.') == std::string::npos || literal.ends_with(".0"));
  }
  return holds;
}

// An op whose shapes depend on the dtype, such as a bit cast, can't be compared across dtypes.
bool has_same_inferred_shapes(const OpUnderTest& op, const Call& a, const Call& b) {
  const auto same = [](const Arrays& p, const Arrays& q) {
    return std::ranges::equal(p, q, {}, &Array::shape, &Array::shape);
  };
  return std::ranges::equal(infer(op, a), infer(op, b), same);
}

void expect_agreement(const Baseline& baseline, const Baseline& reference, DType coarsest) {
  if (const auto difference = reference.compare_candidate(baseline, coarsest)) {
    const bool is_other = reference.kernel != baseline.kernel;
    baseline.fail({}, FaultKind::disagreement,
                  reference.is_python ? "it disagrees with its Python reference"
                  : is_other
                      ? text("it disagrees with the kernel for ", reference.kernel->name)
                      : text("its result in ", coarsest, " disagrees with that in a wider dtype"),
                  *difference);
  }
}

// Gives false if the op has no kernel for the wider dtype.
bool compare_with_wider(const Baseline& baseline, DType from, DType to) {
  const Call call = widened(baseline.op, baseline.call, from, to);
  try {
    const Kernel* kernel = find_reference(baseline.runner, baseline.op, call);
    if (kernel == nullptr || !has_same_inferred_shapes(baseline.op, call, baseline.call))
      return false;
    const Baseline reference(baseline.runner, baseline.op, kernel, call, baseline.seed);
    if (is_inexact(from) || !is_inexact(to) || is_all_whole(reference))
      expect_agreement(baseline, reference, from);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

const Kernel* find_reference(Runner& runner, const OpUnderTest& op, const Call& call) {
  const Kernel* found = nullptr;
  // A kernel that takes any dtype may convert its tensors and call the op again, which would reach
  // the very kernel under check.
  const auto merit = [&](const Kernel* kernel) {
    const auto is_open = [](const OpdockParam& param) {
      return param.type == OPDOCK_VALUE_TENSOR && !DType(param.dtype);
    };
    return std::pair(std::string_view(kernel->info->file) == op.info->file,
                     std::ranges::none_of(kernel->params(), is_open));
  };
  for (const Kernel* kernel : runner.fitting(op, call)) {
    if (kernel == nullptr || !kernel->is_on_cpu()) continue;
    if (found == nullptr || merit(kernel) >= merit(found)) found = kernel;
  }
  return found;
}

void check_python_agreement(const Baseline& baseline) {
  // A kernel may take an attribute such as 0.1 as a float, while Python gets a double.
  const BoxedCall boxed(baseline.op, baseline.call);
  DType coarsest;
  for (size_t i = 0; i < baseline.call.size(); ++i) {
    const OpdockValue& value =
        baseline.call[i].literal.empty() ? baseline.op.arg(i).default_value : boxed.values()[i];
    if (value.type == OPDOCK_VALUE_FLOAT && static_cast<float>(value.as.real) != value.as.real) {
      coarsest = dtype_of<float>();
    }
  }
  expect_agreement(baseline, baseline.in_python(), coarsest);
}

void check_agreement(const Baseline& baseline) {
  const OpUnderTest& op = baseline.op;
  const bool has_opaque =
      std::ranges::any_of(baseline.call, [](const Argument& arg) { return is_opaque(arg); });
  if (baseline.kernel == nullptr || !baseline.observations.has_run || !op.is_pure() || has_opaque)
    return;

  const Kernel* reference = find_reference(baseline.runner, op, baseline.call);
  if (reference != nullptr && reference != baseline.kernel) {
    try {
      const Baseline expected(baseline.runner, op, reference, baseline.call, baseline.seed);
      expect_agreement(baseline, expected, {});
      // After an overflow, only a wider dtype tells which results are rightly infinite.
      if (!expected.observations.leaves_range) return;
    } catch (const Error&) {
      return;  // a kernel need not refuse all that the reference does
    }
  }
  // Widen the dtypes of the inputs that the kernel reads. If it has no inputs, widen the outputs'
  // dtypes.
  std::vector<DType> dtypes;
  const auto note = [&](const Array& array) {
    if (std::ranges::count(dtypes, array.dtype) == 0) dtypes.push_back(array.dtype);
  };
  for_each_array(baseline.call, [&](const Array& array, size_t arg, size_t) {
    if (!cli::has_flag(op.arg(arg), OPDOCK_ARG_NO_DATA)) note(array);
  });
  if (largest_size(baseline.call) == 0) {
    for_each_array(baseline.results, [&](const Array& array, size_t, size_t) {
      if (is_inexact(array.dtype)) note(array);
    });
  }
  for (const DType from : dtypes) {
    for (const DType to : wider_than(from)) {
      if (to != from && compare_with_wider(baseline, from, to)) break;
    }
  }
}

}  // namespace opdock::checker

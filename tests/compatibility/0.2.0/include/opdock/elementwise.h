// An element-wise op from its formula:
//
//   using namespace opdock::math;
//   p.elementwise("swiglu(Tensor a, Tensor b) -> Tensor(out)",
//                 [](auto a, auto b) { return a * sigmoid(a) * b; });
//
// That gives the op its rule, vectorised kernels for the four float types and any strides, and the
// backward ops NAME_grad and NAME_double_grad. The schema has tensors, then number attributes, and
// one output. The formula has a parameter for each argument, and captures nothing. The parameter of
// a tensor is generic, and that of an attribute may also be a double, an int or a bool.
//
// Under nvcc, a formula that is a plain struct with an OPDOCK_HOST_DEVICE operator() also gives
// CUDA kernels.
#pragma once

#include <opdock/detail/formula_cpu.h>
#include <opdock/math.h>
#include <opdock/plugin.h>

#ifdef __CUDACC__
#include <opdock/cuda.h>
#endif
#ifdef OPDOCK_CUDA_COMPILER
#include <opdock/detail/formula_cuda.h>
#endif

namespace opdock::detail {

// Defines the three ops. It reads only as much of the schema as it needs to write the other two,
// and leaves the rest to the host.
class FormulaOps {
 public:
  __attribute__((cold)) FormulaOps(PluginBuilder& plugin, const char* schema,
                                   FormulaParameters parameters)
      : host_(plugin.host()), registrar_(plugin.registrar()) {
    ops_[0] = host_->define_op(registrar_, schema);
    read(schema, parameters);
    const char* name = name_.c_str();
    const std::string tensors = each("Tensor ", "");
    const std::string grads = each("Tensor(", "_grad)");
    const std::string backward = text(name, "_grad");
    const std::string second = text(name, "_double_grad");
    ops_[1] = define(
        text(backward, '(', tensors, ", Tensor ", output_, "_grad", attributes_, ") -> ", grads));
    ops_[2] = define(text(second, '(', tensors, ", Tensor grad_", output_, ", ",
                          each("Tensor grad_", "_grad"), attributes_, ") -> ", grads,
                          ", Tensor(grad_", output_, "_grad)"));

    std::string rule = "...";
    for (int i = 1; i < tensor_count_; ++i) rule += ", ...";
    op(0).rule((rule + " -> ...").c_str()).promote(each("", "").c_str()).backward(backward.c_str());
    op(0).set("elementwise", "true");
    op(1).doc(text("The gradient of ", name, '.').c_str()).backward(second.c_str());
    op(1).set("elementwise", "true");
    op(2)
        .doc(text("The gradient of ", backward, '.').c_str())
        .optional(each("grad_", "_grad").c_str());
    op(2).set("forward", text(backward, '(', tensors, ", Tensor grad_", output_, attributes_,
                              ") -> ", each("Tensor(grad_", ")"))
                             .c_str());
  }

  OpBuilder op(int order) const { return {host_, registrar_, ops_[order]}; }

  __attribute__((cold)) void add_kernels(int order, int32_t device_type,
                                         OpdockKernelFn function) const {
    for (const DType dtype :
         {dtype_of<Float16>(), dtype_of<BFloat16>(), dtype_of<float>(), dtype_of<double>()}) {
      OpdockParam params[4 * most_formula_parameters];
      size_t count = 0;
      const auto add_tensors = [&](int more, uint32_t flags) {
        for (; more > 0; --more) params[count++] = {OPDOCK_VALUE_TENSOR, flags, dtype, 0};
      };
      add_tensors(tensor_count_ + (order > 0 ? 1 : 0), OPDOCK_PARAM_STRIDED);
      add_tensors(order == 2 ? tensor_count_ : 0, OPDOCK_PARAM_STRIDED | OPDOCK_PARAM_OPTIONAL);
      for (int i = tensor_count_; i < count_; ++i) params[count++] = param_of(types_[i]);
      add_tensors(order == 0 ? 1 : tensor_count_ + order - 1,
                  OPDOCK_PARAM_OUTPUT | (order > 0 ? OPDOCK_PARAM_OPTIONAL : 0));
      const OpdockSignature signature{sizeof signature, sizeof(OpdockParam), params, count,
                                      nullptr};
      OpdockKernelDef def{};
      def.struct_size = sizeof def;
      def.device_type = device_type;
      def.signature = &signature;
      def.function = function;
      def.user = reinterpret_cast<void*>(intptr_t{tensor_count_});
      host_->add_kernel(registrar_, ops_[order], &def);
    }
  }

 private:
  using Text = std::string_view;

  static Text trimmed(Text part) {
    const size_t first = part.find_first_not_of(" \t\r\n");
    return first == Text::npos ? Text()
                               : part.substr(first, part.find_last_not_of(" \t\r\n") + 1 - first);
  }

  // 0 for a type that a formula can't take.
  static uint32_t type_of(Text name) {
    if (name == "Tensor") return OPDOCK_VALUE_TENSOR;
    if (name == "bool") return OPDOCK_VALUE_BOOL;
    if (name == "float" || name == "double") return OPDOCK_VALUE_FLOAT;
    if (name == "int" || name == "int64_t" || name.substr(0, 10) == "Scalar(int")
      return OPDOCK_VALUE_INT;
    return name.substr(0, 6) == "Scalar" && name != "Scalar[]" ? OPDOCK_VALUE_SCALAR : 0;
  }

  __attribute__((cold)) void read(Text schema, FormulaParameters parameters) {
    const size_t open = schema.find('(');
    const size_t arrow = schema.rfind("->");
    name_ = trimmed(schema.substr(0, open));
    const auto expect = [&](bool holds, const std::string& what) {
      if (!holds) fail(ErrorCode::bad_plugin, name_, ": ", what);
    };
    const Text result = arrow != Text::npos ? trimmed(schema.substr(arrow + 2)) : Text();
    expect(open < arrow && (result == "Tensor" || result.substr(0, 7) == "Tensor(") &&
               result.find(',') == Text::npos,
           "the schema of a formula must end with -> Tensor(out)");
    output_ = result == "Tensor" ? Text("out") : trimmed(result.substr(7, result.size() - 8));

    Text rest = schema.substr(open + 1, schema.rfind(')', arrow) - open - 1);
    for (; !trimmed(rest).empty(); ++count_) {
      const Text arg = trimmed(rest.substr(0, rest.find(',')));
      rest.remove_prefix(rest.find(',') != Text::npos ? rest.find(',') + 1 : rest.size());
      const size_t gap = arg.find_first_of(" \t\r\n");
      const uint32_t type = gap != Text::npos ? type_of(arg.substr(0, gap)) : 0;
      const bool is_tensor = type == OPDOCK_VALUE_TENSOR;
      expect(type != 0 && (!is_tensor || tensor_count_ == count_),
             text("a formula takes tensors and then numbers, so it can't take ", arg));
      if (count_ >= parameters.all) continue;
      expect((parameters.integers >> count_ & 1) == 0 || is_tensor || type == OPDOCK_VALUE_INT ||
                 type == OPDOCK_VALUE_BOOL,
             text("the formula takes ", arg, " as an integer; let it take auto or a double"));
      types_[count_] = type;
      if (is_tensor) {
        tensors_[tensor_count_++] = trimmed(arg.substr(gap));
      } else {
        attributes_ += text(", ", arg);
      }
    }
    expect(count_ == parameters.all,
           text("the schema has ", count_, " arguments, but the formula takes ", parameters.all));
    expect(tensor_count_ > 0 && tensor_count_ <= parameters.generic,
           "a formula needs a tensor, and a parameter of the type auto for each tensor");
  }

  // "Tensor a_grad, Tensor b_grad" for "Tensor " and "_grad".
  __attribute__((cold)) std::string each(const char* before, const char* after) const {
    std::string list;
    for (int i = 0; i < tensor_count_; ++i)
      list += text(i > 0 ? ", " : "", before, tensors_[i], after);
    return list;
  }

  int32_t define(const std::string& schema) const {
    return host_->define_op(registrar_, schema.c_str());
  }

  const OpdockHost* host_;
  OpdockRegistrar* registrar_;
  int32_t ops_[3] = {};
  std::string name_;
  Text output_;
  std::string attributes_;  // as in the schema, each after a comma
  Text tensors_[most_formula_parameters];
  uint32_t types_[most_formula_parameters] = {};
  int tensor_count_ = 0;
  int count_ = 0;
};

template <class Formula, int Order, void (*Run)(OpdockContext*, const FormulaCall&)>
OpdockError* formula_entry(void* user, OpdockContext* context, const OpdockValue* args,
                           const OpdockValue* outputs) {
  const auto tensors = static_cast<int>(reinterpret_cast<intptr_t>(user));
  return catch_errors(context->host, [&] {
    Run(context, FormulaCall(find_parameters<Formula>(), tensors, Order, args, outputs));
  });
}

template <class Formula>
struct NeedsOpdockElementwiseH {
  static_assert(std::is_empty_v<Formula>,
                "a formula is a lambda that captures nothing, or a struct with no data; pass a "
                "value as an attribute");
  static_assert(find_parameters<Formula>().all > 0,
                "a formula is generic, as [](auto x, auto y, double alpha) is, with at most 8 "
                "parameters; a struct's operator() is a const template; and it calls the "
                "functions of opdock::math, not those of std");

  template <int Order>
  static void add_kernels(const FormulaOps& ops) {
    ops.add_kernels(Order, OPDOCK_DEVICE_CPU,
                    formula_entry<Formula, Order, run_on_cpu<Formula, Order>>);
#ifdef OPDOCK_CUDA_COMPILER
    // A lambda is no aggregate, and nvcc compiles it for the CPU alone.
    if constexpr (std::is_aggregate_v<Formula>) {
      ops.add_kernels(Order, OPDOCK_DEVICE_CUDA,
                      formula_entry<Formula, Order, run_on_cuda<Formula, Order>>);
    }
#endif
  }

  static OpBuilder define(PluginBuilder& plugin, const char* schema) {
    const FormulaOps ops(plugin, schema, find_parameters<Formula>());
    if constexpr (find_parameters<Formula>().all > 0) {
      add_kernels<0>(ops);
      add_kernels<1>(ops);
      add_kernels<2>(ops);
    }
    return ops.op(0);
  }
};

}  // namespace opdock::detail

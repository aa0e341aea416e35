// Where a plugin that is defined in YAML puts its kernels. For `kernel: {func: relu}` it defines
//
//   void relu_kernels(opdock::KernelSet& kernels) {
//     kernels.add(opdock::FloatTypes{}, [](auto t) { return &relu<decltype(t)>; });
//   }
#pragma once

#include <opdock/plugin.h>

#include <string>

namespace opdock {

// Collects the kernels of one `func` of the YAML.
class KernelSet {
 public:
  // What the YAML says of one `func` of an op.
  struct Declaration {
    const char* name;             // for messages: "sgd: kernel sgd_rows"
    const char* args = nullptr;   // its `param`: "x, axis"
    const char* kinds = nullptr;  // "dense, selected_rows -> dense"
  };

  // Has `add_kernels` fill a set for `op`. Generated code calls this.
  static void collect(OpBuilder op, void (*add_kernels)(KernelSet&), const Declaration& declared) {
    KernelSet kernels(op, declared);
    add_kernels(kernels);
  }

  // void(Context&, the arguments that `param` lists or else all, the op's outputs...).
  template <class KernelContext, class... Params>
  KernelSet& add(void (*function)(KernelContext&, Params...), const KernelOptions& options = {}) {
    check_kinds({detail::Param<std::decay_t<Params>>::abi...});
    op_.kernel(function, declared_.args != nullptr ? options.args(declared_.args) : options);
    return *this;
  }

  // One kernel for each type.
  template <class... Ts, class Pick>
  KernelSet& add(Types<Ts...> /*types*/, Pick pick, const KernelOptions& options = {}) {
    (add(pick(Ts{}), options), ...);
    return *this;
  }

 private:
  KernelSet(OpBuilder op, const Declaration& declared) : op_(op), declared_(declared) {}

  void check_kinds(std::initializer_list<OpdockParam> params) const {
    if (declared_.kinds == nullptr) return;
    std::string inputs;
    std::string outputs;
    for (const OpdockParam& param : params) {
      if (param.type != OPDOCK_VALUE_TENSOR) continue;
      std::string& side = (param.flags & OPDOCK_PARAM_OUTPUT) != 0 ? outputs : inputs;
      if (!side.empty()) side += ", ";
      side += param.kind == OPDOCK_KIND_DENSE ? "dense" : "selected_rows";
    }
    const std::string kinds = inputs + " -> " + outputs;
    if (kinds == declared_.kinds) return;
    fail(ErrorCode::bad_plugin, declared_.name, " is declared as {", declared_.kinds,
         "}, but the function takes {", kinds, '}');
  }

  OpBuilder op_;
  Declaration declared_;
};

}  // namespace opdock

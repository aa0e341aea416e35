// The header that a plugin includes: its entry, and the registration of its ops and kernels.
//
//   OPDOCK_PLUGIN(demo, "1.0.0", p) {
//     p.op("negate(Tensor x) -> Tensor(out)").rule("... -> ...").kernel(negate);
//   }
#pragma once

#include <opdock/abi.h>
#include <opdock/context.h>
#include <opdock/detail/signature.h>
#include <opdock/dtype.h>
#include <opdock/error.h>
#include <opdock/list.h>
#include <opdock/meta_tensor.h>
#include <opdock/tensor_view.h>
#include <opdock/value.h>

namespace opdock {
namespace detail {

// elementwise.h defines it. A compiler that finds it incomplete thus names what is missing.
template <class Formula>
struct NeedsOpdockElementwiseH;

template <class T, class = void>
constexpr bool is_context = false;
template <class T>
constexpr bool is_context<T, std::void_t<decltype(T::device_type)>> = true;

// Nothing is deduced from the name of a template, so a parameter keeps this as its default.
struct NotDeduced {};

template <class T>
struct IfContext : std::enable_if<is_context<T>> {
  static_assert(!std::is_same_v<T, NotDeduced>,
                "a kernel's first parameter is opdock::Context&, and a template needs its type: "
                "write kernel(f<float>), or kernels(opdock::FloatTypes{}, [](auto t) { return "
                "&f<decltype(t)>; })");
};

}  // namespace detail

// What a kernel's signature does not say: KernelOptions().priority(10).label("avx2").
class KernelOptions {
 public:
  // Among the kernels that fit a call, the one with the highest priority runs. The reference
  // kernels have 0, and those of the cpu plugin 10.
  KernelOptions priority(int value) const { return with(&KernelOptions::priority_, value); }
  // Tensors that have another layout are converted to this one, and outputs are converted back.
  KernelOptions layout(Layout value) const { return with(&KernelOptions::layout_, value); }
  // A word that tells this kernel from the op's other kernels, in lists and profiles.
  KernelOptions label(const char* value) const { return with(&KernelOptions::label_, value); }
  // The arguments that the kernel takes, if it wants fewer or another order: "x, axis".
  KernelOptions args(const char* value) const { return with(&KernelOptions::args_, value); }

  // The kernel serves only the calls for which the predicate holds, and the others go to the next
  // kernel. It is bool(the op's arguments...), with a Meta for each tensor as the kernel would get
  // it. It may leave out arguments at the end, or name those that it takes in `arg_names`. To give
  // the profiler a reason, it declines with require(). Write a lambda with a leading +.
  template <class... Params>
  KernelOptions when(bool (*predicate)(Params...), const char* arg_names = nullptr) const {
    require(predicate_ == nullptr, "a kernel has one predicate, but when() is given two");
    KernelOptions changed = *this;
    changed.predicate_ = reinterpret_cast<void*>(predicate);
    changed.predicate_args_ = arg_names;
    changed.add_conditional_ = &add_conditional<Params...>;
    return changed;
  }
  // The kernel is left out on a processor that lacks one of these features: "avx2, fma".
  KernelOptions needs_cpu(const char* features) const {
    require(needs_cpu_ == nullptr, "needs_cpu() is given twice; list all features in one call");
    return with(&KernelOptions::needs_cpu_, features);
  }

 private:
  friend class OpBuilder;

  template <class... Params>
  static void add_conditional(const KernelOptions& options, const OpdockHost* host,
                              OpdockRegistrar* registrar, int32_t op, OpdockKernelDef kernel) {
    using Adapter = detail::PredicateAdapter<Params...>;
    const Adapter adapter{};
    const OpdockSignature signature = adapter.signature(options.predicate_args_);
    const OpdockPredicateDef def{sizeof def, &signature, &Adapter::ask, options.predicate_};
    kernel.predicate = &def;
    host->add_kernel(registrar, op, &kernel);
  }

  template <class T>
  KernelOptions with(T KernelOptions::* field, T value) const {
    KernelOptions changed = *this;
    changed.*field = value;
    return changed;
  }

  int priority_ = 0;
  Layout layout_ = Layout::none;
  const char* label_ = nullptr;
  const char* args_ = nullptr;
  const char* needs_cpu_ = nullptr;
  void* predicate_ = nullptr;
  const char* predicate_args_ = nullptr;
  // Knows the types of the predicate's parameters.
  void (*add_conditional_)(const KernelOptions&, const OpdockHost*, OpdockRegistrar*, int32_t,
                           OpdockKernelDef) = nullptr;
};

// Describes one op. Mistakes are reported when the plugin is loaded.
class OpBuilder {
 public:
  OpBuilder(const OpdockHost* host, OpdockRegistrar* registrar, int32_t op)
      : host_(host), registrar_(registrar), op_(op) {}

  // Any property that abi.h lists at set_property. The common ones have functions of their own.
  OpBuilder& set(const char* key, const char* value) {
    host_->set_property(registrar_, op_, key, value);
    return *this;
  }

  // The description that `opdock show` and Python's help() print.
  OpBuilder& doc(const char* text) { return set("doc", text); }
  // How the outputs' shapes and sharding follow from the inputs': "... c, c -> ... c".
  OpBuilder& rule(const char* rule) { return set("rule", rule); }
  // The name of the op that computes the gradients.
  OpBuilder& backward(const char* op) { return set("backward", op); }
  // The tensors that may be absent: "scale, bias".
  OpBuilder& optional(const char* names) { return set("optional", names); }
  // The outputs that exist only for the gradient.
  OpBuilder& intermediate(const char* names) { return set("intermediate", names); }
  // "x -> out" adds the op NAME_, which writes `out` over x.
  OpBuilder& inplace(const char* pairs) { return set("inplace", pairs); }
  // "x -> out" makes `out` a view of x in the inferred shape.
  OpBuilder& view(const char* pairs) { return set("view", pairs); }
  // The outputs that don't have the first input's dtype: "mask: bool, y: weight".
  OpBuilder& out_dtype(const char* pairs) { return set("out_dtype", pairs); }
  // Converts these inputs to their common dtype, which the outputs take too.
  OpBuilder& promote(const char* names) {
    return set("data_type", names).set("support_trans_dtype", names);
  }
  // Says that a call has side effects, so no engine may merge or drop calls.
  OpBuilder& effectful() { return set("effectful", "true"); }
  // Groups of inputs in which the op is linear, so that a partial sum may pass through it: "x, y"
  // for a sum, "x; y" for a product.
  OpBuilder& linear(const char* groups) { return set("linear", groups); }
  // What an engine's autocast does with float inputs: "float32", or "lower" for its 16-bit type.
  OpBuilder& autocast(const char* policy) { return set("autocast", policy); }
  // For `opdock check`: the arguments of a valid call, "x=float32[2, 3], axis=1". Give any number.
  OpBuilder& example(const char* arguments) { return set("example", arguments); }
  // For `opdock check`: the values that inputs may hold, "x: 0.1 to 10".
  OpBuilder& range(const char* ranges) { return set("range", ranges); }
  // For `opdock check`: the stages that don't apply, "gradient" for a straight-through estimator.
  OpBuilder& skip_check(const char* stages) { return set("skip_check", stages); }

  // A rule that depends on attributes or ranks: void(RuleWriter&, the op's arguments...), with a
  // Meta for each tensor. `args` is as in KernelOptions.
  template <class... Params>
  OpBuilder& rule(void (*function)(RuleWriter&, Params...), const char* args = nullptr) {
    return set_function(host_->set_rule_function, function, args);
  }

  // Sizes and dtypes that a rule can't say: void(InferContext&, arguments..., MetaOut outputs...).
  template <class... Params>
  OpBuilder& infer(void (*function)(InferContext&, Params...), const char* args = nullptr) {
    return set_function(host_->set_infer_function, function, args);
  }

  // Attributes that differ for a shard: void(ShardWriter&, arguments..., MetaOut outputs...), where
  // the tensors have one rank's shapes.
  template <class... Params>
  OpBuilder& shard(void (*function)(ShardWriter&, Params...), const char* args = nullptr) {
    return set_function(host_->set_shard_function, function, args);
  }

  // Each of those three may be a lambda that captures nothing.
  template <class Lambda, class = decltype(&Lambda::operator())>
  OpBuilder& rule(Lambda lambda, const char* args = nullptr) {
    return rule(+lambda, args);
  }
  template <class Lambda, class = decltype(&Lambda::operator())>
  OpBuilder& infer(Lambda lambda, const char* args = nullptr) {
    return infer(+lambda, args);
  }
  template <class Lambda, class = decltype(&Lambda::operator())>
  OpBuilder& shard(Lambda lambda, const char* args = nullptr) {
    return shard(+lambda, args);
  }

  // Adds a kernel, which is void(Context&, the op's arguments..., its outputs...). Write a lambda
  // with a leading +.
  template <class KernelContext = detail::NotDeduced, class... Params,
            class = typename detail::IfContext<KernelContext>::type>
  OpBuilder& kernel(void (*function)(KernelContext&, Params...),
                    const KernelOptions& options = {}) {
    using Adapter = detail::Adapter<KernelContext&, Params...>;
    const Adapter adapter;
    const OpdockSignature signature = adapter.signature(options.args_);
    const OpdockKernelDef def{sizeof def,
                              KernelContext::device_type,
                              static_cast<int32_t>(options.layout_),
                              options.priority_,
                              options.label_,
                              &signature,
                              &Adapter::template call<OpdockContext>,
                              reinterpret_cast<void*>(function),
                              nullptr,
                              options.needs_cpu_};
    if (options.add_conditional_ != nullptr) {
      options.add_conditional_(options, host_, registrar_, op_, def);
    } else {
      host_->add_kernel(registrar_, op_, &def);
    }
    return *this;
  }

  // This only explains mistakes. It returns `auto`, so the message comes before any other.
  template <class Function>
  auto& kernel(Function /*function*/, const KernelOptions& /*options*/ = {}) {
    static_assert(!std::is_class_v<Function>,
                  "a kernel is a function; write a lambda that captures nothing with a leading +");
    static_assert(std::is_class_v<Function>,
                  "a kernel returns void, and its first parameter is opdock::Context&");
    return *this;
  }

  // One kernel for each type: kernels(FloatTypes{}, [](auto t) { return &relu<decltype(t)>; }).
  template <class... Ts, class Pick>
  OpBuilder& kernels(Types<Ts...> /*types*/, Pick pick, const KernelOptions& options = {}) {
    (kernel(pick(Ts{}), options), ...);
    return *this;
  }

 private:
  template <class Setter, class First, class... Params>
  OpBuilder& set_function(Setter setter, void (*function)(First, Params...), const char* args) {
    using Adapter = detail::Adapter<First, Params...>;
    const Adapter adapter;
    const OpdockSignature signature = adapter.signature(args);
    const OpdockInferDef def{sizeof def, &signature, &Adapter::template call<OpdockInferContext>,
                             reinterpret_cast<void*>(function)};
    setter(registrar_, op_, &def);
    return *this;
  }

  const OpdockHost* host_;
  OpdockRegistrar* registrar_;
  int32_t op_;
};

// What the block after OPDOCK_PLUGIN registers the plugin's ops with.
class PluginBuilder {
 public:
  PluginBuilder(const OpdockHost* host, OpdockRegistrar* registrar)
      : host_(host), registrar_(registrar) {}

  // Puts the ops in this namespace, and not in the plugin's name.
  void set_namespace(const char* name) { host_->set_namespace(registrar_, name); }

  // Defines an op: "clip(Tensor x, double limit = 1) -> Tensor(out)".
  OpBuilder op(const char* schema) {
    return {host_, registrar_, host_->define_op(registrar_, schema)};
  }

  // Defines an op, its kernels and its gradient by a formula. It needs <opdock/elementwise.h>.
  template <class Formula>
  OpBuilder elementwise(const char* schema, const Formula& /*formula*/) {
    return detail::NeedsOpdockElementwiseH<Formula>::define(*this, schema);
  }

  // An op that is defined elsewhere, by its full name, to add kernels to.
  OpBuilder extend(const char* name) {
    return {host_, registrar_, host_->extend_op(registrar_, name)};
  }

  // The table of an extension in ext/. Throws if the host lacks it.
  template <class Table>
  const Table& extension(const char* name) const {
    const void* table = host_->find_extension(name);
    if (table == nullptr) fail(ErrorCode::unimplemented, "this host lacks the extension ", name);
    return *static_cast<const Table*>(table);
  }
  // For calling the functions of abi.h directly.
  const OpdockHost* host() const { return host_; }
  OpdockRegistrar* registrar() const { return registrar_; }

 private:
  const OpdockHost* host_;
  OpdockRegistrar* registrar_;
};

// The body of an entry. OPDOCK_PLUGIN calls it, and so can a plugin that is linked into its host.
inline OpdockError* register_plugin(const OpdockHost* host, OpdockRegistrar* registrar,
                                    const char* name, const char* version,
                                    void (*body)(PluginBuilder&)) {
  // All of this SDK works with the first ABI. What is newer is asked for where it is used.
  const OpdockPluginDef def{sizeof def, 1, name, version};
  if (host->declare_plugin(registrar, &def) == 0) return nullptr;
  PluginBuilder builder(host, registrar);
  return catch_errors(host, [&] { body(builder); });
}

}  // namespace opdock

// Defines the plugin's entry. The block that follows registers through `builder`.
#define OPDOCK_PLUGIN(name, version, builder)                                                      \
  static void opdock_register_##name(::opdock::PluginBuilder&);                                    \
  extern "C" OpdockError* opdock_plugin_init(const OpdockHost* host, OpdockRegistrar* registrar) { \
    return ::opdock::register_plugin(host, registrar, #name, version, &opdock_register_##name);    \
  }                                                                                                \
  static void opdock_register_##name([[maybe_unused]] ::opdock::PluginBuilder&(builder))

// Turns a C++ function into an OpdockSignature and a C function that unpacks the arguments.
#pragma once

#include <opdock/abi.h>
#include <opdock/context.h>
#include <opdock/list.h>
#include <opdock/meta_tensor.h>
#include <opdock/tensor_view.h>
#include <opdock/value.h>

#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

namespace opdock::detail {

// Each specialisation has `abi`, its OpdockParam, and `read`, which makes a T from a value.
template <class T, class>
struct Param {
  static_assert(sizeof(T*) == 0,
                "a parameter must be a tensor (In<T>, Out<T>, Meta and their kin), bool, an "
                "integer, float, double, Scalar, std::string_view, Span<const int64_t>, "
                "Span<const double>, DType, Device, or a List or std::optional of those");
};

constexpr OpdockParam param_of(uint32_t type, uint32_t flags = 0) { return {type, flags, {}, 0}; }

constexpr OpdockParam with_flags(OpdockParam param, uint32_t flags) {
  param.flags |= flags;
  return param;
}

template <>
struct Param<bool> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_BOOL);
  static bool read(const OpdockValue& value, void* /*context*/) { return value.as.integer != 0; }
};

template <class T>
struct Param<T, std::enable_if_t<std::is_integral_v<T>>> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_INT);
  static T read(const OpdockValue& value, void* /*context*/) {
    const int64_t wide = value.as.integer;
    require(
        static_cast<int64_t>(static_cast<T>(wide)) == wide && (std::is_signed_v<T> || wide >= 0),
        wide, " does not fit the parameter's type, ", dtype_of<T>());
    return static_cast<T>(wide);
  }
};

template <class T>
struct Param<T, std::enable_if_t<std::is_floating_point_v<T>>> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_FLOAT);
  static T read(const OpdockValue& value, void* /*context*/) {
    return static_cast<T>(value.as.real);
  }
};

template <>
struct Param<Scalar> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_SCALAR);
  static Scalar read(const OpdockValue& value, void* /*context*/) { return Scalar(value); }
};

template <class T>
struct Param<
    T, std::enable_if_t<std::is_same_v<T, std::string_view> || std::is_same_v<T, std::string>>> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_STRING);
  static T read(const OpdockValue& value, void* /*context*/) {
    return {value.as.string.data, value.as.string.size};
  }
};

template <>
struct Param<Span<const int64_t>> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_INTS);
  static Span<const int64_t> read(const OpdockValue& value, void* /*context*/) {
    return {value.as.ints.data, value.as.ints.size};
  }
};

template <>
struct Param<Span<const double>> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_FLOATS);
  static Span<const double> read(const OpdockValue& value, void* /*context*/) {
    return {value.as.floats.data, value.as.floats.size};
  }
};

template <>
struct Param<DType> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_DTYPE);
  static DType read(const OpdockValue& value, void* /*context*/) { return value.as.dtype; }
};

template <>
struct Param<Device> {
  static constexpr OpdockParam abi = param_of(OPDOCK_VALUE_DEVICE);
  static Device read(const OpdockValue& value, void* /*context*/) { return value.as.device; }
};

template <class T, uint32_t Flags, Kind TensorKind>
struct Param<TensorOf<T, Flags, TensorKind>> {
  static constexpr OpdockParam abi = {OPDOCK_VALUE_TENSOR,
                                      Flags | (std::is_const_v<T> ? 0 : OPDOCK_PARAM_OUTPUT),
                                      dtype_of<T>(), static_cast<int32_t>(TensorKind)};
  static auto read(const OpdockValue& value, void* /*context*/) {
    return TensorOf<T, Flags, TensorKind>(value.as.tensor);
  }
};

template <class Output>
struct Param<Pending<Output>> {
  static constexpr OpdockParam abi = with_flags(Param<Output>::abi, OPDOCK_PARAM_PENDING);
  static auto read(const OpdockValue& value, void* /*context*/) {
    return Pending<Output>(value.as.tensor);
  }
};

template <class T>
struct Param<T, std::enable_if_t<std::is_base_of_v<Meta, T>>> {
  static constexpr OpdockParam abi =
      param_of(OPDOCK_VALUE_META, std::is_same_v<T, MetaOut> ? OPDOCK_PARAM_OUTPUT : 0);
  static T read(const OpdockValue& value, OpdockInferContext* context) {
    return {value.as.meta, context};
  }
};

template <class Item>
struct Param<List<Item>> {
  static constexpr OpdockParam abi = with_flags(Param<Item>::abi, OPDOCK_PARAM_LIST);
  static List<Item> read(const OpdockValue& value, OpdockInferContext* context) {
    return {value, context};
  }
};

template <class T>
struct Param<std::optional<T>> {
  static constexpr OpdockParam abi = with_flags(Param<T>::abi, OPDOCK_PARAM_OPTIONAL);
  static_assert((Param<T>::abi.flags & OPDOCK_PARAM_LIST) == 0 ||
                    (abi.flags & OPDOCK_PARAM_OUTPUT) == 0,
                "in a list of outputs it is the items that are optional");
  static std::optional<T> read(const OpdockValue& value, OpdockInferContext* context) {
    if (value.type == OPDOCK_VALUE_NONE) return std::nullopt;
    return Param<T>::read(value, context);
  }
};

// For a function void(First, Params...), where First is a context.
template <class First, class... Params>
class Adapter {
 public:
  using Function = void (*)(First, Params...);

  // The extra entry lets a function have no parameters.
  const OpdockParam params[sizeof...(Params) + 1] = {Param<std::decay_t<Params>>::abi..., {}};

  OpdockSignature signature(const char* arg_names) const {
    return {sizeof(OpdockSignature), sizeof(OpdockParam), params, sizeof...(Params), arg_names};
  }

  template <class RawContext>
  static OpdockError* call(void* function, RawContext* raw, const OpdockValue* args,
                           const OpdockValue* outputs) {
    OpdockInferContext* infer_context = nullptr;
    if constexpr (std::is_same_v<RawContext, OpdockInferContext>) infer_context = raw;
    try {
      std::decay_t<First> context(raw);
      unpack(reinterpret_cast<Function>(function), context, infer_context, args, outputs,
             std::index_sequence_for<Params...>());
      return nullptr;
    } catch (...) {
      return current_error(raw->host->create_error);
    }
  }

 private:
  static constexpr size_t arg_count =
      (0 + ... + ((Param<std::decay_t<Params>>::abi.flags & OPDOCK_PARAM_OUTPUT) == 0));

  template <size_t... Index>
  static void unpack(Function function, std::decay_t<First>& context,
                     [[maybe_unused]] OpdockInferContext* infer_context,
                     [[maybe_unused]] const OpdockValue* args,
                     [[maybe_unused]] const OpdockValue* outputs,
                     std::index_sequence<Index...> /*indices*/) {
    function(context,
             Param<std::decay_t<Params>>::read(
                 Index < arg_count ? args[Index] : outputs[Index - arg_count], infer_context)...);
  }
};

// For a predicate bool(Params...).
template <class... Params>
class PredicateAdapter : public Adapter<InferContext&, Params...> {
 public:
  static OpdockError* ask(void* function, OpdockInferContext* context, const OpdockValue* args,
                          int32_t* serves) {
    return catch_errors(context->host, [&] {
      *serves = answer(reinterpret_cast<bool (*)(Params...)>(function), context, args,
                       std::index_sequence_for<Params...>());
    });
  }

 private:
  template <size_t... Index>
  static bool answer(bool (*function)(Params...), [[maybe_unused]] OpdockInferContext* context,
                     [[maybe_unused]] const OpdockValue* args,
                     std::index_sequence<Index...> /*indices*/) {
    return function(Param<std::decay_t<Params>>::read(args[Index], context)...);
  }
};

}  // namespace opdock::detail

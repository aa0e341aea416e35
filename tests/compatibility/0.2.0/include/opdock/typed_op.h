// Calls of an op through a C++ signature, which is checked against the schema once.
#pragma once

#include <opdock/c_api.h>
#include <opdock/op.h>
#include <opdock/tensor.h>
#include <opdock/value.h>

#include <array>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace opdock {

// A list argument, boxed: op({ListValue(tensors), "ij,jk->ik"}). It borrows the items.
class ListValue {
 public:
  template <class Range>
  explicit ListValue(const Range& items) : values_(items.begin(), items.end()) {}
  ListValue(std::initializer_list<Value> items) : values_(items) {}

  operator Value() const { return Value::list(values_); }

 private:
  std::vector<Value> values_;
};

namespace detail {

// For a C++ argument type: the schema type that it serves, and what holds it during a call.
template <uint32_t Type, bool IsList = false>
struct ArgKind {
  static constexpr uint32_t type = Type;
  static constexpr bool is_list = IsList;
  template <class T>
  static auto box(const T& arg) {
    if constexpr (IsList) {
      return ListValue(arg);
    } else {
      return Value(arg);
    }
  }
};

template <class T>
constexpr uint32_t value_type_of() {
  if (std::is_base_of_v<TensorView, T>) return OPDOCK_VALUE_TENSOR;
  if (std::is_same_v<T, bool>) return OPDOCK_VALUE_BOOL;
  if (std::is_integral_v<T>) return OPDOCK_VALUE_INT;
  if (std::is_floating_point_v<T>) return OPDOCK_VALUE_FLOAT;
  if (std::is_same_v<T, Scalar>) return OPDOCK_VALUE_SCALAR;
  if (std::is_same_v<T, DType>) return OPDOCK_VALUE_DTYPE;
  if (std::is_same_v<T, Device>) return OPDOCK_VALUE_DEVICE;
  return std::is_convertible_v<T, std::string_view> ? OPDOCK_VALUE_STRING : OPDOCK_VALUE_NONE;
}

template <class T>
struct Arg : ArgKind<value_type_of<T>()> {};
template <class T>
struct Arg<Span<const T>> : ArgKind<value_type_of<T>(), true> {};
template <>
struct Arg<Span<const int64_t>> : ArgKind<OPDOCK_VALUE_INTS> {};
template <>
struct Arg<Span<const double>> : ArgKind<OPDOCK_VALUE_FLOATS> {};
template <class T>
struct Arg<std::vector<T>> : Arg<Span<const T>> {
  static auto box(const std::vector<T>& arg) { return Arg<Span<const T>>::box(Span<const T>(arg)); }
};
template <class T>
struct Arg<std::optional<T>> : Arg<T> {
  static auto box(const std::optional<T>& arg) {
    return arg ? std::optional(Arg<T>::box(*arg)) : std::nullopt;
  }
};

template <class Result>
struct ResultParts {
  using Tuple = std::tuple<Result>;
};
template <class... Parts>
struct ResultParts<std::tuple<Parts...>> {
  using Tuple = std::tuple<Parts...>;
};

}  // namespace detail

template <class Signature>
class TypedOp;

// TypedOp<Tensor(const Tensor&, const Tensor&, double)>. The arguments are the schema's first ones;
// the rest keep their defaults. The result is a Tensor, a std::vector<Tensor> or a std::tuple of
// those: one for each output, or for each that is not an intermediate.
template <class Result, class... Args>
class TypedOp<Result(Args...)> {
 public:
  explicit TypedOp(const Op& op) : op_(op) {
    const Op::Info info = op.describe();
    require(sizeof...(Args) <= info->arg_count, info->name, ": the C++ signature has ",
            sizeof...(Args), " arguments, but the schema is ", info->schema);
    [[maybe_unused]] size_t next = 0;
    (check_arg<std::decay_t<Args>>(*info, *info->args[next++]), ...);
    place_results(*info, PartIndices());
  }

  Result operator()(Args... args) const {
    return call({detail::Arg<std::decay_t<Args>>::box(args)...}, PartIndices());
  }

 private:
  using Parts = typename detail::ResultParts<Result>::Tuple;
  static constexpr size_t part_count = std::tuple_size_v<Parts>;
  using PartIndices = std::make_index_sequence<part_count>;
  // Outputs are kept on the stack if there are no more than this.
  static constexpr size_t few = part_count + 4;

  template <class T>
  static void check_arg(const OpdockOpInfo& info, const OpdockArgInfo& arg) {
    constexpr uint32_t type = detail::Arg<T>::type;
    static_assert(type != OPDOCK_VALUE_NONE, "no schema type matches this C++ type");
    const bool is_number = type <= OPDOCK_VALUE_FLOAT || type == OPDOCK_VALUE_SCALAR;
    const bool takes_tensor = (arg.flags & OPDOCK_ARG_TAKES_TENSOR) != 0;
    const bool is_scalar = takes_tensor && arg.type != OPDOCK_VALUE_INTS;
    const bool same_form = detail::Arg<T>::is_list == ((arg.flags & OPDOCK_ARG_LIST) != 0);
    require((same_form && (type == arg.type || (is_number && is_scalar))) ||
                (type == OPDOCK_VALUE_TENSOR && takes_tensor),
            info.name, ": the C++ type of ", arg.name, " does not fit ", arg.type_name,
            " in the schema ", info.schema);
  }

  template <size_t... Index>
  void place_results(const OpdockOpInfo& info, std::index_sequence<Index...> /*parts*/) {
    std::vector<size_t> wanted;
    for (size_t i = 0; i < info.output_count; ++i) {
      const bool is_hidden = (info.outputs[i]->flags & OPDOCK_ARG_INTERMEDIATE) != 0;
      if (info.output_count == part_count || !is_hidden) wanted.push_back(i);
    }
    const auto is_list = [&](size_t part) {
      return (info.outputs[wanted[part]]->flags & OPDOCK_ARG_LIST) != 0;
    };
    require(
        wanted.size() == part_count &&
            (... && (is_list(Index) != std::is_same_v<std::tuple_element_t<Index, Parts>, Tensor>)),
        info.name, ": the C++ result does not fit the schema ", info.schema);
    places_ = {wanted[Index]...};
    output_count_ = info.output_count;
  }

  template <size_t... Index>
  Result call(std::initializer_list<Value> args, std::index_sequence<Index...> /*parts*/) const {
    std::array<Value, few> nearby;
    std::vector<Value> spilled(output_count_ > few ? output_count_ : 0);
    const Span<Value> outputs(spilled.empty() ? nearby.data() : spilled.data(), output_count_);
    for (Value& output : outputs) output = Value::skip();
    ((outputs[places_[Index]] = Value()), ...);
    op_.call(args, outputs);
    return Result{take<std::tuple_element_t<Index, Parts>>(outputs[places_[Index]])...};
  }

  template <class Part>
  static Part take(Value& output) {
    if constexpr (std::is_same_v<Part, Tensor>) {
      const bool is_owned = (output.flags & OPDOCK_VALUE_OWNED) != 0;
      return is_owned ? Tensor::adopt(output.as.tensor) : Outputs::to_tensor(output);
    } else {
      const std::unique_ptr<OpdockValue, void (*)(OpdockValue*)> owned(&output,
                                                                       opdock_value_release);
      return Outputs::to_list(output);
    }
  }

  Op op_;
  std::array<size_t, part_count> places_{};
  size_t output_count_ = 0;
};

}  // namespace opdock

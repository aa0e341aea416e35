#include "hosts/check/call/call.h"

#include <algorithm>
#include <cstring>

#include "core/schema/literal.h"

namespace opdock::checker {
namespace {

Array to_array(const core::ExampleTensor& given) {
  Array array{given.dtype, given.shape, given.lod, given.rows, given.height};
  if (!given.numbers) return array;
  std::vector<double> numbers;
  for (const Scalar& number : *given.numbers) numbers.push_back(number.to<double>());
  array.set_numbers(numbers);
  for (int64_t i = 0; array.dtype.is_integer() && array.dtype.bits == 64 && i < array.numel();
       ++i) {
    const Scalar& number = (*given.numbers)[i];
    if (number.is_integer()) array.set_integer(i, number.to<int64_t>());
  }
  return array;
}

template <class Range, class Format>
std::string braced(const Range& items, const Format& format) {
  std::string list;
  for (const auto& item : items) list += (list.empty() ? "" : ", ") + format(item);
  return '{' + list + '}';
}

std::string quoted(std::string_view content) {
  std::string result = "\"";
  for (const char c : content) {
    const size_t escape = std::string_view("\n\t\\\"").find(c);
    result += escape == std::string_view::npos ? text(c) : text('\\', "nt\\\""[escape]);
  }
  return result + '"';
}

// The text has a point or an exponent, so that a Scalar reads it back as a float.
std::string format_float(double value) {
  const std::string digits = format_number(value, dtype_of<double>());
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

template <class CallOrResults>
int64_t largest_in(const CallOrResults& all) {
  int64_t largest = 0;
  for_each_array(
      all, [&](const Array& array, size_t, size_t) { largest = std::max(largest, array.numel()); });
  return largest;
}

// The tensor as a plain dense one, without LoD, layout or row numbers, which a copy would refuse.
Tensor elements_of(OpdockTensor tensor) {
  tensor.kind = OPDOCK_KIND_DENSE;
  tensor.layout = OPDOCK_LAYOUT_NONE;
  tensor.lod_levels = 0;
  return Tensor::from_description(tensor);
}

}  // namespace

Call parse_call(const OpUnderTest& op, std::string_view example) {
  const core::Example parsed = core::parse_example(example, op.schema);
  Call call;
  for (const core::ExampleArg& given : parsed.args) {
    Argument& arg = call.emplace_back(Arrays(), format_literal(given.attribute));
    if (!given.tensors) continue;
    for (const core::ExampleTensor& tensor : *given.tensors)
      arg.tensors.push_back(to_array(tensor));
  }
  return call;
}

std::string format_call(const OpUnderTest& op, const Call& call, int64_t most_values) {
  const auto describe = [&](const Array& array) { return array.describe(most_values); };
  std::string result;
  for (size_t i = 0; i < call.size(); ++i) {
    const Arrays& tensors = call[i].tensors;
    const std::string& literal = call[i].literal;
    if (tensors.empty() && literal.empty()) continue;
    result += text(result.empty() ? "" : ", ", op.arg(i).name, '=', literal);
    if (tensors.empty()) continue;
    const bool is_list = cli::has_flag(op.arg(i), OPDOCK_ARG_LIST);
    result += is_list ? braced(tensors, describe) : describe(tensors[0]);
  }
  return result;
}

std::string format_literal(const OpdockValue& value) {
  const auto& as = value.as;
  switch (value.type) {
    case OPDOCK_VALUE_NONE:
      return "";
    case OPDOCK_VALUE_BOOL:
      return as.integer != 0 ? "true" : "false";
    case OPDOCK_VALUE_INT:
      return as.integer == INT64_MIN ? "INT64_MIN" : text(as.integer);
    case OPDOCK_VALUE_FLOAT:
      return format_float(as.real);
    case OPDOCK_VALUE_STRING:
      return quoted({as.string.data, as.string.size});
    case OPDOCK_VALUE_DTYPE:
      return DType(as.dtype) ? text(DType(as.dtype)) : "undefined";
    case OPDOCK_VALUE_DEVICE:
      if (!Device(as.device)) return "{}";
      return Device(as.device).is_cpu() ? "CPUPlace()" : text("GPUPlace(", as.device.index, ')');
    case OPDOCK_VALUE_INTS:
      return braced(Span<const int64_t>(as.ints.data, as.ints.size),
                    [](int64_t item) { return format_literal(Value(item)); });
    case OPDOCK_VALUE_FLOATS:
      return braced(Span<const double>(as.floats.data, as.floats.size), format_float);
    case OPDOCK_VALUE_LIST:
      return braced(core::items(value), format_literal);
    default:
      fail(ErrorCode::unimplemented, "a check can't take ", core::describe_type(value.type),
           " as an attribute");
  }
}

std::string literal_of(const OpUnderTest& op, const Call& call, size_t arg) {
  return call[arg].literal.empty() ? format_literal(op.arg(arg).default_value) : call[arg].literal;
}

bool lacks_values(const Call& call) {
  bool lacks = false;
  for_each_array(call, [&](const Array& array, size_t, size_t) {
    lacks |= !array.has_values() && array.numel() > 0;
  });
  return lacks;
}

int64_t largest_size(const Call& call) { return largest_in(call); }
int64_t largest_size(const Results& results) { return largest_in(results); }

Array to_array(const Runtime& runtime, const OpdockTensor& tensor) {
  Array array{tensor.dtype, Sizes(tensor.shape, tensor.shape + tensor.rank)};
  array.layout = tensor.layout;
  array.bytes.resize(array.numel() * array.dtype.size());
  runtime.copy(from_blob(array.bytes.data(), array.dtype, array.shape), elements_of(tensor));
  for (const OpdockInts& level : Span<const OpdockInts>(tensor.lod, tensor.lod_levels)) {
    array.lod.emplace_back(level.data, level.data + level.size);
  }
  if (tensor.kind == OPDOCK_KIND_SELECTED_ROWS) {
    array.height = tensor.height;
    const Span<const int64_t> count(tensor.shape, 1);
    runtime.copy(from_blob(array.rows.emplace(count[0]).data(), count),
                 from_blob(tensor.rows, dtype_of<int64_t>(), count, {.device = tensor.device}));
  }
  return array;
}

Tensor to_tensor(const Runtime& runtime, const Array& array, Device device) {
  const auto on_device = [&](const void* data, DType dtype, Span<const int64_t> shape) {
    Tensor here = from_blob(const_cast<void*>(data), dtype, shape);
    if (device.is_cpu()) return here;
    Tensor there = runtime.empty(shape, dtype, device);
    runtime.copy(there, here);
    return there;
  };
  Tensor tensor = on_device(array.bytes.data(), array.dtype, array.shape);
  if (array.layout != OPDOCK_LAYOUT_NONE) tensor = tensor.with_layout(Layout{array.layout});
  if (!array.lod.empty()) {
    tensor = tensor.with_lod(std::vector<Span<const int64_t>>(array.lod.begin(), array.lod.end()));
  }
  if (!array.rows) return tensor;
  return tensor.as_rows(on_device(array.rows->data(), dtype_of<int64_t>(), {array.shape[0]}),
                        array.height);
}

Results to_results(const Runtime& runtime, Span<const Value> outputs) {
  Results results;
  for (const OpdockValue& output : outputs) {
    Arrays& arrays = results.emplace_back();
    for (const OpdockValue& item : core::items(output)) {
      if (item.type == OPDOCK_VALUE_TENSOR) arrays.push_back(to_array(runtime, *item.as.tensor));
    }
  }
  return results;
}

template <class BoxTensor>
void BoxedCall::box(const OpUnderTest& op, const Call& call, const BoxTensor& box_tensor) {
  values_.resize(call.size());
  for (size_t i = 0; i < call.size(); ++i) {
    const core::Type& type = *op.schema.args[i].type;
    const Arrays& tensors = call[i].tensors;
    const std::string& literal = call[i].literal;
    if (!literal.empty()) {
      core::Scanner scanner(literal, "value");
      values_[i] = core::parse_literal(scanner, type, arena_);
    }
    if (!type.is_tensor() || (tensors.empty() && cli::has_flag(op.arg(i), OPDOCK_ARG_OPTIONAL)))
      continue;
    const std::span<OpdockValue> items = arena_.make_array<OpdockValue>(tensors.size());
    for (size_t item = 0; item < items.size(); ++item) items[item] = box_tensor(tensors[item], i);
    if (type.is_list || !items.empty())
      values_[i] = type.is_list ? core::list_value(items) : Value(items[0]);
  }
}

BoxedCall::BoxedCall(const OpUnderTest& op, const Call& call, const Runtime& runtime,
                     Device device) {
  box(op, call, [&](const Array& array, size_t arg) {
    const bool is_written = std::ranges::count(cli::outputs_of(*op.info), static_cast<int>(arg),
                                               &OpdockArgInfo::alias) > 0;
    const Array& lent = is_written ? copies_.emplace_back(array) : array;
    return Value(tensors_.emplace_back(to_tensor(runtime, lent, device)));
  });
  for (size_t i = 0; i < call.size(); ++i) {
    if (op.arg(i).type == OPDOCK_VALUE_DEVICE) values_[i] = device;
  }
}

BoxedCall::BoxedCall(const OpUnderTest& op, const Call& call) {
  box(op, call, [&](const Array& array, size_t /*arg*/) {
    auto& meta = arena_.make<OpdockMetaTensor>(OpdockMetaTensor{
        .struct_size = sizeof(OpdockMetaTensor),
        .rank = static_cast<int32_t>(array.shape.size()),
        .dtype = array.dtype,
        .kind = array.rows ? OPDOCK_KIND_SELECTED_ROWS : OPDOCK_KIND_DENSE,
        .layout = array.layout,
        .lod_levels = array.lod.size(),
        .sequences = array.lod.empty() ? 0 : std::ssize(array.lod.back()) - 1,
    });
    std::ranges::copy(array.shape, meta.dims);
    if (array.rows) meta.dims[0] = array.height;
    OpdockValue value{OPDOCK_VALUE_META};
    value.as.meta = &meta;
    return value;
  });
}

Results infer(const OpUnderTest& op, const Call& call) {
  const BoxedCall boxed(op, call);
  Outputs outputs(op.info->output_count);
  check(opdock_op_infer(op.handle.raw(), boxed.values().data(), boxed.values().size(),
                        outputs.values().data(), outputs.size(), nullptr));
  Results results;
  for (const OpdockValue& output : outputs.values()) {
    Arrays& arrays = results.emplace_back();
    for (const OpdockValue& item : core::items(output)) {
      if (item.type != OPDOCK_VALUE_META) continue;
      const OpdockMetaTensor& meta = *item.as.meta;
      // An output of unknown rank gets no dtype, which tells it apart from a scalar.
      arrays.push_back(meta.rank < 0 ? Array()
                                     : Array{meta.dtype, {meta.dims, meta.dims + meta.rank}});
    }
  }
  return results;
}

}  // namespace opdock::checker

#include "hosts/python/native/arguments.h"

#include <opdock/ext/wide_numbers.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "hosts/python/native/distributed.h"

namespace opdock::python {
namespace {

constinit Import describe_unknown("opdock._errors", "describe_unknown_argument");

// bool < integers < floats < complex numbers
int category(DType dtype) {
  if (dtype.is_complex()) return 3;
  return dtype.is_float() ? 2 : static_cast<int>(dtype.is_integer());
}

bool fits(int64_t number, DType dtype) {
  const int bits = dtype.code == OPDOCK_TYPE_INT ? dtype.bits - 1 : dtype.bits;
  if (number < 0) return dtype.code == OPDOCK_TYPE_INT && (~number >> bits) == 0;
  return bits == 64 || (number >> bits) == 0;
}

// The arrays' dtype if that can hold the number, as in NumPy and PyTorch: float32 * 2.5 is float32.
// Otherwise their libraries differ, and `single` picks float32 over NumPy's float64.
DType dtype_for_number(const Value& number, DType arrays, bool single) {
  const int theirs = arrays ? category(arrays) : -1;
  switch (number.type) {
    case OPDOCK_VALUE_BOOL:
      return arrays ? arrays : dtype_of<bool>();
    case OPDOCK_VALUE_INT:
      return theirs > 1 || (theirs == 1 && fits(number.as.integer, arrays)) ? arrays
                                                                            : dtype_of<int64_t>();
    case OPDOCK_VALUE_FLOAT:
      if (theirs > 1) return arrays;
      return single ? dtype_of<float>() : dtype_of<double>();
    default:
      if (theirs == 3) return arrays;
      return (theirs == 2 ? arrays.bits < 64 : single) ? dtype_of<Complex64>()
                                                       : dtype_of<Complex128>();
  }
}

// The flag for a number that `dtype` holds less exactly than float32 does, and otherwise 0.
uint32_t wide_number_flag(const Value& number, DType dtype) {
  if (!dtype.is_float() || dtype.bits != 16) return 0;
  const auto wide = Scalar(number).to<float>();
  if (dtype == dtype_of<Float16>()) {
    return static_cast<float>(Float16(wide)) == wide ? 0 : OPDOCK_TENSOR_COUNTS_AS_FLOAT16;
  }
  return static_cast<float>(BFloat16(wide)) == wide ? 0 : OPDOCK_TENSOR_COUNTS_AS_BFLOAT16;
}

// The results are arrays of the same library as the first operand with the highest priority.
int result_priority(const Operand* operand) {
  if (operand == nullptr) return 0;
  if (operand->origin == Origin::tensor) return is_distributed(*operand) ? 3 : 2;
  return static_cast<int>(operand->origin == Origin::numpy || operand->origin == Origin::library);
}

bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

// The core checks this too, but only once every item has been converted.
void check_tensor_count(nb::handle object) {
  const size_t size = is_list(object) ? item_count(object) : 0;
  require(size <= OPDOCK_MAX_LIST_SIZE, "it has ", size, " tensors, but the limit is ",
          OPDOCK_MAX_LIST_SIZE);
}

double size_of(int64_t number) { return std::max(1.0, std::abs(static_cast<double>(number))); }

// Field by field: copying a Value that has only just been put together stalls the processor.
void store(const Operand& operand, Value& value) {
  value.type = OPDOCK_VALUE_TENSOR;
  value.as.tensor = &operand;
}

}  // namespace

Arguments::~Arguments() {
  while (last_operand_ != nullptr)
    std::destroy_at(std::exchange(last_operand_, last_operand_->previous));
}

void Arguments::bind(PyObject* const* objects, size_t positional_count, PyObject* keywords) {
  const char* op = schema_.info->name;
  require(positional_count <= objects_.size(), op, ": got ", positional_count,
          " arguments, but the schema is ", schema_.info->schema);
  std::copy_n(objects, positional_count, objects_.begin());
  for (size_t i = 0; keywords != nullptr && i < item_count(keywords); ++i) {
    const size_t index = find_parameter(item_at(keywords, i));
    nb::handle& slot = index < objects_.size() ? objects_[index] : out_;
    if (slot)
      fail(ErrorCode::invalid_argument, op, ": ", nb::str(item_at(keywords, i)).c_str(),
           " is given twice");
    slot = objects[positional_count + i];
  }
}

// `out` comes after the last parameter.
size_t Arguments::find_parameter(PyObject* keyword) const {
  const std::vector<Parameter>& parameters = schema_.parameters;
  if (keyword == schema_.out_keyword.ptr()) return parameters.size();
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (keyword == parameters[i].keyword.ptr()) return i;
  }
  // Only a name that was put together at run time is not interned.
  const nb::handle name(keyword);
  if (schema_.out_keyword.equal(name)) return parameters.size();
  nb::list known;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].keyword.equal(name) || nb::str(parameters[i].info->name).equal(name)) {
      return i;
    }
    known.append(parameters[i].keyword);
  }
  known.append(schema_.out_keyword);
  const nb::str message(describe_unknown(schema_.info->name, name, known));
  fail(ErrorCode::invalid_argument, message.c_str());
}

Span<Value> Arguments::convert() {
  const Span<Value> values = allocate<Value>(arena_, objects_.size());
  const char* name = nullptr;
  const auto convert_all = [&] {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!objects_[i] || objects_[i].is_none()) continue;
      name = schema_.parameters[i].info->name;
      convert(schema_.parameters[i], objects_[i], values[i]);
    }
  };
  with_subject([&] { return text(schema_.info->name, ": ", name); }, convert_all);
  if (has_numbers_) place_numbers(widest_dtype_);
  return values;
}

template <class ConvertItem>
Value Arguments::convert_list(nb::handle object, const ConvertItem& convert_item) {
  if (!is_list(object)) fail_expected("a list or tuple", object);
  const Span<Value> items = allocate<Value>(arena_, item_count(object));
  const size_t first = list_items_.size();
  list_items_.reserve(first + items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    list_items_.push_back(nb::borrow(item_at(object, i)));
  }
  size_t i = 0;
  const auto convert_all = [&] {
    for (; i < items.size(); ++i) convert_item(list_items_[first + i], items[i]);
  };
  with_subject([&] { return text("item ", i); }, convert_all);
  return Value::list(items);
}

void Arguments::convert(const Parameter& parameter, nb::handle object, Value& value) {
  const OpdockArgInfo& info = *parameter.info;
  const auto convert_item = [&](nb::handle item, Value& place) {
    if (info.type != OPDOCK_VALUE_TENSOR) {
      place = convert_attribute(info, item);
    } else if (!item.is_none()) {
      store(convert_tensor(parameter, item), place);
    }
  };
  if ((info.flags & OPDOCK_ARG_LIST) == 0) return convert_item(object, value);
  if (info.type == OPDOCK_VALUE_TENSOR) check_tensor_count(object);
  value = convert_list(object, convert_item);
}

Operand& Arguments::add_operand(nb::handle object) {
  auto* operand = new (arena_.allocate(sizeof(Operand), alignof(Operand))) Operand(object);
  operand->previous = std::exchange(last_operand_, operand);
  return *operand;
}

const Operand& Arguments::convert_tensor(const Parameter& parameter, nb::handle object) {
  Operand& operand = add_operand(object);
  operand.is_written = parameter.is_written;
  writes_ |= parameter.is_written;
  if (!borrow_array(operand)) {
    if (is_python_number(object) && !parameter.is_written && !parameter.is_viewed) {
      operand.number = to_attribute(OPDOCK_VALUE_SCALAR, object, arena_);
      has_numbers_ = true;
      return operand;
    }
    if (!nb::isinstance<OpdockMetaTensor>(object)) {
      fail_expected("an array, such as numpy.asarray makes", object);
    }
    operand.origin = Origin::meta;
    operand.dtype = nb::inst_ptr<OpdockMetaTensor>(object)->dtype;
  }
  if (is_distributed(operand)) {
    work_ = HUGE_VAL;  // it may wait for other ranks
  } else if (parameter.is_viewed && operand.origin != Origin::meta) {
    operand.counted = share(operand);
    operand.owner = operand.counted.raw()->owner;
  }
  const DType dtype = operand.dtype;
  if (dtype != widest_dtype_ &&
      (!widest_dtype_ || std::pair(category(dtype), dtype.bits) >
                             std::pair(category(widest_dtype_), widest_dtype_.bits))) {
    widest_dtype_ = dtype;
  }
  if (result_priority(&operand) > result_priority(like_)) like_ = &operand;
  consider_stream(operand);
  for (int axis = 0; axis < operand.rank; ++axis) work_ *= size_of(operand.shape[axis]);
  return operand;
}

Value Arguments::convert_attribute(const OpdockArgInfo& info, nb::handle object) {
  if ((info.flags & OPDOCK_ARG_TAKES_TENSOR) != 0 && !is_list(object) &&
      !is_python_number(object)) {
    Operand& operand = add_operand(object);
    if (borrow_array(operand) && operand.origin != Origin::numpy_scalar) {
      work_ = HUGE_VAL;  // it may hold a shape
      return TensorView(&operand);
    }
  }
  const Value value = to_attribute(info.type, object, arena_);
  if (value.type == OPDOCK_VALUE_INT) work_ *= size_of(value.as.integer);
  for (size_t i = 0; value.type == OPDOCK_VALUE_INTS && i < value.as.ints.size; ++i) {
    work_ *= size_of(value.as.ints.data[i]);
  }
  return value;
}

void Arguments::place_numbers(DType arrays) {
  const bool single = like_ != nullptr && like_->origin == Origin::library;
  for (Operand* operand = last_operand_; operand != nullptr; operand = operand->previous) {
    const Value& number = operand->number;
    if (number.type == OPDOCK_VALUE_NONE) continue;
    operand->dtype = dtype_for_number(number, arrays, single);
    operand->flags = wide_number_flag(number, operand->dtype);
    operand->counts_as = operand->dtype;
    if (operand->flags != 0) operand->dtype = dtype_of<float>();
    operand->data = operand->own_element;
    AllTypes::visit(operand->dtype, [&](auto element) {
      element = Scalar(number).to<decltype(element)>();
      std::memcpy(operand->own_element, &element, sizeof element);
    });
  }
}

void Arguments::convert_output(const OpdockArgInfo& output, nb::handle object, Value& value) {
  const auto convert_item = [&](nb::handle item, Value& place) {
    if (item.is_none()) return;
    Operand& operand = add_operand(item);
    operand.is_written = writes_ = true;
    if (!borrow_array(operand)) fail_expected("an array", item);
    if (like_ == nullptr) like_ = &operand;
    if (is_distributed(operand)) work_ = HUGE_VAL;
    consider_stream(operand);
    store(operand, place);
  };
  const auto convert_all = [&] {
    if ((output.flags & OPDOCK_ARG_LIST) == 0) return convert_item(object, value);
    check_tensor_count(object);
    if (!object.is_none()) value = convert_list(object, convert_item);
  };
  with_subject([&] { return text(schema_.info->name, ": output ", output.name); }, convert_all);
}

void Arguments::consider_stream(const Operand& operand) {
  uses_device_ |= !Device(operand.device).is_cpu();
  if (operand.stream != nullptr &&
      (stream_operand_ == nullptr || operand.origin == Origin::library)) {
    stream_operand_ = &operand;
  }
}

void Arguments::order_streams(RuntimeHandle& runtime, Moment moment) const {
  for (const Operand* operand = last_operand_; operand != nullptr; operand = operand->previous) {
    const Device device = operand->device;
    if (stream_operand_ != nullptr && device != stream_operand_->device) continue;
    void* earlier = operand->stream;
    void* later = stream();
    if (moment == Moment::after) std::swap(earlier, later);
    runtime.finish(opdock_order_streams(runtime.raw(), device, earlier, later));
    if (moment == Moment::after) wait_if_lent(operand->object, device, runtime, stream());
  }
}

void Arguments::finish_writing(nb::handle runtime) const {
  for (const Operand* operand = last_operand_; writes_ && operand != nullptr;
       operand = operand->previous) {
    if (operand->is_written) python::finish_writing(*operand, runtime);
  }
}

}  // namespace opdock::python

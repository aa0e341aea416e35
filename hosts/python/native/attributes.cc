#include "hosts/python/native/attributes.h"

#include "hosts/python/native/numpy_arrays.h"

namespace opdock::python {
namespace {

constinit Import parse_dtype("opdock._attributes", "parse_dtype");
constinit Import parse_device("opdock._attributes", "parse_device");
constinit Import refuse_tracked("opdock._libraries", "refuse_tracked");

// NumPy's scalars as Python's. A tensor that its engine traces or differentiates is refused, as its
// value would become a constant.
nb::object plain(nb::handle object) {
  if (is_numpy_scalar(object)) return object.attr("item")();
  if (!is_python_number(object)) refuse_tracked(object);
  return nb::borrow(object);
}

// Python's own message would name neither what was expected nor, at times, what came.
void check_conversion(const char* expected, nb::handle object) {
  if (PyErr_Occurred() == nullptr) return;
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) nb::raise_python_error();
  PyErr_Clear();
  fail_expected(expected, object);
}

bool to_bool(nb::handle object) {
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  const nb::object number = plain(object);
  if (!PyLong_Check(number.ptr())) fail_expected("True or False", object);
  const int64_t value = to_int(number);
  require(value == 0 || value == 1, "expected True or False, but got ", value);
  return value == 1;
}

double to_float(nb::handle object) {
  if (PyFloat_CheckExact(object.ptr())) return PyFloat_AsDouble(object.ptr());
  const double value =
      PyFloat_AsDouble((PyLong_Check(object.ptr()) ? nb::borrow(object) : plain(object)).ptr());
  if (value == -1) check_conversion("a real number", object);
  return value;
}

Value to_scalar(nb::handle object) {
  const nb::object number = is_python_number(object) ? nb::borrow(object) : plain(object);
  PyObject* raw = number.ptr();
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyIndex_Check(raw) != 0) return to_int(number);
  if (PyComplex_Check(raw)) {
    return Complex128(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  }
  if (PyNumber_Check(raw) == 0) fail_expected("a number", object);
  return to_float(number);
}

std::string_view to_string(nb::handle object) {
  if (!PyUnicode_Check(object.ptr())) fail_expected("a string", object);
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (data == nullptr) nb::raise_python_error();
  return {data, static_cast<size_t>(size)};
}

// The length of a sequence of numbers, or -1 for anything else, such as a 0-d array.
Py_ssize_t length_of(PyObject* object) {
  if (PySequence_Check(object) == 0 || PyUnicode_Check(object) || PyBytes_Check(object)) return -1;
  const Py_ssize_t length = PySequence_Size(object);
  if (length < 0) PyErr_Clear();
  return length;
}

// One number stands for a list of one.
template <class T>
Span<const T> to_numbers(nb::handle object, Arena& arena, T (*convert)(nb::handle)) {
  const Py_ssize_t length = length_of(object.ptr());
  const Span<T> numbers = allocate<T>(arena, length < 0 ? 1 : length);
  if (length < 0) numbers[0] = convert(object);
  for (Py_ssize_t i = 0; i < length; ++i) {
    numbers[i] = convert(own(PySequence_GetItem(object.ptr(), i)));
  }
  return numbers;
}

template <class Item, class Convert>
nb::tuple tuple_of(Span<const Item> items, const Convert& convert) {
  nb::object tuple = own(PyTuple_New(static_cast<Py_ssize_t>(items.size())));
  for (size_t i = 0; i < items.size(); ++i) {
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(i), convert(items[i]).release().ptr());
  }
  return nb::steal<nb::tuple>(tuple.release());
}

}  // namespace

int64_t to_int(nb::handle object) {
  if (!PyLong_Check(object.ptr()) && !is_numpy_scalar(object)) refuse_tracked(object);
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  require(overflow == 0, "the integer does not fit in 64 bits with a sign");
  if (value == -1) check_conversion("an integer", object);
  return value;
}

DType to_dtype(nb::handle object) {
  const auto parts = nb::cast<nb::tuple>(parse_dtype(object));
  return OpdockDType{nb::cast<uint8_t>(parts[0]), nb::cast<uint8_t>(parts[1]), 1};
}

Device to_device(nb::handle object) {
  const auto parts = nb::cast<nb::tuple>(parse_device(object));
  return Device(nb::cast<int32_t>(parts[0]), nb::cast<int32_t>(parts[1]));
}

Span<const int64_t> to_ints(nb::handle object, Arena& arena) {
  return to_numbers(object, arena, to_int);
}

bool is_python_number(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyLong_Check(raw) || PyFloat_CheckExact(raw)) return true;
  return (PyFloat_Check(raw) || PyComplex_Check(raw)) && !is_numpy_scalar(object);
}

Value to_attribute(uint32_t type, nb::handle object, Arena& arena) {
  switch (type) {
    case OPDOCK_VALUE_BOOL:
      return to_bool(object);
    case OPDOCK_VALUE_INT:
      return to_int(object);
    case OPDOCK_VALUE_FLOAT:
      return to_float(object);
    case OPDOCK_VALUE_COMPLEX:
    case OPDOCK_VALUE_SCALAR:
      return to_scalar(object);
    case OPDOCK_VALUE_STRING:
      return to_string(object);
    case OPDOCK_VALUE_DTYPE:
      return to_dtype(object);
    case OPDOCK_VALUE_DEVICE:
      return to_device(object);
    case OPDOCK_VALUE_INTS:
      return to_ints(object, arena);
    case OPDOCK_VALUE_FLOATS:
      return to_numbers(object, arena, to_float);
    default:
      fail(ErrorCode::unimplemented, "this Python package knows no attribute of type ", type);
  }
}

nb::tuple to_tuple(Span<const int64_t> numbers) {
  return tuple_of(numbers, [](int64_t number) { return nb::int_(number); });
}

nb::object from_attribute(const OpdockValue& value) {
  const auto& as = value.as;
  switch (value.type) {
    case OPDOCK_VALUE_BOOL:
      return nb::bool_(as.integer != 0);
    case OPDOCK_VALUE_INT:
      return nb::int_(as.integer);
    case OPDOCK_VALUE_FLOAT:
      return nb::float_(as.real);
    case OPDOCK_VALUE_COMPLEX:
      return own(PyComplex_FromDoubles(as.complex_parts[0], as.complex_parts[1]));
    case OPDOCK_VALUE_STRING:
      return to_str({as.string.data, as.string.size});
    case OPDOCK_VALUE_DTYPE:
      return DType(as.dtype) ? to_str(text(DType(as.dtype))) : nb::none();
    case OPDOCK_VALUE_DEVICE:
      return Device(as.device) ? to_str(text(Device(as.device))) : nb::none();
    case OPDOCK_VALUE_INTS:
      return to_tuple({as.ints.data, as.ints.size});
    case OPDOCK_VALUE_FLOATS:
      return tuple_of<double>({as.floats.data, as.floats.size},
                              [](double x) { return nb::float_(x); });
    case OPDOCK_VALUE_LIST:
      return tuple_of<OpdockValue>({as.list.data, as.list.size}, from_attribute);
    default:
      return nb::none();
  }
}

}  // namespace opdock::python

#include "hosts/python/native/call.h"

#include <structmember.h>

#include <chrono>

#include "hosts/python/native/arguments.h"
#include "hosts/python/native/tensor_handle.h"
#include "hosts/python/native/world.h"

namespace opdock::python {
namespace {

// A thread that releases the GIL may wait milliseconds to get it back. So a tiny call keeps the GIL
// if that op was fast before. These two limits say what is tiny and what is fast.
constexpr double little_work = 4096;
constexpr std::chrono::microseconds little_time(50);

constinit Import as_view("opdock._libraries", "as_view");

class Call {
 public:
  Call(OpHandle& op, Schema& schema)
      : arguments(schema),
        outputs(allocate<Value>(arguments.arena(), schema.info->output_count)),
        op_(op),
        schema_(schema) {}
  ~Call() {
    for (Value& output : outputs) {
      if (output.type != OPDOCK_VALUE_NONE) opdock_value_release(&output);
    }
  }

  // Asks for the visible outputs, in the arrays of `out=` if there are any.
  void want_visible_outputs() {
    const std::vector<size_t>& visible = schema_.visible_outputs;
    if (visible.size() != outputs.size()) {
      for (Value& output : outputs) output = Value::skip();
      for (const size_t index : visible) outputs[index] = {};
    }
    const nb::handle out = arguments.out();
    if (!out || out.is_none()) return;
    const bool is_sequence = PyTuple_Check(out.ptr()) || PyList_Check(out.ptr());
    if (visible.size() == 1 && (!is_sequence || is_list_output(visible[0]))) {
      return write_to(visible[0], out);
    }
    require(is_sequence && nb::len(out) == visible.size(), schema_.info->name,
            ": out must have an array or None for each of the ", visible.size(), " outputs of ",
            schema_.info->schema);
    for (size_t i = 0; i < visible.size(); ++i) write_to(visible[i], nb::object(out[i]));
  }

  // Gives convert(). Other ranks may be waiting for this call, so a failure here is counted.
  template <class Convert>
  Span<const Value> prepare(PyObject* const* objects, size_t count, PyObject* keywords,
                            const Convert& convert) {
    try {
      return convert();
    } catch (const std::exception& error) {
      if (keywords != nullptr) count += item_count(keywords);
      count_failed_call(op_.runtime(), schema_.info->name, {objects, count}, error.what());
      throw;
    }
  }

  void run(Span<const Value> args) {
    const bool uses_device = arguments.uses_device();
    if (uses_device) arguments.order_streams(op_.runtime(), Arguments::Moment::before);
    OpdockError* error = attempt(args);
    // In embedding(3, weight) the 3 first takes the dtype of weight. No kernel accepts that, so the
    // call is tried again with the number in its own dtype.
    if (error != nullptr && opdock_error_code(error) == OPDOCK_ERROR_UNIMPLEMENTED &&
        arguments.detach_numbers()) {
      OpdockError* second = attempt(args);
      const bool is_no_better =
          second != nullptr && opdock_error_code(second) == OPDOCK_ERROR_UNIMPLEMENTED;
      opdock_error_release(is_no_better ? second : std::exchange(error, second));
    }
    if (error == nullptr) {
      if (uses_device) arguments.order_streams(op_.runtime(), Arguments::Moment::after);
      arguments.finish_writing(op_.runtime_object());
    }
    op_.runtime().finish(error);
  }

  // The object that the caller passed, or else wrap(the tensor that the op made).
  template <class Wrap>
  static nb::object take(OpdockValue& output, const Wrap& wrap) {
    if (output.type == OPDOCK_VALUE_TENSOR) {
      if ((output.flags & OPDOCK_VALUE_OWNED) == 0) return operand_of(output).object;
      return wrap(Tensor::adopt(std::exchange(output, {}).as.tensor));
    }
    if (output.type != OPDOCK_VALUE_LIST) return nb::none();
    nb::list items;
    for (OpdockValue& item : Span<OpdockValue>(output.as.list.data, output.as.list.size)) {
      items.append(take(item, wrap));
    }
    return items;
  }

  Arguments arguments;
  Span<Value> outputs;

 private:
  OpdockError* attempt(Span<const Value> args) {
    const OpdockCallOptions options{sizeof options, arguments.stream()};
    const auto call = [&] {
      return opdock_op_call(schema_.op, args.data(), args.size(), outputs.data(), outputs.size(),
                            options.stream != nullptr ? &options : nullptr);
    };
    // An effectful op, such as a collective, may wait for another thread.
    if (arguments.work() > little_work || (schema_.info->flags & OPDOCK_OP_EFFECTFUL) != 0) {
      return without_gil(call);
    }
    if (schema_.is_quick) return call();
    std::chrono::steady_clock::duration taken{};
    OpdockError* error = without_gil([&] {
      const auto start = std::chrono::steady_clock::now();
      OpdockError* result = call();
      taken = std::chrono::steady_clock::now() - start;
      return result;
    });
    schema_.is_quick = error == nullptr && taken < little_time;
    return error;
  }

  bool is_list_output(size_t index) const {
    return (schema_.info->outputs[index]->flags & OPDOCK_ARG_LIST) != 0;
  }
  void write_to(size_t index, nb::handle object) {
    arguments.convert_output(*schema_.info->outputs[index], object, outputs[index]);
  }

  OpHandle& op_;
  Schema& schema_;
};

nb::object call_as_user(OpHandle& op, Schema& schema, PyObject* const* objects, size_t count,
                        PyObject* keywords) {
  Call call(op, schema);
  call.run(call.prepare(objects, count, keywords, [&] {
    call.arguments.bind(objects, count, keywords);
    const Span<const Value> args = call.arguments.convert();
    call.want_visible_outputs();
    return args;
  }));

  const auto result = [&](size_t index) {
    return Call::take(call.outputs[index], [&](Tensor tensor) {
      const nb::handle like = call.arguments.like();
      nb::object array =
          export_like(std::move(tensor), like, op.runtime_object(), call.arguments.stream());
      if (like.is_none()) return array;
      const OpdockArgInfo& output = *schema.info->outputs[index];
      if ((output.flags & OPDOCK_ARG_VIEW) == 0) return array;
      return as_view(array, call.arguments.objects()[output.alias]);
    });
  };
  const std::vector<size_t>& visible = schema.visible_outputs;
  if (visible.size() <= 1) return visible.empty() ? nb::none() : result(visible[0]);
  nb::object results = own(PyTuple_New(static_cast<Py_ssize_t>(visible.size())));
  for (size_t i = 0; i < visible.size(); ++i) {
    PyTuple_SetItem(results.ptr(), static_cast<Py_ssize_t>(i), result(visible[i]).release().ptr());
  }
  return results;
}

// True, False, or for a list output a list of those.
Value to_request(nb::handle wanted, Arena& arena) {
  if (!PyList_Check(wanted.ptr())) return nb::cast<bool>(wanted) ? Value() : Value::skip();
  const Span<Value> items = allocate<Value>(arena, nb::len(wanted));
  for (size_t i = 0; i < items.size(); ++i) items[i] = to_request(nb::object(wanted[i]), arena);
  return Value::list(items);
}

nb::object call_for(OpHandle& op, const nb::tuple& objects, const nb::list& wanted) {
  return op.with_schema([&](Schema& schema) {
    Call call(op, schema);
    if (wanted.size() != call.outputs.size()) {
      fail(ErrorCode::stale, schema.info->name, ": a reload has changed its outputs");
    }
    const std::vector<PyObject*> items = borrow_items(objects);
    call.run(call.prepare(items.data(), items.size(), nullptr, [&] {
      call.arguments.bind(items.data(), items.size(), nullptr);
      for (size_t i = 0; i < wanted.size(); ++i) {
        call.outputs[i] = to_request(wanted[i], call.arguments.arena());
      }
      return call.arguments.convert();
    }));
    nb::list results;
    for (Value& output : call.outputs) {
      results.append(Call::take(output, [&](Tensor tensor) {
        return TensorHandle::wrap(std::move(tensor), op.runtime_object(), call.arguments.stream());
      }));
    }
    return nb::make_tuple(results, call.arguments.like());
  });
}

nb::object bind(OpHandle& op, const nb::tuple& positional, const nb::dict& named) {
  return op.with_schema([&](Schema& schema) {
    nb::list objects(positional);
    objects.extend(named.values());
    const nb::tuple keywords(named.keys());
    Arguments arguments(schema);
    arguments.bind(borrow_items(objects).data(), positional.size(), keywords.ptr());
    require(!arguments.out(), schema.info->name, ": only a plain call takes out=");
    nb::list bound;
    for (const nb::handle object : arguments.objects())
      bound.append(object ? object : nb::handle(Py_None));
    return nb::tuple(bound);
  });
}

// The base of opdock.Op. It is written against Python's C API, since nanobind's classes can't be
// called by vectorcall, which spares each call a tuple and a dict.
struct Callable {
  PyObject head;
  vectorcallfunc vectorcall;
  PyObject* handle;
  OpHandle* op;
};

PyObject* vectorcall(PyObject* self, PyObject* const* objects, size_t count, PyObject* keywords) {
  OpHandle& op = *reinterpret_cast<Callable*>(self)->op;
  try {
    const auto call = [&](Schema& schema) {
      return call_as_user(op, schema, objects, PyVectorcall_NARGS(count), keywords);
    };
    return op.with_schema(call).release().ptr();
  } catch (const std::exception&) {
    set_python_error();
    return nullptr;
  }
}

PyObject* create_callable(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  OpHandle* op = nullptr;
  if (item_count(args) == 0 || !nb::try_cast(nb::handle(item_at(args, 0)), op) || op == nullptr) {
    PyErr_SetString(PyExc_TypeError, "an Op comes from opdock.ops");
    return nullptr;
  }
  auto* self = reinterpret_cast<Callable*>(PyType_GenericAlloc(type, 0));
  if (self == nullptr) return nullptr;
  self->vectorcall = vectorcall;
  self->handle = Py_NewRef(item_at(args, 0));
  self->op = op;
  return &self->head;
}

void destroy_callable(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_DECREF(reinterpret_cast<Callable*>(self)->handle);
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

nb::object make_callable_type() {
  PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Callable, vectorcall), READONLY},
      {"_handle", T_OBJECT_EX, offsetof(Callable, handle), READONLY},
      {}};
  PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create_callable)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(destroy_callable)},
                         {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_members, members},
                         {}};
  PyType_Spec spec{"opdock._native.Callable", sizeof(Callable), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL, slots};
  return own(PyType_FromSpec(&spec));
}

}  // namespace

void define_calls(nb::module_& module, nb::class_<OpHandle>& op) {
  op.def("bind", bind).def("call", call_for);
  module.attr("Callable") = make_callable_type();
}

}  // namespace opdock::python

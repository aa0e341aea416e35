#include "hosts/python/native/op_handle.h"

#include "hosts/python/native/attributes.h"

namespace opdock::python {
namespace {

constinit Import keyword_for("opdock._schema", "keyword_for");
constinit Import make_arg_info("opdock._schema", "ArgInfo");
constinit Import make_op_info("opdock._schema", "OpInfo");

nb::object interned(nb::object name) {
  PyObject* raw = name.release().ptr();
  PyUnicode_InternInPlace(&raw);
  return nb::steal(raw);
}

template <class Item, class Convert>
nb::tuple describe_each(const Item* items, size_t count, const Convert& convert) {
  nb::list described;
  for (size_t i = 0; i < count; ++i) described.append(convert(items[i]));
  return nb::tuple(described);
}

nb::object describe_arg(const OpdockArgInfo* arg) {
  return make_arg_info(arg->name, arg->type_name, arg->type == OPDOCK_VALUE_TENSOR, arg->flags,
                       arg->default_value.type != OPDOCK_VALUE_NONE,
                       from_attribute(arg->default_value), arg->alias);
}

nb::object describe(const OpdockOpInfo& op) {
  const auto kernel = [](const OpdockKernelInfo* info) {
    return nb::make_tuple(to_str(info->key), to_str(info->label), to_str(info->plugin));
  };
  const auto source = [](OpdockSource from) { return nb::make_tuple(from.kind, from.index); };
  const auto property = [](OpdockProperty said) {
    return nb::make_tuple(to_str(said.key), to_str(said.value));
  };
  return make_op_info(
      to_str(op.name), to_str(op.schema), to_str(op.doc), to_str(op.rule), to_str(op.invoke),
      to_str(op.plugin), to_str(op.plugin_version),
      describe_each(op.args, op.arg_count, describe_arg),
      describe_each(op.outputs, op.output_count, describe_arg),
      describe_each(op.kernels, op.kernel_count, kernel),
      op.backward != nullptr ? to_str(op.backward) : nb::none(),
      describe_each(op.backward_args, op.backward_arg_count, source),
      describe_each(op.backward_outputs, op.backward_output_count, [](int32_t arg) { return arg; }),
      op.flags, own(PyUnicode_DecodeFSDefault(op.file)),
      describe_each(op.properties, op.property_count, property), op.plugin_serial,
      op.plugin_digest);
}

Op::Info info_of(const OpdockOp* op) {
  const OpdockOpInfo* info = nullptr;
  check(opdock_op_describe(op, &info));
  return {info, opdock_op_info_release};
}

}  // namespace

Schema::Schema(const OpdockOp* found, uint64_t found_in)
    : op(found), generation(found_in), info(info_of(found)), out_keyword(interned(nb::str("out"))) {
  nb::list names;
  for (size_t i = 0; i < info->arg_count; ++i) names.append(info->args[i]->name);
  for (size_t i = 0; i < info->arg_count; ++i) {
    parameters.push_back({info->args[i], interned(keyword_for(names[i], names))});
  }
  for (size_t i = 0; i < info->output_count; ++i) {
    const OpdockArgInfo& output = *info->outputs[i];
    if ((output.flags & OPDOCK_ARG_INTERMEDIATE) == 0) visible_outputs.push_back(i);
    if ((output.flags & OPDOCK_ARG_INPLACE) != 0) parameters.at(output.alias).is_written = true;
    if ((output.flags & OPDOCK_ARG_VIEW) != 0) parameters.at(output.alias).is_viewed = true;
  }
}

nb::object Schema::python_info() {
  if (!description) description = describe(*info);
  return description;
}

OpHandle::OpHandle(nb::object runtime, const nb::bytes& name)
    : runtime_object_(std::move(runtime)),
      runtime_(&nb::cast<RuntimeHandle&>(runtime_object_)),
      name_(name.c_str(), name.size()) {
  find();
}

void OpHandle::find() {
  // Read first, so that a reload in between makes the next call look again.
  const uint64_t generation = opdock_runtime_generation(runtime_->raw());
  const OpdockOp* op = nullptr;
  runtime_->run([&] { return opdock_runtime_find(runtime_->raw(), name_.c_str(), &op); });
  schema_ = std::make_shared<Schema>(op, generation);
}

nb::class_<OpHandle> define_op(nb::module_& module) {
  return nb::class_<OpHandle>(module, "OpHandle")
      .def(nb::init<nb::object, const nb::bytes&>())
      .def_prop_ro("runtime",
                   [](const OpHandle& self) { return nb::borrow(self.runtime_object()); })
      .def("address",
           [](OpHandle& self, nb::handle description) {
             return self.with_schema([&](const Schema& schema) {
               const OpdockOp* op = schema.description.is(description) ? schema.op : nullptr;
               return nb::int_(reinterpret_cast<uintptr_t>(op));
             });
           })
      .def("describe", [](OpHandle& self) {
        return self.with_schema([](Schema& schema) { return schema.python_info(); });
      });
}

}  // namespace opdock::python

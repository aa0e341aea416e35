#include "hosts/engines/torch/native/declaration_handle.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "hosts/engines/torch/native/declaration.h"
#include "hosts/python/native/runtime_handle.h"

namespace opdock::torch {

using namespace python;

namespace {

bool take_over(const Declaration& self, const std::string& digest) {
  const auto hand_over = reinterpret_cast<bool (*)(const char*, const char*)>(
      find_function("libopdock_torch.so", "opdock_torch_hand_over"));
  const std::string name = text(self.name_space(), "::", self.name(self.forms().front(), digest));
  return hand_over != nullptr && hand_over(name.c_str(), self.contract().c_str());
}

// Python passes a form as its number.
template <class Result>
auto by_form(Result (Declaration::*method)(Form) const) {
  return [method](const Declaration& self, int form) { return (self.*method)(Form{form}); };
}

}  // namespace

void define_declaration(nb::module_& module) {
  nb::class_<Declaration>(module, "Declaration")
      .def("__init__", [](Declaration* self, const RuntimeHandle& runtime,
                          const std::string& name) { new (self) Declaration(runtime.raw(), name); })
      .def_prop_ro("namespace", &Declaration::name_space)
      .def_prop_ro("forms",
                   [](const Declaration& self) {
                     nb::list forms;
                     for (const Form form : self.forms()) forms.append(static_cast<int>(form));
                     return forms;
                   })
      .def_prop_ro("is_repeatable", &Declaration::is_repeatable)
      .def_prop_ro("is_reshape", &Declaration::is_reshape)
      .def_prop_ro("autocast", &Declaration::autocast)
      .def_prop_ro("digest", &Declaration::digest)
      .def("name",
           [](const Declaration& self, int form, const std::string& digest, bool is_twin) {
             return self.name(Form{form}, digest, is_twin ? Caller::package : Caller::user);
           })
      .def("schema",
           [](const Declaration& self, int form, bool is_carrier, bool is_twin) {
             return self.schema(Form{form}, is_carrier ? Carrier::python : Carrier::none,
                                is_twin ? Caller::package : Caller::user);
           })
      .def("has_twin", by_form(&Declaration::has_twin))
      .def("returned", by_form(&Declaration::returned))
      .def("is_mutable", by_form(&Declaration::is_mutable))
      .def("is_conservative", by_form(&Declaration::is_conservative))
      .def("is_optional", &Declaration::is_optional)
      .def("take_over", take_over);
}

}  // namespace opdock::torch

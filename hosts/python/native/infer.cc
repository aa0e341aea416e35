#include "hosts/python/native/infer.h"

#include <algorithm>
#include <exception>

#include "hosts/python/native/arguments.h"
#include "hosts/python/native/distributed.h"

namespace opdock::python {
namespace {

void initialise_meta(OpdockMetaTensor* self, nb::handle dims, nb::handle dtype, int32_t kind,
                     int32_t layout, size_t lod_levels, int64_t sequences) {
  *self = {.struct_size = sizeof *self,
           .rank = OPDOCK_RANK_UNKNOWN,
           .dtype = to_dtype(dtype),
           .kind = kind,
           .layout = layout,
           .lod_levels = lod_levels,
           .sequences = sequences};
  if (dims.is_none()) return;
  Arena arena;
  const Span<const int64_t> sizes = to_ints(dims, arena);
  require(sizes.size() <= OPDOCK_MAX_RANK, "a Meta has rank ", sizes.size(), ", but the limit is ",
          OPDOCK_MAX_RANK);
  self->rank = static_cast<int32_t>(sizes.size());
  std::ranges::copy(sizes, self->dims);
}

void describe(const TensorView& tensor, OpdockMetaTensor& meta) {
  const OpdockTensor& raw = *tensor.raw();
  meta = {.struct_size = sizeof meta,
          .rank = raw.rank,
          .dtype = raw.dtype,
          .kind = is_distributed(raw) ? OPDOCK_KIND_DENSE : raw.kind,
          .layout = raw.layout,
          .lod_levels = raw.lod_levels};
  std::ranges::copy(tensor.shape(), meta.dims);
  if (tensor.kind() == Kind::selected_rows) meta.dims[0] = raw.height;
  if (raw.lod_levels > 0) meta.sequences = static_cast<int64_t>(tensor.lod(-1).size()) - 1;
}

void replace_tensors(OpdockValue& value, Arena& arena) {
  for (size_t i = 0; value.type == OPDOCK_VALUE_LIST && i < value.as.list.size; ++i) {
    replace_tensors(value.as.list.data[i], arena);
  }
  if (value.type != OPDOCK_VALUE_TENSOR) return;
  const Operand& operand = operand_of(value);
  value.type = OPDOCK_VALUE_META;
  if (operand.origin == Origin::meta) {
    value.as.meta = nb::inst_ptr<OpdockMetaTensor>(operand.object);
  } else {
    value.as.meta = allocate<OpdockMetaTensor>(arena, 1).data();
    describe(TensorView(&operand), *value.as.meta);
  }
}

// A META becomes a tuple of the arguments of initialise_meta.
nb::object to_python(const OpdockValue& value) {
  if (value.type == OPDOCK_VALUE_META) {
    const OpdockMetaTensor& meta = *value.as.meta;
    nb::object dims = nb::none();
    if (meta.rank >= 0) dims = to_tuple({meta.dims, static_cast<size_t>(meta.rank)});
    return nb::make_tuple(dims, to_str(text(DType(meta.dtype))), meta.kind, meta.layout,
                          meta.lod_levels, meta.sequences);
  }
  if (value.type != OPDOCK_VALUE_LIST) return nb::none();
  nb::list items;
  for (size_t i = 0; i < value.as.list.size; ++i) items.append(to_python(value.as.list.data[i]));
  return items;
}

// Lends a Python SymbolTable to opdock. No exception may cross, so the first is kept for later.
struct Symbols {
  template <class Result, class... Args>
  static Result ask(void* user, const char* method, Result unknown, Args... args) {
    auto& self = *static_cast<Symbols*>(user);
    try {
      if (!self.failure) return nb::cast<Result>(self.table.attr(method)(args...));
    } catch (const std::exception&) {
      self.failure = std::current_exception();
    }
    return unknown;
  }

  OpdockSymbols raw() {
    return {sizeof(OpdockSymbols), this,
            [](void* user, int32_t operation, int64_t a, int64_t b) {
              return ask<int64_t>(user, "apply", OPDOCK_DIM_UNKNOWN, operation, a, b);
            },
            [](void* user, int64_t a, int64_t b) {
              return ask<int32_t>(user, "equal", OPDOCK_UNKNOWN, a, b);
            }};
  }

  nb::handle table;
  std::exception_ptr failure;
};

nb::object infer(OpHandle& op, const nb::tuple& objects, nb::handle table) {
  return op.with_schema([&](Schema& schema) {
    Arguments arguments(schema);
    arguments.bind(objects);
    const Span<Value> args = arguments.convert();
    for (size_t i = 0; i < args.size(); ++i) {
      if (schema.parameters[i].info->type == OPDOCK_VALUE_TENSOR) {
        replace_tensors(args[i], arguments.arena());
      }
    }
    Symbols symbols{table};
    const OpdockSymbols raw_symbols = symbols.raw();
    Outputs outputs(schema.info->output_count);
    op.runtime().finish(opdock_op_infer(schema.op, args.data(), args.size(),
                                        outputs.values().data(), outputs.size(), &raw_symbols));
    if (symbols.failure) {
      blaming([&] { return schema.info->name; }, [&] { std::rethrow_exception(symbols.failure); });
    }
    return to_python(Value::list(outputs.values()));
  });
}

}  // namespace

void define_inference(nb::module_& module, nb::class_<OpHandle>& op) {
  const nb::arg other;
  nb::class_<OpdockMetaTensor>(module, "MetaTensor")
      .def("__init__", initialise_meta, nb::arg().none(), other, other, other, other, other);
  op.def("infer", infer);
}

}  // namespace opdock::python

// For a C++ engine that has ops and variables of its own. It derives from ArgumentMappingContext
// and MetaTensor, and gets shapes and kernels for each op:
//
//   const opdock::KernelSignature signature = opdock::map_arguments(runtime, op);
//   opdock::infer_meta(runtime, signature, op);
//   opdock::call_kernel(runtime, signature, op);
//
// c_api/mapping.h says what each does.
#pragma once

#include <opdock/c_api/mapping.h>
#include <opdock/host.h>
#include <opdock/kernel_signature.h>
#include <opdock/mapping_context.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <string>
#include <vector>

namespace opdock {
namespace detail {

// An engine's classes, as the table that opdock reads.
class ContextTable : public OpdockMappingContext {
 public:
  explicit ContextTable(const ArgumentMappingContext& context)
      : OpdockMappingContext{}, op_(context), dialect_(context.dialect()), type_(context.type()) {
    struct_size = sizeof(OpdockMappingContext);
    flags = context.is_compile_time() ? OPDOCK_MAPPING_COMPILE_TIME : 0;
    user = this;
    dialect = dialect_.c_str();
    type = type_.c_str();
    version = context.version();
    add_op_functions();
    add_variable_functions();
  }
  ContextTable(const ContextTable&) = delete;
  ContextTable& operator=(const ContextTable&) = delete;

  // Throws what went wrong first in a function that was given the table.
  void finish(OpdockError* error) const {
    if (!thrown_) return opdock::check(error);
    opdock_error_release(error);
    std::rethrow_exception(thrown_);
  }

 private:
  static ContextTable& self(void* user) { return *static_cast<ContextTable*>(user); }
  static MetaTensor& meta(OpdockVariable* raw) { return *reinterpret_cast<MetaTensor*>(raw); }
  static OpdockVariable* raw(MetaTensor* meta) { return reinterpret_cast<OpdockVariable*>(meta); }

  // For a function that can't return an error. The next one that can, does.
  template <class Question>
  static auto ask(void* user, const Question& question) -> decltype(question()) try {
    return question();
  } catch (...) {
    if (!self(user).thrown_) self(user).thrown_ = std::current_exception();
    return {};
  }

  template <class Step>
  static OpdockError* attempt(void* user, const Step& step) try {
    if (self(user).thrown_) std::rethrow_exception(self(user).thrown_);
    step();
    return nullptr;
  } catch (...) {
    return current_error(opdock_error_create);
  }

  void add_op_functions() {
    input_size = [](void* u, const char* slot) {
      return ask(u, [&] { return self(u).op_.input_size(slot); });
    };
    output_size = [](void* u, const char* slot) {
      return ask(u, [&] { return self(u).op_.output_size(slot); });
    };
    input = [](void* u, const char* slot, size_t item) {
      return ask(u, [&] { return raw(self(u).op_.input(slot, item)); });
    };
    output = [](void* u, const char* slot, size_t item) {
      return ask(u, [&] { return raw(self(u).op_.output(slot, item)); });
    };
    attribute = [](void* u, const char* name, OpdockValue* value) {
      return attempt(u, [&] {
        *value = self(u).attributes_.emplace_back(self(u).op_.attribute(name)).value();
      });
    };
  }

  void add_variable_functions() {
    describe = [](void* u, OpdockVariable* variable, OpdockMetaTensor* description) {
      return attempt(u, [&] { read(meta(variable), *description); });
    };
    get_tensor = [](void* u, OpdockVariable* variable, const OpdockTensor** tensor) {
      return attempt(u, [&] { *tensor = meta(variable).tensor(); });
    };
    array_size = [](void* u, OpdockVariable* variable) {
      return ask(u, [&] { return meta(variable).array_size(); });
    };
    array_item = [](void* u, OpdockVariable* array, size_t item) {
      return ask(u, [&] { return raw(meta(array).array_item(item)); });
    };
    resize_array = [](void* u, OpdockVariable* array, int64_t size) {
      return attempt(u, [&] { meta(array).resize_array(size); });
    };
    set_meta = [](void* u, OpdockVariable* variable, const OpdockMetaTensor* description) {
      return attempt(u, [&] { write(*description, meta(variable)); });
    };
    share_lod = [](void* u, OpdockVariable* variable, OpdockVariable* source, size_t levels) {
      return attempt(u, [&] { meta(variable).share_lod(meta(source), levels); });
    };
    get_destination = [](void* u, OpdockVariable* variable, const OpdockTensor** tensor) {
      return attempt(u, [&] { *tensor = meta(variable).destination(); });
    };
    set_tensor = [](void* u, OpdockVariable* variable, const OpdockTensor* tensor) {
      return attempt(u, [&] { meta(variable).set_tensor(TensorView(tensor)); });
    };
  }

  static void read(const MetaTensor& from, OpdockMetaTensor& to) {
    if (const Dims dims = from.dims()) {
      require(dims->size() <= OPDOCK_MAX_RANK, "its variable has rank ", dims->size(),
              ", but the limit is ", OPDOCK_MAX_RANK);
      to.rank = static_cast<int32_t>(dims->size());
      std::copy(dims->begin(), dims->end(), to.dims);
    }
    to.dtype = from.dtype();
    to.kind = static_cast<int32_t>(from.kind());
    to.layout = static_cast<int32_t>(from.layout());
    to.lod_levels = from.lod_levels();
    if (to.lod_levels > 0) to.sequences = from.sequences();
  }

  static void write(const OpdockMetaTensor& from, MetaTensor& to) {
    to.set_kind(static_cast<Kind>(from.kind));
    to.set_dims(from.rank < 0 ? Dims() : Dims(std::in_place, from.dims, from.dims + from.rank));
    to.set_dtype(from.dtype);
    to.set_layout(static_cast<Layout>(from.layout));
  }

  const ArgumentMappingContext& op_;
  std::string dialect_;
  std::string type_;
  std::vector<Attribute> attributes_;  // what the values that were given out point to
  std::exception_ptr thrown_;
};

inline std::vector<ArgumentSource> to_sources(OpdockArgumentSources raw) {
  std::vector<ArgumentSource> sources;
  sources.reserve(raw.size);
  for (const OpdockArgumentSource& each : Span<const OpdockArgumentSource>(raw.data, raw.size)) {
    sources.push_back(each.name != nullptr ? ArgumentSource(each.name, each.item)
                                           : constant(each.constant));
  }
  return sources;
}

}  // namespace detail

// The call that the engine's op stands for.
inline KernelSignature map_arguments(const Runtime& runtime, const ArgumentMappingContext& op) {
  detail::ContextTable table(op);
  const OpdockKernelSignature* raw = nullptr;
  OpdockError* error = opdock_runtime_map(runtime.raw(), &table, &raw);
  const std::unique_ptr<const OpdockKernelSignature, void (*)(const OpdockKernelSignature*)> owned(
      raw, opdock_kernel_signature_release);
  table.finish(error);
  return {raw->name, detail::to_sources(raw->inputs), detail::to_sources(raw->attributes),
          detail::to_sources(raw->outputs)};
}

// Describes the op's outputs, through the setters of their MetaTensors.
inline void infer_meta(const Runtime& runtime, const KernelSignature& signature,
                       const ArgumentMappingContext& op, const OpdockSymbols* symbols = nullptr) {
  detail::ContextTable table(op);
  const detail::RawSignature raw(signature);
  table.finish(opdock_kernel_signature_infer(runtime.raw(), &raw, &table, symbols));
}

// Runs the op.
inline void call_kernel(const Runtime& runtime, const KernelSignature& signature,
                        const ArgumentMappingContext& op,
                        const OpdockCallOptions* options = nullptr) {
  detail::ContextTable table(op);
  const detail::RawSignature raw(signature);
  table.finish(opdock_kernel_signature_call(runtime.raw(), &raw, &table, options));
}

}  // namespace opdock

// For a plugin that says how the ops of another system become calls of opdock's.
//
//   opdock::KernelSignature map_neg(const opdock::ArgumentMappingContext&) {
//     return {"scale", {"X"}, {opdock::constant(-1)}, {"Out"}};
//   }
//   OPDOCK_PLUGIN(mine, "1.0.0", p) { opdock::add_mapping(p, "my_engine", "neg", map_neg); }
#pragma once

#include <opdock/ext/mappings.h>
#include <opdock/kernel_signature.h>
#include <opdock/mapping_context.h>
#include <opdock/plugin.h>

#include <list>

namespace opdock {

// Reads an op of the other system, and returns the call of opdock's that it stands for.
using MappingFunction = KernelSignature (*)(const ArgumentMappingContext& context);

namespace detail {

// The host's table, as the classes that a mapping function reads.
class LentContext final : public ArgumentMappingContext {
 public:
  LentContext(const OpdockHost* host, const OpdockMappingContext* raw) : host_(host), raw_(*raw) {}

  std::string dialect() const override { return raw_.dialect; }
  std::string type() const override { return raw_.type; }
  int64_t version() const override { return raw_.version; }
  bool is_compile_time() const override { return (raw_.flags & OPDOCK_MAPPING_COMPILE_TIME) != 0; }

  size_t input_size(const std::string& slot) const override {
    return raw_.input_size(raw_.user, slot.c_str());
  }
  size_t output_size(const std::string& slot) const override {
    return raw_.output_size(raw_.user, slot.c_str());
  }
  MetaTensor* input(const std::string& slot, size_t item) const override {
    return wrap(raw_.input(raw_.user, slot.c_str(), item));
  }
  MetaTensor* output(const std::string& slot, size_t item) const override {
    return wrap(raw_.output(raw_.user, slot.c_str(), item));
  }
  Attribute attribute(const std::string& name) const override {
    OpdockValue value{};
    check(host_, raw_.attribute(raw_.user, name.c_str(), &value));
    return value;
  }

 private:
  class Variable final : public MetaTensor {
   public:
    Variable(const LentContext& context, OpdockVariable* raw)
        : context_(context), table_(context.raw_), raw_(raw) {}

    Dims dims() const override {
      const OpdockMetaTensor meta = describe();
      if (meta.rank < 0) return std::nullopt;
      return std::vector<int64_t>(meta.dims, meta.dims + meta.rank);
    }
    DType dtype() const override { return describe().dtype; }
    Kind kind() const override { return static_cast<Kind>(describe().kind); }
    Layout layout() const override { return static_cast<Layout>(describe().layout); }
    size_t lod_levels() const override { return describe().lod_levels; }
    int64_t sequences() const override { return describe().sequences; }

    const OpdockTensor* tensor() const override {
      const OpdockTensor* value = nullptr;
      check(context_.host_, table_.get_tensor(table_.user, raw_, &value));
      return value;
    }
    int64_t array_size() const override { return table_.array_size(table_.user, raw_); }
    MetaTensor* array_item(size_t item) override {
      return context_.wrap(table_.array_item(table_.user, raw_, item));
    }

    void set_dims(const Dims& /*dims*/) override { refuse_change(); }
    void set_dtype(DType /*dtype*/) override { refuse_change(); }

   private:
    [[noreturn]] static void refuse_change() {
      fail(ErrorCode::bad_plugin, "a mapping can't change a variable");
    }

    OpdockMetaTensor describe() const {
      OpdockMetaTensor meta{};
      meta.struct_size = sizeof meta;
      meta.rank = OPDOCK_RANK_UNKNOWN;
      meta.sequences = OPDOCK_DIM_UNKNOWN;
      check(context_.host_, table_.describe(table_.user, raw_, &meta));
      require(meta.rank <= OPDOCK_MAX_RANK, "a variable has rank ", meta.rank,
              ", but the limit is ", OPDOCK_MAX_RANK);
      return meta;
    }

    const LentContext& context_;
    const OpdockMappingContext& table_;
    OpdockVariable* raw_;
  };

  MetaTensor* wrap(OpdockVariable* raw) const {
    return raw != nullptr ? &variables_.emplace_back(*this, raw) : nullptr;
  }

  const OpdockHost* host_;
  const OpdockMappingContext& raw_;
  mutable std::list<Variable> variables_;
};

inline OpdockError* call_mapping(void* function, const OpdockHost* host,
                                 const OpdockMappingContext* context, OpdockSignatureSink* sink) {
  return catch_errors(host, [&] {
    const KernelSignature signature =
        reinterpret_cast<MappingFunction>(function)(LentContext(host, context));
    const RawSignature raw(signature);
    const void* table = host->find_extension(OPDOCK_EXTENSION_MAPPINGS);
    check(host, static_cast<const OpdockMappingsExtension*>(table)->set_signature(sink, &raw));
  });
}

inline void add_mapping(PluginBuilder& plugin, const OpdockMappingDef& def) {
  plugin.extension<OpdockMappingsExtension>(OPDOCK_EXTENSION_MAPPINGS)
      .add_mapping(plugin.registrar(), &def);
}

}  // namespace detail

// Has `function` decide which call the op `type` of `dialect` stands for.
inline void add_mapping(PluginBuilder& plugin, const char* dialect, const char* type,
                        MappingFunction function) {
  detail::add_mapping(plugin, {sizeof(OpdockMappingDef), dialect, type,
                               function != nullptr ? detail::call_mapping : nullptr,
                               reinterpret_cast<void*>(function), nullptr, nullptr, 0, nullptr});
}

// The op `type` of `dialect` is `op` under other names; see OpdockMappingDef. `opdock gen --compat`
// writes these calls.
inline void add_renames(PluginBuilder& plugin, const char* dialect, const char* type,
                        const char* op, Span<const OpdockRename> renames,
                        const char* gradient_suffix = nullptr) {
  detail::add_mapping(plugin, {sizeof(OpdockMappingDef), dialect, type, nullptr, nullptr, op,
                               renames.data(), renames.size(), gradient_suffix});
}

}  // namespace opdock

// All that the engine knows of opdock. It has no shape rule and no kernel of its own.
#include "engine.h"

#include <opdock/engine.h>

#include <algorithm>

namespace engine {
namespace {

using opdock::DType;
using opdock::Kind;

DType to_dtype(Type type) {
  return type == Type::float32 ? opdock::dtype_of<float>() : opdock::dtype_of<int64_t>();
}

Type to_type(DType dtype) {
  if (dtype == to_dtype(Type::int64)) return Type::int64;
  opdock::require(dtype == to_dtype(Type::float32), "the engine has no ", dtype);
  return Type::float32;
}

// To opdock, -1 is unknown too, and any size below it is a symbol.
class CompileTimeTensor : public opdock::MetaTensor {
 public:
  explicit CompileTimeTensor(VarDesc& desc) : desc_(desc) {}

  opdock::Dims dims() const override { return desc_.shape; }
  DType dtype() const override { return to_dtype(desc_.type); }
  Kind kind() const override { return desc_.is_sparse ? Kind::selected_rows : Kind::dense; }
  size_t lod_levels() const override { return desc_.lod_level; }
  int64_t sequences() const override { return batch; }

  void set_kind(Kind kind) override { desc_.is_sparse = kind == Kind::selected_rows; }
  void set_dims(const opdock::Dims& dims) override { desc_.shape = dims; }
  void set_dtype(DType dtype) override { desc_.type = to_type(dtype); }
  void share_lod(const MetaTensor& /*source*/, size_t levels) override { desc_.lod_level = levels; }

 private:
  VarDesc& desc_;
};

class RunTimeTensor : public opdock::MetaTensor {
 public:
  explicit RunTimeTensor(Variable& variable) : variable_(variable) {}

  opdock::Dims dims() const override {
    Shape shape = variable_.shape;
    if (variable_.height) shape[0] = *variable_.height;
    return shape;
  }
  DType dtype() const override { return to_dtype(static_cast<Type>(variable_.values.index())); }
  Kind kind() const override { return variable_.height ? Kind::selected_rows : Kind::dense; }
  size_t lod_levels() const override { return variable_.lod.size(); }
  int64_t sequences() const override {
    return static_cast<int64_t>(variable_.lod.back().size()) - 1;
  }

  void set_kind(Kind kind) override {
    variable_.height = kind == Kind::selected_rows ? std::optional<int64_t>(0) : std::nullopt;
  }
  void set_dims(const opdock::Dims& dims) override {
    variable_.shape = dims.value_or(Shape{unknown});
    if (variable_.height) variable_.height = variable_.shape[0];
  }
  void set_dtype(DType dtype) override {
    if (dtype == this->dtype()) return;
    variable_.values = std::vector<float>();
    if (to_type(dtype) == Type::int64) variable_.values = std::vector<int64_t>();
  }
  void share_lod(const MetaTensor& source, size_t levels) override {
    variable_.lod = static_cast<const RunTimeTensor&>(source).variable_.lod;
    variable_.lod.resize(levels);
  }

  const OpdockTensor* tensor() const override {
    strides_.assign(variable_.shape.size(), 1);
    for (size_t i = strides_.size(); i-- > 1;) strides_[i - 1] = strides_[i] * variable_.shape[i];
    lod_.clear();
    for (const auto& level : variable_.lod) lod_.push_back({level.data(), level.size()});
    view_.struct_size = sizeof view_;
    view_.data = std::visit([](auto& values) -> void* { return values.data(); }, variable_.values);
    view_.device = opdock::Device::cpu();
    view_.rank = static_cast<int32_t>(strides_.size());
    view_.dtype = dtype();
    view_.shape = variable_.shape.data();
    view_.strides = strides_.data();
    view_.kind = static_cast<int32_t>(kind());
    view_.lod = lod_.data();
    view_.lod_levels = lod_.size();
    view_.rows = variable_.rows.data();
    view_.height = variable_.height.value_or(0);
    return &view_;
  }

  // Kernels write straight to the engine's memory, unless only they can tell how much it takes.
  const OpdockTensor* destination() override {
    if (variable_.height || numel() == unknown) return nullptr;
    std::visit([&](auto& values) { values.resize(numel()); }, variable_.values);
    return tensor();
  }
  void set_tensor(const opdock::TensorView& made) override {
    variable_.shape.assign(made.shape().begin(), made.shape().end());
    variable_.rows.assign(made.rows().begin(), made.rows().end());
    const auto copy = [&](auto& values) {
      const auto* first = static_cast<decltype(values.data())>(made.raw()->data);
      values.assign(first, first + made.numel());
    };
    std::visit(copy, variable_.values);
  }

 private:
  Variable& variable_;
  mutable OpdockTensor view_{};
  mutable Shape strides_;
  mutable std::vector<OpdockInts> lod_;
};

// One op, over the variables of either time.
template <class Tensor, class Variables>
class OpContext : public opdock::ArgumentMappingContext {
 public:
  OpContext(const OpDesc& op, Variables& variables) : op_(op), variables_(variables) {}

  // The engine's ops have Paddle's names, so the mappings that come with opdock serve it.
  std::string dialect() const override { return "paddle"; }
  std::string type() const override { return op_.type; }
  bool is_compile_time() const override { return std::is_same_v<Tensor, CompileTimeTensor>; }

  size_t input_size(const std::string& slot) const override { return size(op_.inputs, slot); }
  size_t output_size(const std::string& slot) const override { return size(op_.outputs, slot); }
  Tensor* input(const std::string& slot, size_t item) const override {
    const std::string& name = op_.inputs.at(slot)[item];
    opdock::require(variables_.count(name) > 0, op_.type, ": nothing gives ", name);
    return wrap(name);
  }
  Tensor* output(const std::string& slot, size_t item) const override {
    return wrap(op_.outputs.at(slot)[item]);
  }
  opdock::Attribute attribute(const std::string& name) const override {
    const auto found = op_.attributes.find(name);
    if (found == op_.attributes.end()) return {};
    return std::visit([](const auto& value) { return opdock::Attribute(value); }, found->second);
  }

 private:
  static size_t size(const OpDesc::Slots& slots, const std::string& slot) {
    return slots.count(slot) > 0 ? slots.at(slot).size() : 0;
  }
  Tensor* wrap(const std::string& name) const {
    return &tensors_.try_emplace(name, variables_[name]).first->second;
  }

  const OpDesc& op_;
  Variables& variables_;
  mutable std::map<std::string, Tensor> tensors_;
};

const char* name_of(void* /*user*/, int64_t size) { return size == batch ? "batch" : "?"; }

}  // namespace

void compile(Program& program) {
  const opdock::Runtime& runtime = opdock::Runtime::shared();
  const OpdockSymbols symbols{sizeof symbols, nullptr, nullptr, nullptr, name_of};
  for (const OpDesc& op : program.ops) {
    const OpContext<CompileTimeTensor, decltype(program.variables)> context(op, program.variables);
    opdock::infer_meta(runtime, opdock::map_arguments(runtime, context), context, &symbols);
  }
}

void run(const Program& program, Scope& scope) {
  const opdock::Runtime& runtime = opdock::Runtime::shared();
  for (const OpDesc& op : program.ops) {
    const OpContext<RunTimeTensor, Scope> context(op, scope);
    const opdock::KernelSignature signature = opdock::map_arguments(runtime, context);
    opdock::infer_meta(runtime, signature, context);
    opdock::call_kernel(runtime, signature, context);
  }
}

std::string to_string(const VarDesc& desc) {
  std::string sizes = desc.shape ? "" : "...";
  for (const int64_t size : desc.shape.value_or(Shape())) {
    sizes += (sizes.empty() ? "" : ", ") + (size < 0 ? name_of(nullptr, size) : opdock::text(size));
  }
  return opdock::text(to_dtype(desc.type), '[', sizes, ']', desc.is_sparse ? ", sparse" : "",
                      desc.lod_level > 0 ? ", ragged" : "");
}

}  // namespace engine

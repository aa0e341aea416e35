// An op of another system, and its variables. An engine derives from these two classes, and a
// mapping function reads them. ext/mappings.h gives the contract.
#pragma once

#include <opdock/kernel_signature.h>
#include <opdock/tensor_view.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdock {

// A shape, or nothing if even the rank is unknown. Each size is a number, OPDOCK_DIM_UNKNOWN or a
// symbol of the host's.
using Dims = std::optional<std::vector<int64_t>>;

// A variable of an engine's: a description at compile time, and a tensor at run time. An engine
// overrides the defaults for what it has.
class MetaTensor {
 public:
  virtual ~MetaTensor() = default;

  // For selected rows, the first size is the height.
  virtual Dims dims() const = 0;
  virtual DType dtype() const = 0;
  virtual Kind kind() const { return Kind::dense; }
  virtual Layout layout() const { return Layout::none; }
  virtual size_t lod_levels() const { return 0; }
  // A size: how many sequences the finest level of LoD has.
  virtual int64_t sequences() const { return OPDOCK_DIM_UNKNOWN; }

  // OPDOCK_DIM_UNKNOWN unless all sizes are numbers whose product fits.
  int64_t numel() const {
    const Dims sizes = dims();
    if (!sizes) return OPDOCK_DIM_UNKNOWN;
    int64_t count = 1;
    for (const int64_t size : *sizes) {
      if (size < 0 || __builtin_mul_overflow(count, size, &count)) return OPDOCK_DIM_UNKNOWN;
    }
    return count;
  }

  // Inference calls these five on an output, in this order.
  virtual void set_kind(Kind kind) {
    if (kind != Kind::dense) refuse("selected rows");
  }
  virtual void set_dims(const Dims& dims) = 0;
  virtual void set_dtype(DType dtype) = 0;
  virtual void set_layout(Layout /*layout*/) {}
  // Takes the coarsest `levels` levels of the LoD of `source`, which may be this variable.
  virtual void share_lod(const MetaTensor& /*source*/, size_t /*levels*/) {}

  // Its value, or null while it has none. At compile time a constant may have one.
  virtual const OpdockTensor* tensor() const { return nullptr; }
  // The memory for a call to write to. With null, opdock allocates it and calls set_tensor.
  virtual const OpdockTensor* destination() { return nullptr; }
  // To keep it, make a Tensor: Tensor::from_description(*tensor.raw()).
  virtual void set_tensor(const TensorView& /*tensor*/) { refuse("a tensor of opdock's"); }

  // For a tensor array: how many items it has, or OPDOCK_ARRAY_UNKNOWN.
  virtual int64_t array_size() const { return OPDOCK_NOT_ARRAY; }
  virtual MetaTensor* array_item(size_t /*item*/) { return nullptr; }
  virtual void resize_array(int64_t /*size*/) { refuse("another number of tensors"); }

 private:
  [[noreturn]] static void refuse(const char* what) {
    fail(ErrorCode::unimplemented, "the variable can't hold ", what);
  }
};

// One op of an engine's program. Its inputs and outputs are in named slots, each of which holds any
// number of variables.
class ArgumentMappingContext {
 public:
  virtual ~ArgumentMappingContext() = default;

  // Whose op it is, and which: "paddle" and "elementwise_add".
  virtual std::string dialect() const = 0;
  virtual std::string type() const = 0;
  // Of the op or its op set; 0 for the newest.
  virtual int64_t version() const { return 0; }
  virtual bool is_compile_time() const = 0;

  // 0 if there is no such slot.
  virtual size_t input_size(const std::string& slot) const = 0;
  virtual size_t output_size(const std::string& slot) const = 0;
  // `item` is less than the slot's size. Null marks a place that is left empty.
  virtual MetaTensor* input(const std::string& slot, size_t item) const = 0;
  virtual MetaTensor* output(const std::string& slot, size_t item) const = 0;
  // None if there is no such attribute.
  virtual Attribute attribute(const std::string& name) const = 0;

  bool has_input(const std::string& slot, size_t item = 0) const {
    return item < input_size(slot) && input(slot, item) != nullptr;
  }
  bool has_output(const std::string& slot, size_t item = 0) const {
    return item < output_size(slot) && output(slot, item) != nullptr;
  }
  bool has_attr(const std::string& name) const { return static_cast<bool>(attribute(name)); }
  bool is_dense_input(const std::string& slot) const { return has_kind(slot, Kind::dense); }
  bool is_selected_rows_input(const std::string& slot) const {
    return has_kind(slot, Kind::selected_rows);
  }

  // These throw if it is missing. For T, see Attribute::as.
  const MetaTensor& required_input(const std::string& slot, size_t item = 0) const {
    require(has_input(slot, item), slot, '[', item, "] is missing");
    return *input(slot, item);
  }
  template <class T>
  T attr(const std::string& name) const {
    const Attribute found = attribute(name);
    if (std::optional<T> value = found.as<T>()) return *std::move(value);
    fail(ErrorCode::invalid_argument, "the attribute ", name,
         found ? " has the wrong type" : " is missing");
  }
  template <class T>
  T attr(const std::string& name, T otherwise) const {
    return has_attr(name) ? attr<T>(name) : std::move(otherwise);
  }

 private:
  bool has_kind(const std::string& slot, Kind kind) const {
    return has_input(slot) && input(slot, 0)->kind() == kind;
  }
};

}  // namespace opdock

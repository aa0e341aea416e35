// The arguments of one call, from Python's objects to the values that c_api.h takes.
#pragma once

#include <cstddef>

#include "hosts/python/native/attributes.h"
#include "hosts/python/native/op_handle.h"
#include "hosts/python/native/operand.h"

namespace opdock::python {

// Lives on the stack, and uses the heap only for calls with dozens of tensors.
class Arguments {
 public:
  explicit Arguments(const Schema& schema)
      : schema_(schema), objects_(allocate<nb::handle>(arena_, schema.parameters.size())) {}
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  ~Arguments();

  // Puts the objects of a vectorcall in the schema's order. They are borrowed.
  void bind(PyObject* const* objects, size_t positional_count, PyObject* keywords);
  void bind(const nb::tuple& objects) {
    bind(borrow_items(objects).data(), objects.size(), nullptr);
  }
  // Null for those that were left out.
  Span<const nb::handle> objects() const { return objects_; }
  nb::handle out() const { return out_; }

  // Each tensor among the values is an Operand.
  Span<Value> convert();
  // A tensor, or a list of them, to write to. None stands for one that the op allocates.
  void convert_output(const OpdockArgInfo& output, nb::handle object, Value& value);
  // Gives Python numbers dtypes of their own, in place of the arrays'. False if there are none.
  bool detach_numbers() {
    if (has_numbers_) place_numbers({});
    return has_numbers_;
  }
  void finish_writing(nb::handle runtime) const;

  // A call runs on one stream: the current one of its arrays' library, or else a Tensor's. That
  // stream waits for the other tensors' streams before the call, and they wait for it afterwards.
  enum class Moment { before, after };
  void* stream() const { return stream_operand_ != nullptr ? stream_operand_->stream : nullptr; }
  bool uses_device() const { return uses_device_; }
  void order_streams(RuntimeHandle& runtime, Moment moment) const;

  // The argument whose kind of array the results take; None for NumPy.
  nb::handle like() const {
    return like_ != nullptr && like_->origin != Origin::numpy ? nb::handle(like_->object)
                                                              : nb::handle(Py_None);
  }
  // The product of all element counts and integer attributes: an upper estimate of the work.
  double work() const { return work_; }
  Arena& arena() { return arena_; }

 private:
  size_t find_parameter(PyObject* keyword) const;
  void convert(const Parameter& parameter, nb::handle object, Value& value);
  const Operand& convert_tensor(const Parameter& parameter, nb::handle object);
  Value convert_attribute(const OpdockArgInfo& info, nb::handle object);
  template <class ConvertItem>
  Value convert_list(nb::handle object, const ConvertItem& convert_item);
  Operand& add_operand(nb::handle object);
  void consider_stream(const Operand& operand);
  void place_numbers(DType arrays);

  const Schema& schema_;
  alignas(std::max_align_t) std::byte room_[16384];
  Arena arena_{room_, sizeof room_};
  Span<nb::handle> objects_;
  nb::handle out_;
  Operand* last_operand_ = nullptr;
  std::pmr::vector<nb::object> list_items_{&arena_};  // another thread may change their list
  const Operand* like_ = nullptr;
  DType widest_dtype_;
  const Operand* stream_operand_ = nullptr;  // null if all are on the default stream
  double work_ = 1;
  bool has_numbers_ = false;
  bool writes_ = false;
  bool uses_device_ = false;
};

inline const Operand& operand_of(const OpdockValue& value) {
  return *static_cast<const Operand*>(value.as.tensor);
}

}  // namespace opdock::python

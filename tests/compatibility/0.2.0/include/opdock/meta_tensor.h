// What rule functions, infer functions and predicates work with: tensors without data. Outside a
// predicate their sizes may be unknown.
//
// A function that asks for what is not known yet (the number in a symbolic Dim, the rank of a Meta
// that has none) is ended quietly, and the outputs keep the shapes that the rule gave them. So code
// written for numbers alone is right for symbols too, and code that keeps to Dims says more.
#pragma once

#include <opdock/abi.h>
#include <opdock/dtype.h>
#include <opdock/error.h>
#include <opdock/tensor_view.h>
#include <opdock/value.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace opdock {

// The result of comparing sizes that may not be known yet.
enum class Truth : int32_t { no = OPDOCK_NO, yes = OPDOCK_YES, unknown = OPDOCK_UNKNOWN };

// A size: a number, unknown, or a symbol of the host's.
class Dim {
 public:
  Dim() = default;
  Dim(int64_t number) : raw_(number) { require(number >= 0, "a size can't be ", number); }
  Dim(int64_t raw, OpdockInferContext* context) : raw_(raw), context_(context) {}

  bool is_number() const { return raw_ >= 0; }
  // If the size is not a number yet, this ends the function quietly.
  int64_t number() const {
    if (!is_number()) fail(ErrorCode::undecided, "a size is not known yet");
    return raw_;
  }
  int64_t raw() const { return raw_; }

  friend Dim operator+(Dim a, Dim b) { return apply(OPDOCK_DIM_ADD, a, b); }
  friend Dim operator-(Dim a, Dim b) { return apply(OPDOCK_DIM_SUBTRACT, a, b); }
  friend Dim operator*(Dim a, Dim b) { return apply(OPDOCK_DIM_MULTIPLY, a, b); }
  friend Dim operator/(Dim a, Dim b) { return apply(OPDOCK_DIM_DIVIDE, a, b); }
  friend Dim operator%(Dim a, Dim b) { return apply(OPDOCK_DIM_REMAINDER, a, b); }

  friend Truth equal(Dim a, Dim b) {
    if (a.is_number() && b.is_number()) return a.raw_ == b.raw_ ? Truth::yes : Truth::no;
    OpdockInferContext* context = a.context_ != nullptr ? a.context_ : b.context_;
    if (context == nullptr) return Truth::unknown;
    return static_cast<Truth>(context->host->dim_equal(context, a.raw_, b.raw_));
  }
  // The condition for require(): a check that can't be made yet is made when the op runs.
  friend bool may_equal(Dim a, Dim b) { return equal(a, b) != Truth::no; }

  friend void append_text(std::string& out, const Dim& dim) {
    if (dim.context_ == nullptr) {
      out += dim.is_number() ? text(dim.raw_) : "?";
    } else {
      const OpdockString name = dim.context_->host->dim_text(dim.context_, dim.raw_);
      out.append(name.data, name.size);
    }
  }

 private:
  static Dim apply(int32_t operation, Dim a, Dim b) {
    OpdockInferContext* context = a.context_ != nullptr ? a.context_ : b.context_;
    if (context == nullptr) return apply_to_constants(operation, a, b);
    int64_t result = 0;
    detail::check(context->host,
                  context->host->dim_apply(context, operation, a.raw_, b.raw_, &result));
    return {result, context};
  }

  // Neither size comes from a tensor, so there is no host to ask, and no symbol.
  static Dim apply_to_constants(int32_t operation, Dim a, Dim b) {
    if (!a.is_number() || !b.is_number()) return {};
    if (operation == OPDOCK_DIM_SUBTRACT) return a.raw_ - b.raw_;
    if (operation == OPDOCK_DIM_DIVIDE || operation == OPDOCK_DIM_REMAINDER) {
      require(b.raw_ != 0, "a size is divided by zero");
      return operation == OPDOCK_DIM_DIVIDE ? a.raw_ / b.raw_ : a.raw_ % b.raw_;
    }
    int64_t result = 0;
    const bool overflows = operation == OPDOCK_DIM_ADD
                               ? __builtin_add_overflow(a.raw_, b.raw_, &result)
                               : __builtin_mul_overflow(a.raw_, b.raw_, &result);
    require(!overflows, "a size overflows 64 bits");
    return result;
  }

  int64_t raw_ = OPDOCK_DIM_UNKNOWN;
  OpdockInferContext* context_ = nullptr;
};

// An input without its data. In a message it reads as its shape: "[?, 6]".
class Meta {
 public:
  Meta(OpdockMetaTensor* raw, OpdockInferContext* context) : raw_(raw), context_(context) {}

  bool has_rank() const { return raw_->rank != OPDOCK_RANK_UNKNOWN; }
  int rank() const {
    if (!has_rank()) fail(ErrorCode::undecided, "a rank is not known yet");
    return raw_->rank;
  }
  // A negative axis counts from the end.
  Dim dim(int64_t axis) const { return {raw_->dims[normalize_axis(axis, rank())], context_}; }
  Dim numel() const {
    Dim count(1, context_);
    for (int axis = 0; axis < rank(); ++axis) count = count * dim(axis);
    return count;
  }

  // Only in a predicate: how the tensor lies in memory when the kernel gets it.
  Span<const int64_t> strides() const {
    const bool can_ask =
        context_ != nullptr && context_->host->struct_size > offsetof(OpdockHost, get_strides);
    const int64_t* found = can_ask ? context_->host->get_strides(context_, raw_) : nullptr;
    if (found == nullptr) {
      fail(ErrorCode::bad_plugin,
           "only a predicate can ask for strides, and only of a tensor that its kernel takes");
    }
    return {found, static_cast<size_t>(raw_->rank)};
  }
  int64_t stride(int64_t axis) const { return strides()[normalize_axis(axis, rank())]; }
  bool is_contiguous() const {
    OpdockTensor tensor{};
    tensor.rank = raw_->rank;
    tensor.shape = raw_->dims;
    tensor.strides = strides().data();
    return TensorView(&tensor).is_contiguous();
  }

  DType dtype() const { return raw_->dtype; }
  Kind kind() const { return static_cast<Kind>(raw_->kind); }
  Layout layout() const { return static_cast<Layout>(raw_->layout); }
  size_t lod_levels() const { return raw_->lod_levels; }
  // How many sequences the finest level of LoD has.
  Dim sequences() const { return {raw_->sequences, context_}; }

  const OpdockMetaTensor* raw() const { return raw_; }

  friend void append_text(std::string& out, const Meta& meta) {
    out += meta.has_rank() ? "[" : "[...";
    for (int axis = 0; axis < meta.raw_->rank; ++axis) {
      out += text(axis > 0 ? ", " : "", meta.dim(axis));
    }
    out += ']';
  }

 protected:
  OpdockMetaTensor* raw_;
  OpdockInferContext* context_;
};

// An output, which starts as the rule and the op's properties have made it.
class MetaOut : public Meta {
 public:
  using Meta::Meta;

  // Makes all sizes unknown. A size that is still unknown when the op runs is the kernel's to find.
  void set_rank(int64_t rank) const {
    require(rank >= 0 && rank <= OPDOCK_MAX_RANK, "an output would have rank ", rank,
            ", but the limit is ", OPDOCK_MAX_RANK);
    raw_->rank = static_cast<int32_t>(rank);
    for (int axis = 0; axis < rank; ++axis) raw_->dims[axis] = OPDOCK_DIM_UNKNOWN;
  }
  void set_dim(int64_t axis, Dim size) const {
    raw_->dims[normalize_axis(axis, rank())] = size.raw();
  }
  void set_shape(Span<const Dim> shape) const {
    set_rank(static_cast<int64_t>(shape.size()));
    for (int axis = 0; axis < rank(); ++axis) set_dim(axis, shape[axis]);
  }
  void set_shape_of(const Meta& other) const {
    raw_->rank = other.raw()->rank;
    for (int axis = 0; axis < raw_->rank; ++axis) raw_->dims[axis] = other.raw()->dims[axis];
  }

  void set_dtype(DType dtype) const { raw_->dtype = dtype; }
  void set_kind(Kind kind) const { raw_->kind = static_cast<int32_t>(kind); }
  void set_layout(Layout layout) const { raw_->layout = static_cast<int32_t>(layout); }

  // Takes the input's LoD, or only its coarsest `levels` levels.
  void share_lod(const Meta& input) const { share_lod(input, input.lod_levels()); }
  void share_lod(const Meta& input, size_t levels) const {
    raw_->lod_source = levels > 0 ? input.raw() : nullptr;
    raw_->lod_levels = levels;
    raw_->sequences = levels == input.lod_levels() ? input.raw()->sequences : OPDOCK_DIM_UNKNOWN;
  }

  // This call does not produce the output. Its kernels take it as a std::optional.
  void set_absent() const { raw_->flags |= OPDOCK_META_ABSENT; }
};

// The first parameter of an infer function.
class InferContext {
 public:
  explicit InferContext(OpdockInferContext* raw) : raw_(raw) {}

  OpdockInferContext* raw() const { return raw_; }

  // Has the op's `support_trans_dtype` inputs converted to this dtype.
  void set_data_type(DType dtype) const { raw_->host->set_data_type(raw_, dtype); }

 private:
  OpdockInferContext* raw_;
};

// The first parameter of a rule function, which streams the rule's text: rule << "d" << 0 << " ->".
class RuleWriter {
 public:
  explicit RuleWriter(OpdockInferContext* raw) : raw_(raw) {}

  OpdockInferContext* raw() const { return raw_; }

  RuleWriter& operator<<(std::string_view part) {
    detail::check(raw_->host, raw_->host->append_rule(raw_, {part.data(), part.size()}));
    return *this;
  }
  RuleWriter& operator<<(char part) { return *this << std::string_view(&part, 1); }
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  RuleWriter& operator<<(T number) {
    return *this << text(number);
  }

 private:
  OpdockInferContext* raw_;
};

// The first parameter of a shard function, which fits attributes to one rank's part of a call.
class ShardWriter {
 public:
  explicit ShardWriter(OpdockInferContext* raw) : raw_(raw) {}

  OpdockInferContext* raw() const { return raw_; }

  // Gives an attribute another value in this rank's call.
  void set(const char* attribute, const Value& value) const {
    detail::check(raw_->host, raw_->host->set_attribute(raw_, attribute, &value));
  }

 private:
  OpdockInferContext* raw_;
};

}  // namespace opdock

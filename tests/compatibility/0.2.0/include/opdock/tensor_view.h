// The tensors that a kernel takes. The type of each parameter tells the host what to pass.
#pragma once

#include <opdock/abi.h>
#include <opdock/dtype.h>
#include <opdock/error.h>
#include <opdock/span.h>
#include <cstring>

namespace opdock {

// A type of device and an index. As an attribute, a default-made Device means "wherever the inputs
// are".
struct Device : OpdockDevice {
  constexpr Device() : OpdockDevice{} {}
  constexpr Device(OpdockDevice raw) : OpdockDevice(raw) {}
  constexpr explicit Device(int32_t device_type, int32_t device_index = 0)
      : OpdockDevice{device_type, device_index} {}

  static constexpr Device cpu() { return Device(OPDOCK_DEVICE_CPU); }
  constexpr explicit operator bool() const { return type != 0; }
  constexpr bool is_cpu() const { return type == OPDOCK_DEVICE_CPU; }

  friend constexpr bool operator==(Device a, Device b) {
    return a.type == b.type && (a.index == b.index || a.is_cpu());
  }
  friend constexpr bool operator!=(Device a, Device b) { return !(a == b); }
};

// Writes a device as "cpu", "cuda", "cuda:1" or "device12".
inline void append_text(std::string& out, Device device) {
  if (device.type == OPDOCK_DEVICE_CUDA) {
    out += "cuda";
  } else {
    out += device.is_cpu() ? "cpu" : text("device", device.type);
  }
  if (device.index != 0) out += text(':', device.index);
}

// "Selected rows" stores some rows of a tensor whose other rows are zero, as a sparse gradient
// does.
enum class Kind : int32_t { dense = OPDOCK_KIND_DENSE, selected_rows = OPDOCK_KIND_SELECTED_ROWS };

// Which axis holds an image's channels: axis 1 for nchw, and the last for nhwc.
enum class Layout : int32_t {
  none = OPDOCK_LAYOUT_NONE,
  nchw = OPDOCK_LAYOUT_NCHW,
  nhwc = OPDOCK_LAYOUT_NHWC,
};

// Makes a negative axis count from the end: normalize_axis(-1, 3) is 2. Throws if the axis is out
// of range.
inline int normalize_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

// The description of a tensor of any dtype. It owns nothing, and is cheap to copy.
class TensorView {
 public:
  explicit TensorView(const OpdockTensor* raw) : raw_(raw) {}

  int rank() const { return raw_->rank; }
  Span<const int64_t> shape() const { return {raw_->shape, static_cast<size_t>(raw_->rank)}; }
  // In elements.
  Span<const int64_t> strides() const { return {raw_->strides, static_cast<size_t>(raw_->rank)}; }
  // A negative axis counts from the end.
  int64_t dim(int64_t axis) const { return raw_->shape[normalize_axis(axis, rank())]; }
  int64_t stride(int64_t axis) const { return raw_->strides[normalize_axis(axis, rank())]; }

  // The number of elements.
  int64_t numel() const {
    int64_t count = 1;
    for (const int64_t size : shape()) count *= size;
    return count;
  }

  // Whether the elements lie in row-major order with no gaps.
  bool is_contiguous() const {
    int64_t expected = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (raw_->shape[axis] != 1 && raw_->strides[axis] != expected) return numel() == 0;
      expected *= raw_->shape[axis];
    }
    return true;
  }

  DType dtype() const { return raw_->dtype; }
  Device device() const { return raw_->device; }
  Kind kind() const { return static_cast<Kind>(raw_->kind); }
  Layout layout() const { return static_cast<Layout>(raw_->layout); }
  // Whether the host has promised that the elements never change.
  bool is_constant() const { return (raw_->flags & OPDOCK_TENSOR_CONSTANT) != 0; }

  // LoD ("levels of detail") cuts the rows into sequences: the offsets {0, 2, 5} make sequences of
  // two and three rows. A tensor that is not ragged has no levels.
  size_t lod_levels() const { return raw_->lod_levels; }
  // The offsets of one level, coarsest first. A negative level counts from the finest.
  Span<const int64_t> lod(int level) const {
    const auto levels = static_cast<int>(raw_->lod_levels);
    require(level >= -levels && level < levels, "a tensor with ", levels,
            " levels of LoD has no level ", level);
    const OpdockInts& offsets = raw_->lod[level < 0 ? level + levels : level];
    return {offsets.data, offsets.size};
  }

  // For selected rows: the number of each stored row, and how many rows the whole tensor has.
  Span<const int64_t> rows() const {
    return {raw_->rows, kind() == Kind::selected_rows ? static_cast<size_t>(dim(0)) : 0};
  }
  int64_t height() const { return raw_->height; }

  const OpdockTensor* raw() const { return raw_; }
  // A copy of *raw() to change and pass on. It claims no fields that a newer host may have added.
  OpdockTensor description() const {
    OpdockTensor copy{};
    // An older host's tensor ends before the fields that were appended since.
    if (raw_->struct_size > 0 && raw_->struct_size < sizeof copy) {
      std::memcpy(&copy, raw_, raw_->struct_size);
    } else {
      copy = *raw_;
    }
    copy.struct_size = sizeof copy;
    return copy;
  }

 protected:
  const OpdockTensor* raw_;
};

// Whether x[i] and x(i, j) check their indices: in a build that is not optimised, or with
// -DOPDOCK_CHECK_BOUNDS.
#if defined(OPDOCK_CHECK_BOUNDS) || !(defined(__OPTIMIZE__) || defined(NDEBUG))
constexpr bool checks_bounds = true;
#else
constexpr bool checks_bounds = false;
#endif

// A tensor of T, which is const in an input, and void for "any dtype". Use the aliases below.
// The bytes of a bool input are 0 or 1, whatever bytes the caller used for true.
template <class T, uint32_t Flags = 0, Kind TensorKind = Kind::dense>
class TensorOf : public TensorView {
 public:
  explicit TensorOf(const OpdockTensor* raw)
      : TensorView(raw), data_(static_cast<T*>(raw->data)), numel_(TensorView::numel()) {}

  T* data() const { return data_; }
  // Kept here so that it costs nothing in the condition of a loop.
  int64_t numel() const { return numel_; }

  // The element at that place in row-major order. A strided tensor has to divide to find it.
  template <class Element = T>
  Element& operator[](int64_t index) const {
    if (checks_bounds && (index < 0 || index >= numel_)) {
      fail(ErrorCode::bad_plugin, "index ", index, " is out of range for shape ", shape());
    }
    if constexpr (Flags == 0) return data_[index];
    int64_t offset = 0;
    for (int axis = rank() - 1; axis >= 0; index /= raw_->shape[axis--]) {
      offset += index % raw_->shape[axis] * raw_->strides[axis];
    }
    return data_[offset];
  }

  // With an index for each axis: x(b, d, t).
  template <class... Indices, class Element = T>
  Element& operator()(Indices... given) const {
    static_assert((std::is_integral_v<Indices> && ...), "an index must be an integer");
    if constexpr (checks_bounds) check_indices({static_cast<int64_t>(given)...});
    int64_t offset = 0;
    [[maybe_unused]] int axis = 0;
    if constexpr (Flags == 0) {
      ((offset = offset * raw_->shape[axis++] + static_cast<int64_t>(given)), ...);
    } else {
      ((offset += raw_->strides[axis++] * static_cast<int64_t>(given)), ...);
    }
    return data_[offset];
  }

  // For a RowsOut: where the kernel writes the number of each stored row.
  int64_t* mutable_rows() const {
    static_assert(TensorKind == Kind::selected_rows && !std::is_const_v<T>, "needs a RowsOut");
    return raw_->rows;
  }

 private:
  void check_indices(std::initializer_list<int64_t> given) const {
    const Span<const int64_t> indices(given.begin(), given.size());
    bool fits = indices.size() == shape().size();
    for (size_t i = 0; fits && i < indices.size(); ++i) {
      fits = indices[i] >= 0 && indices[i] < raw_->shape[i];
    }
    if (!fits)
      fail(ErrorCode::bad_plugin, "index ", indices, " is out of range for shape ", shape());
  }

  T* data_;
  int64_t numel_;
};

// An input and an output, row-major with no gaps. The host copies a tensor that has other strides,
// and expands one that the rule broadcasts.
template <class T>
using In = TensorOf<const T>;
template <class T>
using Out = TensorOf<T>;

// An input and an output with any strides. A tensor that the rule broadcasts comes in the broadcast
// shape, with strides of zero.
template <class T>
using StridedIn = TensorOf<const T, OPDOCK_PARAM_STRIDED>;
template <class T>
using StridedOut = TensorOf<T, OPDOCK_PARAM_STRIDED>;

// A gradient that the kernel sums over the axes that were broadcast: those with a stride of zero.
template <class T>
using SummedOut = TensorOf<T, OPDOCK_PARAM_SUMMED>;

// Selected rows. data() holds the stored rows, row-major.
template <class T>
using RowsIn = TensorOf<const T, 0, Kind::selected_rows>;
template <class T>
using RowsOut = TensorOf<T, 0, Kind::selected_rows>;

// An Out or RowsOut whose size the kernel finds. Context::allocate gives it memory.
template <class Output>
class Pending : public TensorView {
 public:
  using TensorView::TensorView;
};

}  // namespace opdock

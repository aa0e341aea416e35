// A tensor that a host program holds.
#pragma once

#include <opdock/c_api.h>
#include <opdock/error.h>
#include <opdock/tensor_view.h>

#include <functional>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

namespace opdock {

// Throws the result of a function of c_api.h, if it is an error.
inline void check(OpdockError* error) {
  if (error == nullptr) return;
  const std::unique_ptr<OpdockError, void (*)(OpdockError*)> owned(error, opdock_error_release);
  throw Error(static_cast<ErrorCode>(opdock_error_code(error)), opdock_error_message(error));
}

// A counted reference: copies share the memory. A default-made Tensor is empty, and stands for an
// absent optional one.
class Tensor : public TensorView {
 public:
  Tensor() : TensorView(nullptr) {}
  Tensor(const Tensor& other) : TensorView(other.raw_) {
    if (raw_ != nullptr) opdock_tensor_retain(raw_);
  }
  Tensor(Tensor&& other) noexcept : TensorView(other.release()) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Tensor() {
    if (raw_ != nullptr) opdock_tensor_release(raw_);
  }

  // Takes over a reference from c_api.h, or gives one up to it.
  static Tensor adopt(const OpdockTensor* raw) {
    Tensor tensor;
    tensor.raw_ = raw;
    return tensor;
  }
  const OpdockTensor* release() { return std::exchange(raw_, nullptr); }

  explicit operator bool() const { return raw_ != nullptr; }

  // The first element. T must be the dtype's type or void, and must be const if the tensor is
  // read-only.
  template <class T>
  T* data() const {
    using Element = std::remove_const_t<T>;
    require(raw_->data != nullptr || numel() == 0,
            "the tensor has no data; of a distributed one, take local() or full()");
    require(std::is_void_v<Element> || dtype() == dtype_of<Element>(), "the tensor holds ", dtype(),
            ", not ", dtype_of<Element>());
    require(std::is_const_v<T> || (raw_->flags & OPDOCK_TENSOR_READ_ONLY) == 0,
            "the tensor is read-only; ask for data<const T>()");
    return static_cast<T*>(raw_->data);
  }

  // Rises when an op writes to this tensor or to a view of it.
  uint64_t version() const { return opdock_tensor_version(raw_); }

  // Views of the same memory. as_strided trusts that the view stays inside it.
  Tensor as_strided(Span<const int64_t> shape, Span<const int64_t> strides,
                    int64_t offset = 0) const {
    require(shape.size() == strides.size(), "shape ", shape, " and strides ", strides,
            " differ in length");
    return view([&](OpdockTensor& raw) {
      raw.data = static_cast<char*>(raw.data) + offset * static_cast<int64_t>(dtype().size());
      raw.rank = static_cast<int32_t>(shape.size());
      raw.shape = shape.data();
      raw.strides = strides.data();
      raw.lod_levels = 0;
      raw.replica_sharding = nullptr;
    });
  }
  Tensor with_layout(Layout layout) const {
    return view([&](OpdockTensor& raw) { raw.layout = static_cast<int32_t>(layout); });
  }
  // With these levels of LoD, coarsest first: with_lod({{0, 2, 5}}).
  Tensor with_lod(Span<const Span<const int64_t>> levels) const {
    const auto lod = std::make_unique<OpdockInts[]>(levels.size());
    for (size_t i = 0; i < levels.size(); ++i) lod[i] = {levels[i].data(), levels[i].size()};
    return view([&](OpdockTensor& raw) {
      raw.lod = lod.get();
      raw.lod_levels = levels.size();
    });
  }
  // As one rank's slice of a flattened tensor; or, with null, as an ordinary tensor.
  Tensor with_replica_sharding(const OpdockReplicaSharding* sharding) const {
    return view([&](OpdockTensor& raw) { raw.replica_sharding = sharding; });
  }
  // As a constant, whose packed forms kernels may keep. The caller promises that the memory does
  // not change while the result or a view of it lives.
  Tensor as_constant() const {
    return view([](OpdockTensor& raw) { raw.flags |= OPDOCK_TENSOR_CONSTANT; });
  }
  // As selected rows: row i here is row rows[i] of a tensor with `height` rows.
  Tensor as_rows(const Tensor& rows, int64_t height) const {
    require(rank() > 0 && rows.shape() == Span<const int64_t>{dim(0)} && rows.is_contiguous() &&
                rows.device() == device(),
            "selected rows of shape ", shape(), " need one contiguous number for each row, on ",
            device());
    OpdockTensor raw = description();
    raw.kind = OPDOCK_KIND_SELECTED_ROWS;
    raw.rows = const_cast<int64_t*>(rows.data<const int64_t>());
    raw.height = height;
    return from_description(raw, [rows] {});
  }

  // See opdock_tensor_from_blob. The deleter must not throw.
  static Tensor from_description(const OpdockTensor& description,
                                 std::function<void()> deleter = {}) {
    using Deleter = std::function<void()>;
    auto kept = deleter ? std::make_unique<Deleter>(std::move(deleter)) : nullptr;
    void (*const run)(void*) = [](void* user) {
      (*std::unique_ptr<Deleter>(static_cast<Deleter*>(user)))();
    };
    Tensor tensor;
    check(opdock_tensor_from_blob(&description, kept ? run : nullptr, kept.get(), &tensor.raw_));
    std::ignore = kept.release();
    return tensor;
  }

 private:
  template <class Change>
  Tensor view(const Change& change) const {
    OpdockTensor raw = description();
    change(raw);
    return from_description(raw);
  }
};

// For from_blob.
struct BlobOptions {
  std::vector<int64_t> strides;  // in elements; row-major if empty
  Device device = Device::cpu();
  bool read_only = false;
  std::function<void()> deleter;  // called when the tensor and all views of it are gone
};

// A tensor over the caller's memory, with no copy.
inline Tensor from_blob(void* data, DType dtype, Span<const int64_t> shape,
                        BlobOptions options = {}) {
  require(options.strides.empty() || options.strides.size() == shape.size(), "shape ", shape,
          " and strides ", Span<const int64_t>(options.strides), " differ in length");
  OpdockTensor raw{};
  raw.struct_size = sizeof raw;
  raw.data = data;
  raw.device = options.device;
  raw.rank = static_cast<int32_t>(shape.size());
  raw.dtype = dtype;
  raw.shape = shape.data();
  raw.strides = options.strides.empty() ? nullptr : options.strides.data();
  raw.flags = options.read_only ? OPDOCK_TENSOR_READ_ONLY : 0;
  return Tensor::from_description(raw, std::move(options.deleter));
}

// With the dtype of T. A pointer to const gives a read-only tensor.
template <class T>
Tensor from_blob(T* data, Span<const int64_t> shape, std::function<void()> deleter = {}) {
  return from_blob(const_cast<std::remove_const_t<T>*>(data), dtype_of<T>(), shape,
                   {{}, Device::cpu(), std::is_const_v<T>, std::move(deleter)});
}

}  // namespace opdock

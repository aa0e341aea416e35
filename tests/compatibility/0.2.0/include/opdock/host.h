// The header that a C++ program includes to load plugins and call their ops. It is C++17 over
// c_api.h, so the program's compiler need not be the library's.
//
//   opdock::Runtime runtime;
//   opdock::Tensor sum = runtime.op("add")({x, y}).tensor();
#pragma once

#include <opdock/c_api.h>
#include <opdock/op.h>
#include <opdock/tensor.h>
#include <opdock/typed_op.h>

#include <memory>
#include <string>
#include <vector>

namespace opdock {

// A copy of a runtime's files, or of what a reload has changed: `for (const auto* file : list)`.
class FileList {
 public:
  // Takes over a list from c_api.h.
  explicit FileList(const OpdockFileList* list) : raw_(list, opdock_file_list_release) {}

  const OpdockFileInfo* const* begin() const { return raw_->files; }
  const OpdockFileInfo* const* end() const { return raw_->files + raw_->file_count; }

 private:
  std::shared_ptr<const OpdockFileList> raw_;
};

// A set of plugins, with the threads and memory that their kernels use.
class Runtime {
 public:
  // With the plugins in the usual directories.
  Runtime() : Runtime(nullptr) {}
  explicit Runtime(const OpdockRuntimeOptions& options) : Runtime(&options) {}

  // One for the whole program, made on first use and never destroyed.
  static Runtime& shared() {
    static auto* const runtime = new Runtime();
    return *runtime;
  }

  // Loads a plugin file, or a directory of them.
  void load(const std::string& path) { check(opdock_runtime_load(raw(), path.c_str())); }
  // Loads a plugin that is linked into the program.
  void load(OpdockPluginEntry entry) { check(opdock_runtime_load_entry(raw(), entry)); }
  // Takes a plugin file out of use until it is loaded again. Give its path or its plugin's name.
  void unload(const std::string& path_or_name) {
    check(opdock_runtime_unload(raw(), path_or_name.c_str()));
  }
  // Picks up new, changed and removed files. Each file in the result has a `change`.
  FileList reload() {
    const OpdockFileList* changes = nullptr;
    check(opdock_runtime_reload_with_changes(raw(), &changes));
    return FileList(changes);
  }
  // What has become of each directory and file, as `opdock doctor` shows it.
  FileList files() const {
    const OpdockFileList* list = nullptr;
    check(opdock_runtime_list_files(raw(), &list));
    return FileList(list);
  }

  // Finds an op by its full name: "add", "demo.scale_rows".
  Op op(const std::string& name) const {
    const OpdockOp* op = nullptr;
    check(opdock_runtime_find(raw(), name.c_str(), &op));
    return Op(op);
  }

  // runtime.op<Tensor(const Tensor&, const Tensor&)>("add"); see TypedOp.
  template <class Signature>
  TypedOp<Signature> op(const std::string& name) const {
    return TypedOp<Signature>(op(name));
  }

  std::vector<std::string> op_names() const {
    Outputs names(1);
    const OpdockValue& list = names.values()[0];
    check(opdock_runtime_op_names(raw(), names.values().data()));
    std::vector<std::string> result;
    for (const OpdockValue& name : Span<const OpdockValue>(list.as.list.data, list.as.list.size)) {
      result.emplace_back(name.as.string.data, name.as.string.size);
    }
    return result;
  }

  // Allocates an uninitialised, row-major tensor.
  Tensor empty(Span<const int64_t> shape, DType dtype, Device device = Device::cpu()) const {
    const OpdockTensor* tensor = nullptr;
    check(opdock_tensor_empty(raw(), {shape.data(), shape.size()}, dtype, device, &tensor));
    return Tensor::adopt(tensor);
  }

  // Copies between tensors of one shape, with any strides, dtypes and devices.
  void copy(const TensorView& to, const TensorView& from, void* stream = nullptr) const {
    check(opdock_tensor_copy(raw(), to.raw(), from.raw(), stream));
  }

  OpdockRuntime* raw() const { return raw_.get(); }

 private:
  explicit Runtime(const OpdockRuntimeOptions* options) {
    OpdockRuntime* runtime = nullptr;
    check(opdock_runtime_create(options, &runtime));
    raw_.reset(runtime);
  }

  std::unique_ptr<OpdockRuntime, void (*)(OpdockRuntime*)> raw_{nullptr, opdock_runtime_destroy};
};

}  // namespace opdock

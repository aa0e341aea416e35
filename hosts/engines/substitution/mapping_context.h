// An engine's call as the OpdockMappingContext that mappings read.
#pragma once

#include <opdock/c_api/mapping.h>
#include <opdock/tensor.h>

#include <boost/container/small_vector.hpp>
#include <memory>

#include "hosts/engines/substitution/engine_call.h"

namespace opdock::substitution {

using Signature = std::shared_ptr<const OpdockKernelSignature>;

// The results are the slot "output", which is also called "out".
class MappingContext : public OpdockMappingContext {
 public:
  struct Output {
    OpdockTensor destination{};  // without a dtype, opdock allocates `allocated`
    Tensor allocated;
    OpdockMetaTensor* meta = nullptr;  // where inference writes
  };

  // At compile time a tensor's rank and sizes may be unknown, and only a constant has data.
  MappingContext(const char* dialect_name, const EngineOp& op, std::span<const Argument> arguments,
                 bool is_compile_time = false);
  MappingContext(const MappingContext&) = delete;
  MappingContext& operator=(const MappingContext&) = delete;

  Signature map(OpdockRuntime* runtime);
  // A meta for each output. That of an output which the signature leaves out has no dtype.
  std::vector<OpdockMetaTensor> infer(OpdockRuntime* runtime, const Signature& signature);
  // The tensor that a signature passes first, or null.
  const OpdockTensor* first_input(const Signature& signature) const;

  boost::container::small_vector<Output, 1> outputs;
  // The tensors whose elements map() and infer() have asked for.
  std::vector<const OpdockTensor*> read;

 private:
  static MappingContext& self(void* user) { return *static_cast<MappingContext*>(user); }
  static const OpdockTensor& tensor_of(OpdockVariable* variable);
  static Output& output_of(OpdockVariable* variable);

  const OpdockValue* find(const char* name) const;
  std::span<const OpdockValue> slot(const char* name) const;
  void add_argument_functions();
  void add_output_functions();

  const EngineOp& op_;
  std::span<const Argument> arguments_;
  bool notes_reads_ = false;
};

}  // namespace opdock::substitution

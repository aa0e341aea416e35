// The tensors that the user has declared constant, so that kernels may keep packed forms of them.
#pragma once

#include <opdock/tensor.h>

#include <boost/unordered/unordered_flat_map.hpp>

#include "hosts/engines/torch/native/dispatcher.h"

namespace opdock::torch {

// All are added before the first call looks for one.
class Constants {
 public:
  // Holds the tensor, so that nothing else can come to lie at its address.
  void add(const IValue& tensor);

  // Marks the description as constant if it starts where one of the tensors does, as a transposed
  // weight does. A tensor that torch has written to since is no longer constant.
  void mark(OpdockTensor& description) const;

 private:
  struct Constant {
    size_t index;  // in `held_`
    int64_t version;
    Tensor tensor;
  };

  OwnedStack held_;
  boost::unordered_flat_map<const void*, Constant> by_address_;
};

}  // namespace opdock::torch

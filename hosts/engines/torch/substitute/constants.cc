#include "hosts/engines/torch/substitute/constants.h"

#include "hosts/engines/torch/native/memory.h"

namespace opdock::torch {

void Constants::add(const IValue& tensor) {
  OpdockTensor description{};
  describe(tensor.tensor(), false, description);
  description.flags |= OPDOCK_TENSOR_CONSTANT;
  held_.push_back(copy_of(tensor));
  by_address_.emplace(description.data, Constant{held_.size() - 1, version_of(tensor),
                                                 Tensor::from_description(description)});
}

void Constants::mark(OpdockTensor& description) const {
  if (by_address_.empty()) return;
  const auto found = by_address_.find(description.data);
  if (found == by_address_.end()) return;
  const Constant& constant = found->second;
  if (version_of(held_[constant.index]) != constant.version) return;
  description.flags = constant.tensor.raw()->flags;
  description.owner = constant.tensor.raw()->owner;
}

}  // namespace opdock::torch

// Reads a node's attributes, which ONNX Runtime shows to kernels in one way and to shape inference
// in another. Neither lists them, so the op's schema says which to ask for.
#pragma once

#include <opdock/graph/attributes.h>
#include "hosts/engines/onnxruntime/native/custom_op.h"

namespace opdock::onnxruntime {

graph::Attributes read_attributes(const CustomOp& op, const OrtKernelInfo* node);
graph::Attributes read_attributes(const CustomOp& op, const OrtShapeInferContext* node);

// Throws for a type that an Attribute can't hold.
graph::Attribute read_attribute(const Api& api, const OrtOpAttr* attribute);

}  // namespace opdock::onnxruntime

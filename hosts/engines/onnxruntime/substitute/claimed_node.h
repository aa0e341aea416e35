// The one node that ONNX Runtime has made of a claimed pattern.
#pragma once

#include <opdock/tensor.h>

#include "hosts/engines/onnxruntime/substitute/claims.h"
#include "hosts/engines/onnxruntime/substitute/engine_session.h"

namespace opdock::onnxruntime {

class ClaimedNode : public OrtNodeComputeInfo {
 public:
  struct Shared {
    Api api;
    std::shared_ptr<substitution::Substitution> substitution;
    EngineSessions sessions;
  };

  ClaimedNode(std::shared_ptr<Shared> shared, std::shared_ptr<const Graph> graph, Pattern pattern,
              const OrtNode* fused);

 private:
  struct View;
  class Call;

  // From many threads at once.
  void compute(OrtKernelContext* context);
  void find_constants(OrtKernelContext* context);

  std::shared_ptr<Shared> shared_;
  std::shared_ptr<const Graph> graph_;
  Pattern pattern_;
  substitution::Site site_;
  std::vector<substitution::Argument> arguments_;
  // Places among the fused node's inputs and outputs, for those of the pattern and for all that its
  // members read.
  std::vector<size_t> input_places_;
  std::vector<size_t> output_places_;
  std::vector<std::pair<const GraphValue*, size_t>> feeds_;

  std::once_flag has_constants_;
  std::vector<Tensor> constants_;  // for each of the pattern's inputs; empty unless it is one
  // It is kept once the engine has served the node, but not after a trial that a kernel has won.
  std::atomic<std::shared_ptr<const EngineSession>> kept_sessions_[2];
};

}  // namespace opdock::onnxruntime

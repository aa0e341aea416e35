// The substitutions of this process, by the names that session options give them.
#pragma once

#include <mutex>
#include <span>

#include "hosts/engines/onnxruntime/native/api.h"
#include "hosts/engines/substitution/substitution.h"

namespace opdock::onnxruntime {

struct NamedSubstitution {
  explicit NamedSubstitution(substitution::Settings settings) : substitution(std::move(settings)) {}

  substitution::Substitution substitution;
  std::mutex mutex;
  std::map<std::string, int64_t> unmapped_nodes;  // by type
};

// Adds opdock's execution provider to options that have the entry "opdock.policy".
void substitute_if_asked(const Api& api, OrtSessionOptions* options, OpdockRuntime* runtime);

// Null if the options have none, or if it has been forgotten.
std::shared_ptr<NamedSubstitution> find_substitution(const Api& api,
                                                     const OrtSessionOptions* options);

// The environment that the provider is registered in, which is kept for good.
const OrtEnv* environment_of(const Api& api);
// Where warnings go by default.
void use_logger(const Api& api, const OrtLogger* logger);
// Writes to the logger of ONNX Runtime's environment, before any session exists.
void log_warnings(const Api& api, std::span<const std::string> messages);

inline constexpr const char* provider_name = "OpdockExecutionProvider";

}  // namespace opdock::onnxruntime

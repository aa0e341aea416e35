// ONNX Runtime's own kernels for nodes that opdock has claimed. An execution provider can't call
// them, so they run in a session of their own, which optimises and packs as the model's would have.
#pragma once

#include <memory>
#include <mutex>

#include "hosts/engines/onnxruntime/substitute/patterns.h"

namespace opdock::onnxruntime {

// The values that a pattern's nodes read from outside, with what they hold in one run.
using Feeds = std::vector<std::pair<const GraphValue*, const OrtValue*>>;

class EngineSession {
 public:
  // With `holds_matrices` it packs constant ones or reads them where they lie, so the model's
  // session must outlive it.
  EngineSession(const Api& api, const OrtEnv* env, const Graph& graph, const Pattern& pattern,
                const Feeds& feeds, int32_t threads, bool holds_matrices);

  // Two patterns with the same key can use one session.
  static std::string key_of(const Api& api, const Pattern& pattern, const Feeds& feeds,
                            bool holds_matrices);

  // Whether the feeds have the ranks that it was made for.
  bool takes(const Feeds& feeds) const;
  // A value for each of the pattern's outputs that is present. Any thread.
  std::vector<Owned<OrtValue>> run(const Feeds& feeds) const;

 private:
  Api api_;
  std::vector<size_t> fed_;    // indices into the feeds
  std::vector<size_t> ranks_;  // of those
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  Owned<OrtSession> session_;
};

// What the claimed nodes of one session share. Any thread.
class EngineSessions {
 public:
  EngineSessions(const Api& api, const OrtEnv* env) : api_(api), env_(env) {}

  // The size of the session's pool, which ONNX Runtime does not tell.
  int32_t threads(OrtKernelContext* context);
  // It lasts while a node holds it.
  std::shared_ptr<const EngineSession> find(const Graph& graph, const Pattern& pattern,
                                            const Feeds& feeds, int32_t threads);

 private:
  Api api_;
  const OrtEnv* env_;
  std::atomic<int32_t> threads_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const EngineSession>> sessions_;
};

// Runs `work` while the other threads of the session's pool sleep. They would otherwise spin on the
// CPUs that an EngineSession's threads need.
void run_with_pool_asleep(const Api& api, OrtKernelContext* context, int32_t threads,
                          const std::function<void()>& work);

}  // namespace opdock::onnxruntime

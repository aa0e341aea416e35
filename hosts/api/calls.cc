// c_api.h: calls, prepared calls and inference.

#include <opdock/c_api.h>

#include "core/call/call.h"
#include "core/call/infer_call.h"
#include "core/call/prepared_call.h"
#include "core/error.h"

using namespace opdock::core;

struct OpdockPreparedCall : PreparedCall {
  using PreparedCall::PreparedCall;
};

namespace {

void* stream_in(const OpdockCallOptions* options) {
  return options != nullptr ? read_sized(options, "OpdockCallOptions").stream : nullptr;
}

}  // namespace

OpdockError* opdock_op_call(const OpdockOp* op, const OpdockValue* args, size_t arg_count,
                            OpdockValue* outputs, size_t output_count,
                            const OpdockCallOptions* options) {
  return catch_errors(
      [&] { call(*op, {args, arg_count}, {outputs, output_count}, stream_in(options)); });
}

OpdockError* opdock_op_prepare(const OpdockOp* op, const OpdockValue* args, size_t arg_count,
                               OpdockValue* outputs, size_t output_count,
                               const OpdockCallOptions* options, OpdockPreparedCall** call) {
  return catch_errors([&] {
    *call =
        new OpdockPreparedCall(*op, {args, arg_count}, {outputs, output_count}, stream_in(options));
  });
}

OpdockError* opdock_prepared_run(OpdockPreparedCall* call) {
  return catch_errors([&] { call->run(); });
}

OpdockError* opdock_prepared_set_data(OpdockPreparedCall* call, size_t tensor, void* data) {
  return catch_errors([&] { call->set_data(tensor, data); });
}

void opdock_prepared_destroy(OpdockPreparedCall* call) { delete call; }

OpdockError* opdock_op_infer(const OpdockOp* op, const OpdockValue* args, size_t arg_count,
                             OpdockValue* outputs, size_t output_count,
                             const OpdockSymbols* symbols) {
  return catch_errors([&] {
    const auto known = symbols != nullptr ? read_sized(symbols, "OpdockSymbols") : OpdockSymbols{};
    infer(*op, {args, arg_count}, {outputs, output_count}, {known.user, known.apply, known.equal});
  });
}

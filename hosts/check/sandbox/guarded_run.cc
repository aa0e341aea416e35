#include "hosts/check/sandbox/guarded_run.h"

#include <malloc.h>

#include <algorithm>
#include <cfenv>
#include <ctime>

#include "hosts/check/sandbox/interleaving.h"

namespace opdock::checker {
namespace {

using Role = BufferInfo::Role;

// The run in progress, for the host's functions, which have no user pointer.
GuardedRun* current = nullptr;

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// Calls visit(value, index, item) for each tensor.
template <class Span, class Visitor>
void for_each_tensor(Span values, const Visitor& visit) {
  for (size_t index = 0; index < values.size(); ++index) {
    const auto items = core::items(values[index]);
    for (size_t item = 0; item < items.size(); ++item) {
      if (items[item].type == OPDOCK_VALUE_TENSOR) visit(items[item], index, item);
    }
  }
}

bool coincide(const OpdockTensor& a, const OpdockTensor& b) {
  return a.data == b.data && a.data != nullptr && TensorView(&a).numel() > 0;
}

}  // namespace

GuardedRun::GuardedRun(const Runtime& runtime, const OpUnderTest& op, const Kernel& kernel,
                       const Conditions& conditions)
    : runtime_(runtime), op_(op), kernel_(kernel), conditions_(conditions), schedule_(conditions) {}

OpdockError* GuardedRun::run(OpdockKernelFn function, void* user, OpdockContext* context,
                             const OpdockValue* args, const OpdockValue* outputs) {
  current = this;
  host_ = context->host;
  observations_.has_run = true;
  return without_throwing([&] {
    const core::Args given_outputs(outputs, op_.info->output_count);
    const auto guarded_args = guard_inputs({args, kernel_.args.size()}, given_outputs);
    const auto guarded_outputs = guard_outputs(given_outputs);

    // The table is static because a kernel may keep a pointer to it, as in a state that it creates.
    static const OpdockHost intercepting = intercepting_host();
    context->host = &intercepting;
    // malloc fills what it hands out with the complement of this byte.
    mallopt(M_PERTURB, conditions_.scratch == Filler::first ? 0xff : 0xb8);
    const double start = thread_seconds();
    std::feclearexcept(FE_OVERFLOW | FE_UNDERFLOW);
    const FloatMode mode;
    OpdockError* error = nullptr;
    with_stack_edge([&](char* edge) {
      schedule_.note_stack(edge);
      error = function(user, context, guarded_args.data(), guarded_outputs.data());
    });
    observations_.leaves_range = std::fetestexcept(FE_OVERFLOW | FE_UNDERFLOW) != 0;
    if (std::optional<Fault> fault = mode.restore("the caller's thread")) fault_ = fault;
    mallopt(M_PERTURB, 0);
    context->host = host_;
    finish();  // this waits for the work that the kernel has queued on its device
    observations_.seconds = thread_seconds() - start;
    return error;
  });
}

GuardedBuffer& GuardedRun::add_buffer(const OpdockTensor& tensor,
                                      const GuardedBuffer::Request& request) {
  GuardedMemory& memory = GuardedMemory::numbered(buffers_.size());
  GuardedBuffer& buffer = buffers_.emplace_back(runtime_, memory, tensor, request, conditions_);
  if (memory.info.is_written()) schedule_.note_written(buffer.pages());
  return buffer;
}

Arrangement GuardedRun::arrangement_of(size_t param) const {
  const uint32_t flags = kernel_.params()[param].flags;
  if ((flags & OPDOCK_PARAM_SUMMED) != 0) return Arrangement::broadcast;
  if ((flags & OPDOCK_PARAM_STRIDED) == 0) return Arrangement::dense;
  // The predicate must see the inputs' strides, so the Runner has arranged those before the call.
  if (kernel_.has_predicate() && param < kernel_.args.size()) return Arrangement::given;
  return conditions_.arranges(param) ? conditions_.arrangement : Arrangement::dense;
}

std::span<OpdockValue> GuardedRun::guard_inputs(core::Args args, core::Args outputs) {
  const std::span<OpdockValue> guarded = core::copy_values(args, arena_);
  for_each_tensor(guarded, [&](OpdockValue& value, size_t param, size_t item) {
    const OpdockArgInfo& arg = op_.arg(kernel_.args[param]);
    const OpdockTensor& tensor = *value.as.tensor;
    GuardedBuffer::Request request{Role::input, tensor_name(arg, item), arrangement_of(param)};
    for_each_tensor(outputs, [&](const OpdockValue& output, size_t, size_t) {
      request.is_in_place |= coincide(*output.as.tensor, tensor);
    });
    if (request.is_in_place) {
      request.arrangement = Arrangement::dense;
    } else if (cli::has_flag(arg, OPDOCK_ARG_NO_DATA)) {
      request = {Role::unread_input, request.name};
    }
    value.as.tensor = &add_buffer(tensor, request).guarded();
  });
  return guarded;
}

std::span<OpdockValue> GuardedRun::guard_outputs(core::Args outputs) {
  const std::span<OpdockValue> guarded = core::copy_values(outputs, arena_);
  for_each_tensor(guarded, [&](OpdockValue& value, size_t index, size_t item) {
    const size_t param = kernel_.args.size() + index;
    const OpdockTensor& tensor = *value.as.tensor;
    const std::string name = tensor_name(op_.output(index), item);
    const auto aliased_input = std::ranges::find_if(
        buffers_, [&](const GuardedBuffer& input) { return coincide(input.original(), tensor); });
    if ((kernel_.params()[param].flags & OPDOCK_PARAM_PENDING) != 0) {
      pending_.push_back({&tensor, name});
    } else if (aliased_input != buffers_.end()) {
      auto& alias = arena_.make<OpdockTensor>(tensor);
      alias.data = aliased_input->guarded().data;
      value.as.tensor = &alias;
    } else {
      value.as.tensor = &add_buffer(tensor, {Role::output, name, arrangement_of(param)}).guarded();
    }
  });
  return guarded;
}

void GuardedRun::finish() {
  observations_.uses_threads |= schedule_.could_split();
  if (!fault_) fault_ = schedule_.fault();
  if (const char* action = forbidden_action_) {
    fault_ = {FaultKind::forbidden_call, text("it tries to ", action, " within parallel_for")};
  }
  for (const auto& [tensor, name, buffer] : pending_) {
    if (buffer != nullptr) const_cast<OpdockTensor*>(tensor)->data = buffer->original().data;
  }
  for (GuardedBuffer& buffer : buffers_) {
    if (!fault_) fault_ = buffer.finish();
  }
}

OpdockHost GuardedRun::intercepting_host() const {
  OpdockHost host = *host_;
  host.parallel_for = [](OpdockContext*, int64_t count, int64_t grain, OpdockLoopFn body,
                         void* user) {
    return current->without_throwing(
        [&] { return current->schedule_.run(count, grain, body, user); });
  };
  host.thread_count = [](const OpdockContext*) {
    if (!is_in_loop_body()) current->observations_.uses_threads = true;
    return current->conditions_.threads;
  };
  host.in_parallel = [](const OpdockContext*) { return static_cast<int32_t>(is_in_loop_body()); };
  host.allocate_scratch = [](OpdockContext* context, size_t size, void** memory) {
    if (is_in_loop_body()) return current->refuse_in_loop("get scratch memory");
    return current->without_throwing(
        [&] { return current->allocate_scratch(context, size, memory); });
  };
  host.allocate_output = [](OpdockContext* context, const OpdockTensor* output, OpdockInts shape) {
    if (is_in_loop_body()) return current->refuse_in_loop("allocate an output");
    return current->without_throwing(
        [&] { return current->allocate_output(context, output, shape); });
  };
  host.get_state = [](OpdockContext* context, const OpdockStateDef* def, void** state) {
    if (is_in_loop_body()) return current->refuse_in_loop("get its state");
    return current->host_->get_state(context, def, state);
  };
  host.call_op = [](OpdockContext* context, const char* name, const OpdockValue* args,
                    size_t arg_count, OpdockValue* outputs, size_t output_count) {
    if (is_in_loop_body()) return current->refuse_in_loop("call an op");
    return current->host_->call_op(context, name, args, arg_count, outputs, output_count);
  };
  return host;
}

OpdockError* GuardedRun::refuse_in_loop(const char* action) {
  forbidden_action_ = action;
  return opdock_error_create(OPDOCK_ERROR_INVALID_ARGUMENT, action);
}

OpdockError* GuardedRun::allocate_scratch(OpdockContext* context, size_t size, void** memory) {
  // Each guarded buffer takes three of the process's mappings, which are limited.
  constexpr size_t most_guarded = 256;
  if (buffers_.size() >= most_guarded) return host_->allocate_scratch(context, size, memory);
  observations_.uses_scratch = true;
  const OpdockTensor bytes{.device = context->device,
                           .rank = 1,
                           .dtype = dtype_of<uint8_t>(),
                           .shape = &arena_.make<int64_t>(static_cast<int64_t>(size)),
                           .strides = &arena_.make<int64_t>(1)};
  *memory = add_buffer(bytes, {Role::scratch, "its scratch memory"}).guarded().data;
  return nullptr;
}

OpdockError* GuardedRun::allocate_output(OpdockContext* context, const OpdockTensor* output,
                                         OpdockInts shape) {
  if (OpdockError* error = host_->allocate_output(context, output, shape)) {
    if (opdock_error_code(error) != OPDOCK_ERROR_OUT_OF_MEMORY) {
      fault_ = {FaultKind::wrong_shape, opdock_error_message(error)};
    }
    return error;
  }
  PendingOutput& pending = *std::ranges::find(pending_, output, &PendingOutput::tensor);
  pending.buffer = &add_buffer(*output, {Role::output, pending.name});
  const_cast<OpdockTensor*>(output)->data = pending.buffer->guarded().data;
  if (output->kind == OPDOCK_KIND_SELECTED_ROWS && Device(output->device).is_cpu()) {
    std::fill_n(output->rows, output->shape[0], -1);
  }
  return nullptr;
}

OpdockError* GuardedRun::without_throwing(const std::function<OpdockError*()>& body) const {
  OpdockError* returned = nullptr;
  OpdockError* thrown = catch_errors(host_, [&] { returned = body(); });
  return thrown != nullptr ? thrown : returned;
}

}  // namespace opdock::checker

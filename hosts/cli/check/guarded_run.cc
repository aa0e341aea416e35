#include "hosts/cli/check/guarded_run.h"

#include <malloc.h>

#include <algorithm>
#include <cfenv>
#include <ctime>

#include "hosts/cli/check/interleaving.h"

namespace opdock::checker {
namespace {

using Role = BufferNote::Role;

// The host's functions have no user pointer.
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

std::span<OpdockValue> copy_values(core::Args values, core::Arena& arena) {
  const std::span<OpdockValue> copy = arena.copy(values.data(), values.size());
  for (OpdockValue& value : copy) value = core::copy_value(value, arena);
  return copy;
}

}  // namespace

GuardedRun::GuardedRun(const Runtime& runtime, const Subject& subject, const Kernel& kernel,
                       const Conditions& conditions)
    : runtime_(runtime),
      subject_(subject),
      kernel_(kernel),
      conditions_(conditions),
      schedule_(conditions) {}

OpdockError* GuardedRun::run(OpdockKernelFn function, void* user, OpdockContext* context,
                             const OpdockValue* args, const OpdockValue* outputs) {
  current = this;
  host_ = context->host;
  observations_.has_run = true;
  return contain([&] {
    const core::Args given_outputs(outputs, subject_.info->output_count);
    const auto shown_args = show_inputs({args, kernel_.args.size()}, given_outputs);
    const auto shown_outputs = show_outputs(given_outputs);

    // A kernel may keep the table, as in a state that it creates.
    static const OpdockHost watching = watching_host();
    context->host = &watching;
    // malloc fills what it hands out with the complement of this byte.
    mallopt(M_PERTURB, conditions_.scratch == Filler::first ? 0xff : 0xb8);
    const double start = thread_seconds();
    std::feclearexcept(FE_OVERFLOW | FE_UNDERFLOW);
    OpdockError* error = nullptr;
    with_stack_edge([&](char* edge) {
      schedule_.note_stack(edge);
      error = function(user, context, shown_args.data(), shown_outputs.data());
    });
    observations_.leaves_range = std::fetestexcept(FE_OVERFLOW | FE_UNDERFLOW) != 0;
    mallopt(M_PERTURB, 0);
    context->host = host_;
    finish();  // which waits for what a kernel has queued on its device
    observations_.seconds = thread_seconds() - start;
    return error;
  });
}

Placement& GuardedRun::place(const OpdockTensor& tensor, const Placement::Request& request) {
  GuardedMemory& memory = GuardedMemory::numbered(placements_.size());
  Placement& placement = placements_.emplace_back(runtime_, memory, tensor, request, conditions_);
  if (memory.note.is_written()) schedule_.note_written(placement.pages());
  return placement;
}

Arrangement GuardedRun::arrangement_of(size_t param) const {
  const uint32_t flags = kernel_.params()[param].flags;
  if ((flags & OPDOCK_PARAM_SUMMED) != 0) return Arrangement::broadcast;
  const int chosen = conditions_.arranged_param;
  const bool is_chosen = chosen < 0 || chosen == static_cast<int>(param);
  return is_chosen && (flags & OPDOCK_PARAM_STRIDED) != 0 ? conditions_.arrangement
                                                          : Arrangement::dense;
}

std::span<OpdockValue> GuardedRun::show_inputs(core::Args args, core::Args outputs) {
  const std::span<OpdockValue> shown = copy_values(args, arena_);
  for_each_tensor(shown, [&](OpdockValue& value, size_t param, size_t item) {
    const OpdockArgInfo& arg = subject_.arg(kernel_.args[param]);
    const OpdockTensor& tensor = *value.as.tensor;
    Placement::Request request{Role::input, tensor_name(arg, item), arrangement_of(param)};
    for_each_tensor(outputs, [&](const OpdockValue& output, size_t, size_t) {
      request.is_in_place |= coincide(*output.as.tensor, tensor);
    });
    if (request.is_in_place) {
      request.arrangement = Arrangement::dense;
    } else if (cli::has_flag(arg, OPDOCK_ARG_NO_DATA)) {
      request = {Role::unread_input, request.name};
    }
    value.as.tensor = &place(tensor, request).shown();
  });
  return shown;
}

std::span<OpdockValue> GuardedRun::show_outputs(core::Args outputs) {
  const std::span<OpdockValue> shown = copy_values(outputs, arena_);
  for_each_tensor(shown, [&](OpdockValue& value, size_t index, size_t item) {
    const size_t param = kernel_.args.size() + index;
    const OpdockTensor& tensor = *value.as.tensor;
    const std::string name = tensor_name(subject_.output(index), item);
    const auto partner = std::ranges::find_if(
        placements_, [&](const Placement& input) { return coincide(input.original(), tensor); });
    if ((kernel_.params()[param].flags & OPDOCK_PARAM_PENDING) != 0) {
      pending_.push_back({&tensor, name});
    } else if (partner != placements_.end()) {
      auto& alias = arena_.make<OpdockTensor>(tensor);
      alias.data = partner->shown().data;
      value.as.tensor = &alias;
    } else {
      value.as.tensor = &place(tensor, {Role::output, name, arrangement_of(param)}).shown();
    }
  });
  return shown;
}

void GuardedRun::finish() {
  observations_.uses_threads |= schedule_.could_share();
  if (const char* deed = forbidden_deed_) {
    fault_ = {FaultKind::forbidden_call, text("it tries to ", deed, " within parallel_for")};
  }
  for (const auto& [tensor, name, placement] : pending_) {
    if (placement != nullptr) const_cast<OpdockTensor*>(tensor)->data = placement->original().data;
  }
  for (Placement& placement : placements_) {
    if (!fault_) fault_ = placement.finish();
  }
}

OpdockHost GuardedRun::watching_host() const {
  OpdockHost host = *host_;
  host.parallel_for = [](OpdockContext*, int64_t count, int64_t grain, OpdockLoopFn body,
                         void* user) {
    return current->contain([&] { return current->schedule_.run(count, grain, body, user); });
  };
  host.thread_count = [](const OpdockContext*) {
    if (!is_in_loop_body()) current->observations_.uses_threads = true;
    return current->conditions_.threads;
  };
  host.in_parallel = [](const OpdockContext*) { return static_cast<int32_t>(is_in_loop_body()); };
  host.allocate_scratch = [](OpdockContext* context, size_t size, void** memory) {
    if (is_in_loop_body()) return current->refuse_in_loop("get scratch memory");
    return current->contain([&] { return current->allocate_scratch(context, size, memory); });
  };
  host.allocate_output = [](OpdockContext* context, const OpdockTensor* output, OpdockInts shape) {
    if (is_in_loop_body()) return current->refuse_in_loop("allocate an output");
    return current->contain([&] { return current->allocate_output(context, output, shape); });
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

OpdockError* GuardedRun::refuse_in_loop(const char* deed) {
  forbidden_deed_ = deed;
  return opdock_error_create(OPDOCK_ERROR_INVALID_ARGUMENT, deed);
}

OpdockError* GuardedRun::allocate_scratch(OpdockContext* context, size_t size, void** memory) {
  // Each guarded buffer takes three of the process's mappings, which are limited.
  constexpr size_t most_guarded = 256;
  if (placements_.size() >= most_guarded) return host_->allocate_scratch(context, size, memory);
  observations_.uses_scratch = true;
  const OpdockTensor bytes{.device = context->device,
                           .rank = 1,
                           .dtype = dtype_of<uint8_t>(),
                           .shape = &arena_.make<int64_t>(static_cast<int64_t>(size)),
                           .strides = &arena_.make<int64_t>(1)};
  *memory = place(bytes, {Role::scratch, "its scratch memory"}).shown().data;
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
  pending.placement = &place(*output, {Role::output, pending.name});
  const_cast<OpdockTensor*>(output)->data = pending.placement->shown().data;
  if (output->kind == OPDOCK_KIND_SELECTED_ROWS && Device(output->device).is_cpu()) {
    std::fill_n(output->rows, output->shape[0], -1);
  }
  return nullptr;
}

OpdockError* GuardedRun::contain(const std::function<OpdockError*()>& body) const {
  OpdockError* returned = nullptr;
  OpdockError* thrown = catch_errors(host_, [&] { returned = body(); });
  return thrown != nullptr ? thrown : returned;
}

}  // namespace opdock::checker

/* A plugin in C11 against abi.h alone, as a binding for any other language would be written:
 *
 *   cc -std=c11 -O2 -shared -fPIC $(opdock config --cflags) leaky_relu.c -o leaky_relu.so
 */
#include <opdock/abi.h>

typedef struct Loop {
  const float* x;
  float* out;
  float slope;
} Loop;

static OpdockError* run_piece(void* user, int64_t begin, int64_t end, int32_t worker) {
  (void)worker;
  const Loop* loop = user;
  for (int64_t i = begin; i < end; ++i) {
    loop->out[i] = loop->x[i] < 0 ? loop->x[i] * loop->slope : loop->x[i];
  }
  return NULL;
}

/* The values have the types that the signature below asks for. */
static OpdockError* leaky_relu(void* user, OpdockContext* context, const OpdockValue* args,
                               const OpdockValue* outputs) {
  (void)user;
  const OpdockHost* host = context->host;
  const OpdockTensor* x = args[0].as.tensor;
  Loop loop = {x->data, outputs[0].as.tensor->data, (float)args[1].as.real};
  if (!(loop.slope >= 0)) {
    return host->create_error(OPDOCK_ERROR_INVALID_ARGUMENT, "slope must be at least 0");
  }
  int64_t count = 1;
  for (int32_t axis = 0; axis < x->rank; ++axis) count *= x->shape[axis];
  return host->parallel_for(context, count, 0, run_piece, &loop);
}

OpdockError* opdock_plugin_init(const OpdockHost* host, OpdockRegistrar* registrar) {
  const OpdockPluginDef plugin = {
      .struct_size = sizeof plugin, .abi_version = 1, .name = "plain_c", .version = "1.0.0"};
  if (!host->declare_plugin(registrar, &plugin)) return NULL;

  const int32_t op =
      host->define_op(registrar, "leaky_relu(Tensor x, float slope = 0.01) -> Tensor(out)");
  host->set_property(registrar, op, "doc", "x where it is positive, and slope * x elsewhere.");
  host->set_property(registrar, op, "rule", "... -> ...");

  const OpdockDType float32 = {OPDOCK_TYPE_FLOAT, 32, 1};
  const OpdockParam params[] = {
      {.type = OPDOCK_VALUE_TENSOR, .dtype = float32},
      {.type = OPDOCK_VALUE_FLOAT},
      {.type = OPDOCK_VALUE_TENSOR, .flags = OPDOCK_PARAM_OUTPUT, .dtype = float32},
  };
  const OpdockSignature signature = {.struct_size = sizeof signature,
                                     .param_size = sizeof params[0],
                                     .params = params,
                                     .param_count = sizeof params / sizeof params[0]};
  const OpdockKernelDef kernel = {.struct_size = sizeof kernel,
                                  .device_type = OPDOCK_DEVICE_CPU,
                                  .signature = &signature,
                                  .function = leaky_relu};
  host->add_kernel(registrar, op, &kernel);
  return NULL;
}

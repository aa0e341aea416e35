/* Loads the rms_norm plugin, and has it write to this program's own memory. */
#include <opdock/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void check(OpdockError* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", opdock_error_message(error));
  opdock_error_release(error);
  exit(EXIT_FAILURE);
}

static OpdockTensor describe(float* data, int32_t rank, const int64_t* shape,
                             const int64_t* strides) {
  return (OpdockTensor){.data = data,
                        .device = {OPDOCK_DEVICE_CPU, 0},
                        .rank = rank,
                        .dtype = {OPDOCK_TYPE_FLOAT, 32, 1},
                        .shape = shape,
                        .strides = strides,
                        .struct_size = sizeof(OpdockTensor)};
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: c_host PATH/rms_norm.so\n", stderr);
    return EXIT_FAILURE;
  }
  OpdockRuntime* runtime = NULL;
  const OpdockOp* rms_norm = NULL;
  check(opdock_runtime_create(NULL, &runtime));
  check(opdock_runtime_load(runtime, argv[1]));
  check(opdock_runtime_find(runtime, "sample.rms_norm", &rms_norm));

  float x_data[] = {1, 2, 3, 4, 5, 6};
  float weight_data[] = {1, 1, 2};
  float out_data[6];
  const int64_t shape[] = {2, 3};
  const int64_t strides[] = {3, 1};
  const OpdockTensor x = describe(x_data, 2, shape, strides);
  const OpdockTensor weight = describe(weight_data, 1, shape + 1, strides + 1);
  const OpdockTensor out = describe(out_data, 2, shape, strides);

  const OpdockValue args[] = {
      {.type = OPDOCK_VALUE_TENSOR, .as.tensor = &x},
      {.type = OPDOCK_VALUE_TENSOR, .as.tensor = &weight},
      {.type = OPDOCK_VALUE_FLOAT, .as.real = 1e-5},
  };
  OpdockValue output = {.type = OPDOCK_VALUE_TENSOR, .as.tensor = &out};
  check(opdock_op_call(rms_norm, args, 3, &output, 1, NULL));
  for (int i = 0; i < 6; ++i) printf("%g\n", out_data[i]);

  opdock_runtime_destroy(runtime);
  return EXIT_SUCCESS;
}

/* onnxruntime_host HOW MODEL [PATH]: runs a model from x, which is {1, 2, 3}, to y, and prints y.
 *
 *   path   registers the library at PATH, with an allocator that reports what is large
 *   substitute  registers the library at PATH for ONNX's own ops, and prints the report
 *   old    shows the library an ONNX Runtime that ends at version 23, and prints its answer
 *   own    has a runtime of its own, and runs the session again after loading the plugin at PATH
 */
#include <onnxruntime_c_api.h>
#include <opdock/onnxruntime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTNEXTLINE(readability-identifier-naming) */
OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base);

static const OrtApi* ort;
static OrtMemoryInfo* cpu;

static void give_up(const char* message) {
  puts(message);
  fflush(stdout);
  _Exit(1);
}

static void check(OrtStatus* status) {
  if (status != NULL) give_up(ort->GetErrorMessage(status));
}

static void check_opdock(OpdockError* error) {
  if (error != NULL) give_up(opdock_error_message(error));
}

static void* allocate(OrtAllocator* self, size_t size) {
  (void)self;
  if (size >= 1000000) printf("allocated %zu\n", size);
  return aligned_alloc(64, (size + 63) / 64 * 64);
}

static void release(OrtAllocator* self, void* memory) {
  (void)self;
  free(memory);
}

static const OrtMemoryInfo* memory_info(const OrtAllocator* self) {
  (void)self;
  return cpu;
}

static const OrtApi* get_old_api(uint32_t version) {
  if (version > 23) give_up("it asked for a newer version");
  return OrtGetApiBase()->GetApi(version);
}

static const char* get_old_version(void) { return "1.23.2"; }

static void print(void* user, const char* text) {
  (void)user;
  puts(text);
}

static void run(OrtSession* session) {
  float numbers[] = {1, 2, 3};
  const int64_t shape[] = {3};
  const char* names[] = {"x", "y"};
  OrtValue* x = NULL;
  OrtValue* y = NULL;
  float* out = NULL;
  check(ort->CreateTensorWithDataAsOrtValue(cpu, numbers, sizeof numbers, shape, 1,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
  check(ort->Run(session, NULL, &names[0], (const OrtValue* const*)&x, 1, &names[1], 1, &y));
  check(ort->GetTensorMutableData(y, (void**)&out));
  printf("%g %g %g\n", out[0], out[1], out[2]);
  ort->ReleaseValue(x);
  ort->ReleaseValue(y);
}

int main(int argc, char** argv) {
  if (argc < 3) give_up("usage: onnxruntime_host HOW MODEL [PATH]");
  ort = OrtGetApiBase()->GetApi(17);
  OrtEnv* env = NULL;
  OrtSessionOptions* options = NULL;
  OrtSession* session = NULL;
  OpdockRuntime* runtime = NULL;
  OrtAllocator allocator = {.version = 17, .Alloc = allocate, .Free = release, .Info = memory_info};
  const OrtApiBase old = {get_old_api, get_old_version};
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "test", &env));
  check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
  check(ort->CreateSessionOptions(&options));

  if (strcmp(argv[1], "path") == 0) {
    check(ort->RegisterAllocator(env, &allocator));
    check(ort->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
    check(ort->RegisterCustomOpsLibrary_V2(options, argv[3]));
  } else if (strcmp(argv[1], "substitute") == 0) {
    check(ort->AddSessionConfigEntry(options, "opdock.policy", "always"));
    check(ort->RegisterCustomOpsLibrary_V2(options, argv[3]));
  } else if (strcmp(argv[1], "old") == 0) {
    puts(ort->GetErrorMessage(RegisterCustomOps(options, &old)));
    fflush(stdout);
    _Exit(0);
  } else {
    check_opdock(opdock_runtime_create(NULL, &runtime));
    opdock_onnxruntime_use_runtime(runtime);
    check(RegisterCustomOps(options, OrtGetApiBase()));
  }
  check(ort->CreateSession(env, argv[2], options, &session));
  ort->ReleaseSessionOptions(options);
  run(session);
  if (strcmp(argv[1], "substitute") == 0) {
    check_opdock(opdock_onnxruntime_report("", NULL, 0, print, NULL));
  }
  if (runtime != NULL) {
    check_opdock(opdock_runtime_load(runtime, argv[3]));
    run(session);
  }
  ort->ReleaseSession(session);
  opdock_runtime_destroy(runtime);
  ort->ReleaseEnv(env);
  ort->ReleaseMemoryInfo(cpu);
  return 0;
}

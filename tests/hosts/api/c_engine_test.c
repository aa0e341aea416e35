/* A C11 program hosts the core with memory, threads and variables of its own. */
#include <opdock/c_api.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(bool holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: expected %s\n", line, condition);
  exit(EXIT_FAILURE);
}

static void check(OpdockError* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", opdock_error_message(error));
  exit(EXIT_FAILURE);
}

/* ---- The host's memory and threads ---------------------------------------------------------- */

typedef struct Heap {
  atomic_long requests;
  atomic_long blocks; /* that are out now */
  atomic_long bytes;
  long failing_request; /* counted from 1; 0 for none */
} Heap;

static void* allocate(void* user, size_t size) {
  Heap* heap = user;
  if (++heap->requests == heap->failing_request) return NULL;
  ++heap->blocks;
  heap->bytes += (long)size;
  return aligned_alloc(64, (size + 63) / 64 * 64);
}

static void release(void* user, void* memory, size_t size) {
  Heap* heap = user;
  --heap->blocks;
  heap->bytes -= (long)size;
  free(memory);
}

enum { threads_in_pool = 3 };

typedef struct Task {
  void (*function)(void* user, int32_t index);
  void* user;
  int32_t index;
} Task;

static void* run_task(void* raw) {
  const Task* task = raw;
  task->function(task->user, task->index);
  return NULL;
}

/* Its `user` counts the tasks. */
static void run_tasks(void* user, int32_t count, void (*function)(void*, int32_t), void* argument) {
  Task tasks[threads_in_pool];
  pthread_t threads[threads_in_pool];
  EXPECT(count <= threads_in_pool);
  for (int32_t i = 0; i < count; ++i) {
    tasks[i] = (Task){function, argument, i};
    EXPECT(pthread_create(&threads[i], NULL, run_task, &tasks[i]) == 0);
  }
  for (int32_t i = 0; i < count; ++i) pthread_join(threads[i], NULL);
  *(atomic_long*)user += count;
}

/* ---- The host's variables and ops ----------------------------------------------------------- */

struct OpdockVariable {
  const OpdockTensor* tensor;
  OpdockMetaTensor inferred;
};

enum { most = 3 };

/* An ONNX node, or an op with the names of opdock's schema. */
typedef struct Node {
  const char* dialect;
  const char* type;
  struct {
    const char* name;
    OpdockVariable variables[most];
    size_t size;
  } inputs[most], outputs[2];
  const char* attribute_name;
  OpdockValue attribute;
} Node;

static bool is_named(const char* name, const char* wanted) {
  return name != NULL && strcmp(name, wanted) == 0;
}

static size_t input_size(void* user, const char* slot) {
  const Node* node = user;
  for (int i = 0; i < most; ++i) {
    if (is_named(node->inputs[i].name, slot)) return node->inputs[i].size;
  }
  return 0;
}

static size_t output_size(void* user, const char* slot) {
  const Node* node = user;
  const int i = is_named(node->outputs[1].name, slot);
  return is_named(node->outputs[i].name, slot) ? node->outputs[i].size : 0;
}

static OpdockVariable* input(void* user, const char* slot, size_t item) {
  Node* node = user;
  int i = 0;
  while (!is_named(node->inputs[i].name, slot)) ++i;
  return &node->inputs[i].variables[item];
}

static OpdockVariable* output(void* user, const char* slot, size_t item) {
  Node* node = user;
  return &node->outputs[is_named(node->outputs[1].name, slot)].variables[item];
}

static OpdockError* attribute(void* user, const char* name, OpdockValue* value) {
  const Node* node = user;
  if (is_named(node->attribute_name, name)) *value = node->attribute;
  return NULL;
}

static OpdockError* describe(void* user, OpdockVariable* variable, OpdockMetaTensor* meta) {
  (void)user;
  meta->rank = variable->tensor->rank;
  meta->dtype = variable->tensor->dtype;
  for (int i = 0; i < meta->rank; ++i) meta->dims[i] = variable->tensor->shape[i];
  return NULL;
}

static OpdockError* get_tensor(void* user, OpdockVariable* variable, const OpdockTensor** tensor) {
  (void)user;
  *tensor = variable->tensor;
  return NULL;
}

static OpdockError* set_meta(void* user, OpdockVariable* variable, const OpdockMetaTensor* meta) {
  (void)user;
  variable->inferred = *meta;
  return NULL;
}

static OpdockError* set_tensor(void* user, OpdockVariable* variable, const OpdockTensor* tensor) {
  (void)user;
  opdock_tensor_retain(tensor);
  variable->tensor = tensor;
  return NULL;
}

static OpdockError* run_node(OpdockRuntime* runtime, Node* node, const OpdockCallOptions* options) {
  const OpdockMappingContext context = {.struct_size = sizeof context,
                                        .user = node,
                                        .dialect = node->dialect,
                                        .type = node->type,
                                        .input_size = input_size,
                                        .output_size = output_size,
                                        .input = input,
                                        .output = output,
                                        .attribute = attribute,
                                        .describe = describe,
                                        .get_tensor = get_tensor,
                                        .set_meta = set_meta,
                                        .set_tensor = set_tensor};
  const OpdockKernelSignature* signature = NULL;
  check(opdock_runtime_map(runtime, &context, &signature));
  check(opdock_kernel_signature_infer(runtime, signature, &context, NULL));
  OpdockError* error = opdock_kernel_signature_call(runtime, signature, &context, options);
  opdock_kernel_signature_release(signature);
  return error;
}

/* Gives how many there were. */
static int release_outputs(Node* node) {
  int count = 0;
  for (int i = 0; i < 2 * most; ++i) {
    const OpdockTensor** tensor = &node->outputs[i / most].variables[i % most].tensor;
    count += *tensor != NULL;
    opdock_tensor_release(*tensor);
    *tensor = NULL;
  }
  return count;
}

/* ---- The tests ------------------------------------------------------------------------------ */

enum { side = 96 };

static float ones[side * side];
static int64_t indices[side * side];
static const int64_t square[] = {side, side};
static const int64_t by_rows[] = {side, 1};
static const int64_t by_columns[] = {1, side};

static OpdockTensor tensor_of(void* data, uint8_t code, uint8_t bits, int32_t rank,
                              const int64_t* strides) {
  return (OpdockTensor){.data = data,
                        .device = {OPDOCK_DEVICE_CPU, 0},
                        .rank = rank,
                        .dtype = {code, bits, 1},
                        .shape = square,
                        .strides = strides,
                        .struct_size = sizeof(OpdockTensor)};
}

/* `first` is the first element of the first output. Gives how many allocations the node needs. */
static long survives_each_failure(OpdockRuntime* runtime, Heap* heap, Node node, float first,
                                  const OpdockCallOptions* options) {
  for (long failing = 1;; ++failing) {
    heap->requests = 0;
    heap->failing_request = failing;
    OpdockError* error = run_node(runtime, &node, options);
    if (heap->requests < failing) {
      check(error);
      const OpdockVariable* result = &node.outputs[0].variables[0];
      EXPECT(result->tensor->rank == result->inferred.rank);
      const bool is_float = result->tensor->dtype.code == OPDOCK_TYPE_FLOAT;
      const void* data = result->tensor->data;
      EXPECT((is_float ? *(const float*)data : (float)*(const int64_t*)data) == first);
      EXPECT(heap->blocks >= 1);
      release_outputs(&node);
      EXPECT(heap->blocks == 0 && heap->bytes == 0);
      printf("%s: %ld allocations\n", node.type, failing - 1);
      return failing - 1;
    }
    EXPECT(error != NULL && opdock_error_code(error) == OPDOCK_ERROR_OUT_OF_MEMORY);
    EXPECT(strstr(opdock_error_message(error), node.type) != NULL);
    opdock_error_release(error);
    EXPECT(release_outputs(&node) == 0);
    EXPECT(heap->blocks == 0 && heap->bytes == 0);
  }
}

static void run_all(OpdockRuntime* runtime, Heap* heap, const OpdockCallOptions* options) {
  const OpdockTensor x = tensor_of(ones, OPDOCK_TYPE_FLOAT, 32, 2, by_rows);
  const OpdockTensor turned = tensor_of(ones, OPDOCK_TYPE_FLOAT, 32, 2, by_columns);
  const OpdockTensor ids = tensor_of(indices, OPDOCK_TYPE_INT, 64, 1, by_columns);
  const OpdockTensor integers = tensor_of(indices, OPDOCK_TYPE_INT, 64, 2, by_rows);
  const OpdockValue chain = {.type = OPDOCK_VALUE_STRING, .as.string = {"ij,jk,kl->il", 12}};
  const OpdockValue three = {.type = OPDOCK_VALUE_INT, .as.integer = 3};
  const OpdockValue yes = {.type = OPDOCK_VALUE_BOOL, .as.integer = 1};

  const struct {
    Node node;
    float first;
    long least_allocations;
  } cases[] = {
      /* A list of outputs. */
      {{"onnx", "Split", {{"input", {{&x}}, 1}}, {{"output", .size = 3}}, "num_outputs", three},
       1,
       3},
      /* Intermediate results. */
      {{"onnx",
        "Einsum",
        {{"input", {{&x}, {&turned}, {&x}}, 3}},
        {{"output", .size = 1}},
        "equation",
        chain},
       side * side,
       2},
      /* A copy of an input that has strides. */
      {{"onnx", "Softmax", {{"input", {{&turned}}, 1}}, {{"output", .size = 1}}}, 1.0F / side, 2},
      /* A conversion to another dtype. */
      {{"", "add", {{"x", {{&x}}, 1}, {"y", {{&integers}}, 1}}, {{"out", .size = 1}}}, 1, 2},
      /* A kernel that calls other ops. */
      {{"onnx", "ReduceMean", {{"input", {{&ids}}, 1}}, {{"output", .size = 1}}}, 47, 2},
      /* Outputs whose sizes the kernel finds. */
      {{"", "nonzero", {{"condition", {{&ids}}, 1}}, {{"out", .size = 1}}}, 1, 1},
      {{"",
        "embedding_grad",
        {{"x", {{&ids}}, 1}, {"weight", {{&x}}, 1}, {"out_grad", {{&turned}}, 1}},
        {{"weight_grad", .size = 1}},
        "sparse",
        yes},
       1,
       2},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    EXPECT(survives_each_failure(runtime, heap, cases[i].node, cases[i].first, options) >=
           cases[i].least_allocations);
  }
}

/* Its arguments are plugin files. */
int main(int argc, char** argv) {
  for (int i = 0; i < side * side; ++i) ones[i] = 1;
  for (int i = 0; i < side; ++i) indices[i] = i;

  /* The first of each serves the runtime, and the second is lent to calls. */
  Heap heaps[2] = {0};
  atomic_long tasks[2] = {0};
  OpdockAllocator allocators[2];
  OpdockThreadPool pools[2];
  for (int i = 0; i < 2; ++i) {
    allocators[i] = (OpdockAllocator){sizeof *allocators, &heaps[i], allocate, release, {0, 0}};
    pools[i] = (OpdockThreadPool){sizeof *pools, &tasks[i], threads_in_pool, run_tasks};
  }
  const OpdockRuntimeOptions options = {.struct_size = sizeof options,
                                        .flags = OPDOCK_RUNTIME_ISOLATED,
                                        .thread_pool = &pools[0],
                                        .allocator = &allocators[0]};
  OpdockRuntime* runtime = NULL;
  check(opdock_runtime_create(&options, &runtime));
  for (int i = 1; i < argc; ++i) check(opdock_runtime_load(runtime, argv[i]));

  run_all(runtime, &heaps[0], NULL);
  EXPECT(tasks[0] > 0 && tasks[1] == 0 && heaps[1].requests == 0);

  tasks[0] = heaps[0].requests = 0;
  const OpdockCallOptions lent = {sizeof lent, NULL, &pools[1], &allocators[1]};
  run_all(runtime, &heaps[1], &lent);
  EXPECT(tasks[1] > 0 && tasks[0] == 0 && heaps[0].requests == 0);

  opdock_runtime_destroy(runtime);
  return EXIT_SUCCESS;
}

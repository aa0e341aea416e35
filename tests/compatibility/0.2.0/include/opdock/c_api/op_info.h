/* What an op looks like: its arguments, kernels and gradient. */
#ifndef OPDOCK_C_API_OP_INFO_H_
#define OPDOCK_C_API_OP_INFO_H_

#include <opdock/c_api/calls.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  OPDOCK_ARG_LIST = 1 << 0,         /* a LIST of the argument's type */
  OPDOCK_ARG_OPTIONAL = 1 << 1,     /* a tensor that may be absent */
  OPDOCK_ARG_TAKES_TENSOR = 1 << 2, /* a Scalar or IntArray, for which a tensor may be passed */
  OPDOCK_ARG_NO_DATA = 1 << 3,      /* an input whose data is never read */
  OPDOCK_ARG_INTERMEDIATE = 1 << 4, /* an output that exists only for the gradient */
  OPDOCK_ARG_INPLACE = 1 << 5,      /* an output that is written over the argument `alias` */
  OPDOCK_ARG_VIEW = 1 << 6,         /* an output that shares memory with the argument `alias` */
  /* An input whose gradient is zero if no backward op gives it. For any other, that is an error. */
  OPDOCK_ARG_ZERO_GRADIENT = 1 << 7,
  /* An attribute of numbers on which the outputs' number, shapes and dtypes never depend. */
  OPDOCK_ARG_KERNEL_ONLY = 1 << 8
};

/* An argument or an output. */
typedef struct OpdockArgInfo {
  uint32_t struct_size;
  uint32_t type;  /* OPDOCK_VALUE_*, SCALAR included */
  uint32_t flags; /* OPDOCK_ARG_* */
  int32_t alias;  /* an index into `args`, or -1 */
  const char* name;
  const char* type_name;     /* as in the schema: "Tensor[]", "IntArray" */
  OpdockValue default_value; /* NONE if there is none */
} OpdockArgInfo;

/* The kernel serves only the calls that its predicate accepts. */
enum { OPDOCK_KERNEL_HAS_PREDICATE = 1 };

typedef struct OpdockKernelInfo {
  uint32_t struct_size;
  int32_t device_type;
  int32_t priority;
  const char* key;   /* "cpu float32" */
  const char* label; /* may be empty */
  const char* plugin;
  const char* file;
  const OpdockSignature* signature; /* as the plugin gave it, but with this header's param_size */
  const char* needs_cpu;   /* features of the processor, such as "avx2, fma"; may be empty */
  const char* missing_cpu; /* those that this machine lacks; unless empty, the kernel never runs */
  uint64_t flags;          /* OPDOCK_KERNEL_* */
} OpdockKernelInfo;

enum {
  OPDOCK_SOURCE_DEFAULT = 0,    /* an attribute that keeps its default */
  OPDOCK_SOURCE_ARG = 1,        /* the forward's argument `index` */
  OPDOCK_SOURCE_OUTPUT = 2,     /* the forward's output `index` */
  OPDOCK_SOURCE_OUTPUT_GRAD = 3 /* the gradient of the forward's output `index` */
};

/* Where an argument of a backward op comes from. */
typedef struct OpdockSource {
  int32_t kind; /* OPDOCK_SOURCE_* */
  int32_t index;
} OpdockSource;

typedef struct OpdockProperty {
  const char* key;
  const char* value;
} OpdockProperty;

enum {
  OPDOCK_OP_EFFECTFUL = 1 << 0,
  OPDOCK_OP_BACKWARD = 1 << 1 /* it is the backward op of another */
};

typedef struct OpdockOpInfo {
  uint32_t struct_size;
  uint32_t flags;     /* OPDOCK_OP_* */
  const char* name;   /* "demo.scale_rows" */
  const char* schema; /* in one line, with the full name */
  const char* doc;    /* may be empty */
  const char* rule;   /* empty if there is none, or if a function builds it */
  const char* invoke; /* empty, or the call that stands in for kernels */
  const char* plugin;
  const char* plugin_version;
  const char* file;
  const OpdockArgInfo* const* args;
  size_t arg_count;
  const OpdockArgInfo* const* outputs;
  size_t output_count;
  const OpdockKernelInfo* const* kernels; /* best first */
  size_t kernel_count;
  /* The full name of the backward op, or NULL. Then one source for each of its arguments, and for
   * each of its outputs the index of the argument here whose gradient it is. */
  const char* backward;
  const OpdockSource* backward_args;
  size_t backward_arg_count;
  const int32_t* backward_outputs;
  size_t backward_output_count;
  /* All that the plugin has said with set_property, in its order. */
  const OpdockProperty* properties;
  size_t property_count;
  /* Changes when a reload replaces the op's plugin, or that of an op which it or its backward op
   * invokes. It means nothing in another process. */
  uint64_t plugin_serial;
  const char* plugin_digest; /* as in OpdockFileInfo */
} OpdockOpInfo;

/* A copy of what is true now, for opdock_op_info_release. It opens no plugin. */
OPDOCK_EXPORT OpdockError* opdock_op_describe(const OpdockOp* op, const OpdockOpInfo** info);
OPDOCK_EXPORT void opdock_op_info_release(const OpdockOpInfo* info);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_C_API_OP_INFO_H_ */

/* The contract between an opdock host and a plugin. This file is the specification.
 *
 * A plugin is a shared library that exports one symbol, opdock_plugin_init, and imports nothing
 * from opdock: all that it needs comes in the OpdockHost table. No exception, C++ type or
 * allocator crosses in either direction, so the two sides may use different compilers and standard
 * libraries.
 *
 * What holds everywhere, unless a comment says otherwise:
 *   Growth     A struct with a `struct_size` field grows only at its end. Whoever provides its
 *              memory, for a copy too, sets the field to sizeof as they compiled it. Nobody reads
 *              or writes past that size, and the fields past it count as zero. A struct without
 *              the field never changes.
 *   Unknowns   opdock refuses an unknown flag, enum value or property with an error. What it
 *              reports, such as events, statuses and the flags of a description, may gain values
 *              in a later release: pass over those. An unknown error code counts as FAILED.
 *   Lifetime   A pointer passed to a function is borrowed until that function returns. But a
 *              `user` pointer is kept with its callback, and must be valid while that can be
 *              called; opdock never frees it.
 *   Errors     A function that can fail returns an OpdockError*: NULL for success, or else an error
 *              that the caller owns and must either release or return to its own caller.
 *   Text       UTF-8. A `const char*` ends with a NUL; an OpdockString has a size instead.
 *   Threads    The host calls kernels, rule and infer functions from many threads at once. Plugins
 *              start no threads and keep no mutable globals: see parallel_for and get_state.
 *
 * What few plugins need is in ext/, as tables that find_extension gives by name.
 */
#ifndef OPDOCK_ABI_H_
#define OPDOCK_ABI_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises by one with each release that adds to this file. A host serves all earlier versions. */
#define OPDOCK_ABI_VERSION 2

#define OPDOCK_MAX_RANK 32
#define OPDOCK_MAX_LIST_SIZE 4096  /* tensors in a list */
#define OPDOCK_MAX_TEXT_SIZE 65536 /* bytes in a schema, rule or other property */

/* ---- Errors --------------------------------------------------------------------------------- */

/* A code and a message. Only the host makes one. */
typedef struct OpdockError OpdockError;

enum {
  OPDOCK_ERROR_INVALID_ARGUMENT = 1,
  OPDOCK_ERROR_NOT_FOUND = 2,     /* no such op, file or device */
  OPDOCK_ERROR_UNIMPLEMENTED = 3, /* the op exists, but no kernel serves this call */
  OPDOCK_ERROR_OUT_OF_MEMORY = 4,
  OPDOCK_ERROR_BAD_PLUGIN = 5, /* a plugin can't be loaded, or breaks this contract */
  OPDOCK_ERROR_STALE = 6,      /* a reload has removed the op or changed its schema */
  OPDOCK_ERROR_FAILED = 7,     /* anything else, such as an exception in a kernel */
  /* From a rule or infer function only: it needs a rank or size that is not known yet. The host
   * keeps what it knew of the outputs' shapes before that function ran, and reports no error. */
  OPDOCK_ERROR_UNDECIDED = 8
};

/* ---- Tensors -------------------------------------------------------------------------------- */

/* Type codes, as in DLPack. */
enum {
  OPDOCK_TYPE_INT = 0,     /* 8, 16, 32 or 64 bits */
  OPDOCK_TYPE_UINT = 1,    /* 8, 16, 32 or 64 bits */
  OPDOCK_TYPE_FLOAT = 2,   /* 16, 32 or 64 bits */
  OPDOCK_TYPE_BFLOAT = 4,  /* 16 bits */
  OPDOCK_TYPE_COMPLEX = 5, /* 64 or 128 bits */
  OPDOCK_TYPE_BOOL = 6     /* 8 bits, holding 0 or 1 */
};

/* Laid out as DLDataType. `lanes` is 1. All zeros means "no dtype"; or in a parameter "any", which
 * covers the dtypes of the ABI version that the plugin declares. */
typedef struct OpdockDType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} OpdockDType;

/* Device types are DLPack's numbers. OPDOCK_DEVICE_OTHER is the one it keeps for extensions. */
enum { OPDOCK_DEVICE_CPU = 1, OPDOCK_DEVICE_CUDA = 2, OPDOCK_DEVICE_OTHER = 12 };

/* Laid out as DLDevice. As an attribute, all zeros means "wherever the inputs are". */
typedef struct OpdockDevice {
  int32_t type;
  int32_t index;
} OpdockDevice;

enum {
  OPDOCK_KIND_DENSE = 0,
  /* Some rows of a tensor whose other rows are zero. See `rows` and `height` in OpdockTensor. */
  OPDOCK_KIND_SELECTED_ROWS = 1
};

/* Which axis holds an image's channels. It says what the axes mean; strides say where they lie. */
enum {
  OPDOCK_LAYOUT_NONE = 0,
  OPDOCK_LAYOUT_NCHW = 1, /* axis 1, at any rank from 3 up */
  OPDOCK_LAYOUT_NHWC = 2  /* the last axis */
};

enum {
  OPDOCK_TENSOR_READ_ONLY = 1,
  /* Read-only, and nobody else changes the elements either, for as long as the `owner` lives. The
   * host then keeps the packed forms that kernels ask for: see ext/packing.h. */
  OPDOCK_TENSOR_CONSTANT = 1 << 3
};

typedef struct OpdockInts {
  const int64_t* data;
  size_t size;
} OpdockInts;

/* Marks a tensor as one rank's slice of a flattened tensor that a group of ranks shares out. */
typedef struct OpdockReplicaSharding {
  OpdockInts meta_shape; /* of the whole tensor */
  OpdockInts assignment; /* the number of each rank's group */
} OpdockReplicaSharding;

/* Describes memory; owns none. The fields down to `byte_offset` are laid out as DLTensor's, which
 * is why `struct_size` does not come first. */
typedef struct OpdockTensor {
  /* On `device`. In a kernel it is aligned for the dtype. May be NULL if there are no elements. */
  void* data;
  OpdockDevice device;
  int32_t rank;
  OpdockDType dtype;
  const int64_t* shape;
  /* In elements, and present unless rank is 0. A stride may be zero or negative, and means nothing
   * on an axis of size 1. */
  const int64_t* strides;
  uint64_t byte_offset; /* added to `data`; always 0 in a kernel */

  uint32_t struct_size;
  uint32_t flags; /* OPDOCK_TENSOR_* */
  int32_t kind;   /* OPDOCK_KIND_* */
  int32_t layout; /* OPDOCK_LAYOUT_* */
  /* Ragged offsets ("levels of detail") in CPU memory, coarsest level first. Each level starts at
   * 0, never falls, and ends at the number of sequences in the next level; the last ends at
   * shape[0]. {0, 2, 5} cuts five rows into sequences of two and three. */
  const OpdockInts* lod;
  size_t lod_levels;
  /* Selected rows only: stored row i is row rows[i] of a tensor with `height` rows. There are
   * shape[0] of them, on `device`, in any order. Rows with the same number add up. */
  int64_t* rows;
  int64_t height;
  /* The host's record of who keeps the memory alive, or NULL. Opaque; copied with the rest. */
  void* owner;
  const OpdockReplicaSharding* replica_sharding; /* or NULL */
} OpdockTensor;

/* A size during inference is a number from 0 up, OPDOCK_DIM_UNKNOWN, or, below that, a symbol that
 * only the host understands: use dim_apply and dim_equal on anything that is not a number. */
#define OPDOCK_DIM_UNKNOWN (-1)
#define OPDOCK_RANK_UNKNOWN (-1)

enum {
  OPDOCK_DIM_ADD = 0,
  OPDOCK_DIM_SUBTRACT = 1,
  OPDOCK_DIM_MULTIPLY = 2,
  OPDOCK_DIM_DIVIDE = 3, /* rounds down */
  OPDOCK_DIM_REMAINDER = 4,
  OPDOCK_DIM_BROADCAST = 5 /* the one that is not 1 */
};

enum { OPDOCK_NO = 0, OPDOCK_YES = 1, OPDOCK_UNKNOWN = 2 };

/* Set on an output by an infer function: this call does not produce it. */
enum { OPDOCK_META_ABSENT = 1 };

/* A tensor without its data. For selected rows, dims[0] is the height. */
typedef struct OpdockMetaTensor {
  uint32_t struct_size;
  uint32_t flags; /* OPDOCK_META_* */
  int32_t rank;   /* or OPDOCK_RANK_UNKNOWN */
  OpdockDType dtype;
  int32_t kind;
  int32_t layout;
  int64_t dims[OPDOCK_MAX_RANK];
  size_t lod_levels;
  int64_t sequences; /* a size: how many sequences the last level has */
  /* In an output with LoD: the input whose first `lod_levels` levels it shares. */
  const struct OpdockMetaTensor* lod_source;
} OpdockMetaTensor;

/* ---- Values --------------------------------------------------------------------------------- */

enum {
  /* As an argument: an absent optional tensor, or "use the default". As an output in a call:
   * "allocate it". In a kernel: an optional tensor that is absent or not wanted. */
  OPDOCK_VALUE_NONE = 0,
  OPDOCK_VALUE_BOOL = 1, /* as.integer, 0 or 1 */
  OPDOCK_VALUE_INT = 2,
  OPDOCK_VALUE_FLOAT = 3,
  OPDOCK_VALUE_COMPLEX = 4,
  OPDOCK_VALUE_STRING = 5,
  OPDOCK_VALUE_DTYPE = 6,
  OPDOCK_VALUE_DEVICE = 7,
  OPDOCK_VALUE_INTS = 8,
  OPDOCK_VALUE_FLOATS = 9,
  OPDOCK_VALUE_TENSOR = 10,
  OPDOCK_VALUE_META = 11, /* stands for a tensor during inference */
  OPDOCK_VALUE_LIST = 12,
  OPDOCK_VALUE_SKIP = 13,  /* only as an output in a call: "I don't want this one" */
  OPDOCK_VALUE_SCALAR = 14 /* only in an OpdockParam: any of BOOL, INT, FLOAT and COMPLEX */
};

/* Set by the host on a value that holds memory of the host's. Plugins neither set nor release. */
enum { OPDOCK_VALUE_OWNED = 1 };

typedef struct OpdockString {
  const char* data;
  size_t size;
} OpdockString;

typedef struct OpdockFloats {
  const double* data;
  size_t size;
} OpdockFloats;

typedef struct OpdockList {
  struct OpdockValue* data;
  size_t size;
} OpdockList;

/* One argument or output. */
typedef struct OpdockValue {
  uint32_t type;  /* OPDOCK_VALUE_*: says which member of `as` holds */
  uint32_t flags; /* OPDOCK_VALUE_OWNED */
  union {
    double complex_parts[2]; /* real, imaginary */
    int64_t integer;
    double real;
    OpdockString string;
    OpdockDType dtype;
    OpdockDevice device;
    OpdockInts ints;
    OpdockFloats floats;
    const OpdockTensor* tensor;
    OpdockMetaTensor* meta;
    OpdockList list;
  } as;
} OpdockValue;

/* ---- What a plugin's functions take --------------------------------------------------------- */

enum {
  OPDOCK_PARAM_OUTPUT = 1 << 0,
  OPDOCK_PARAM_LIST = 1 << 1,     /* a list of the parameter's type */
  OPDOCK_PARAM_OPTIONAL = 1 << 2, /* may be NONE; in a list of outputs, each item may */
  /* The kernel follows strides. Without this flag it gets row-major tensors with no gaps. With it,
   * an input that the rule broadcasts still comes in the broadcast shape, with strides of zero. */
  OPDOCK_PARAM_STRIDED = 1 << 3,
  /* An output whose size the kernel finds. It has no memory until allocate_output. */
  OPDOCK_PARAM_PENDING = 1 << 4,
  /* A gradient that the kernel itself sums over what was broadcast. It comes in the broadcast
   * shape, with a stride of zero on each axis to sum over, and is otherwise row-major. Without this
   * flag the kernel writes the whole broadcast shape and the host sums it. */
  OPDOCK_PARAM_SUMMED = 1 << 5
};

typedef struct OpdockParam {
  uint32_t type;     /* OPDOCK_VALUE_*; a kernel takes TENSOR, a rule or infer function META */
  uint32_t flags;    /* OPDOCK_PARAM_* */
  OpdockDType dtype; /* of a TENSOR */
  int32_t kind;      /* of a TENSOR */
} OpdockParam;

/* The parameters of a function: the op's arguments in the schema's order, then its outputs. The
 * host checks them against the schema, and never passes anything else. A kernel for another
 * plugin's op may lack attributes at the end that have defaults; it serves the calls that leave
 * those alone. */
typedef struct OpdockSignature {
  uint32_t struct_size;
  uint32_t param_size; /* sizeof(OpdockParam), which may grow: the stride of `params` */
  const OpdockParam* params;
  size_t param_count;
  /* NULL, or the arguments that the function takes, if it wants fewer or another order: "x, axis".
   * Outputs always follow in full. A kernel for another plugin's op that leaves out an attribute
   * with a default serves only the calls that keep that default. */
  const char* arg_names;
} OpdockSignature;

typedef struct OpdockHost OpdockHost;

/* What belongs to one run of a kernel. Unless noted, the host's functions that take it may be
 * called only on the thread that runs the kernel, and not from the body of a parallel_for. */
typedef struct OpdockContext {
  uint32_t struct_size;
  const OpdockHost* host;
  OpdockDevice device;
  void* stream; /* where to queue work on `device`; NULL on the CPU, and for a default stream */
} OpdockContext;

/* Writes every element of every output. An output overlaps no input, except that an op's `inplace`
 * or `view` pair may be the very same memory. A pure op's kernel is not run if no output has any
 * element. */
typedef OpdockError* (*OpdockKernelFn)(void* user, OpdockContext* context, const OpdockValue* args,
                                       const OpdockValue* outputs);

typedef struct OpdockInferContext {
  uint32_t struct_size;
  const OpdockHost* host;
} OpdockInferContext;

/* Says whether a kernel serves a call that fits its dtypes. If it leaves `*serves` at 0, the call
 * goes to the next kernel. It may also decline by returning an INVALID_ARGUMENT or UNIMPLEMENTED
 * error, whose message the host reports as the reason. Any other error fails the call.
 *
 * Each tensor comes as a META that describes what the kernel would get: converted, broadcast and in
 * the kernel's layout, with numbers for all sizes. get_strides gives its strides. The answer must
 * depend on the arguments alone, for the host remembers it. */
typedef OpdockError* (*OpdockPredicateFn)(void* user, OpdockInferContext* context,
                                          const OpdockValue* args, int32_t* serves);

typedef struct OpdockPredicateDef {
  uint32_t struct_size;
  /* The op's arguments, as for a rule function. Any at the end may be left out. */
  const OpdockSignature* signature;
  OpdockPredicateFn function;
  void* user;
} OpdockPredicateDef;

typedef struct OpdockKernelDef {
  uint32_t struct_size;
  int32_t device_type;
  int32_t layout;    /* tensors that have another layout are converted to this one, unless NONE */
  int32_t priority;  /* among the kernels that fit a call, the highest wins */
  const char* label; /* NULL, or a word that tells it from its fellows in lists and profiles */
  const OpdockSignature* signature;
  OpdockKernelFn function;
  void* user;
  const OpdockPredicateDef* predicate; /* NULL if the kernel serves every call that fits */
  /* NULL, or features of the processor, named as in /proc/cpuinfo or GCC's options: "avx2, fma". If
   * one is missing, neither the kernel nor its predicate is ever called. */
  const char* needs_cpu;
} OpdockKernelDef;

/* A rule function has no outputs, and writes the op's rule with append_rule. An infer function
 * gets the outputs as the rule has left them, and changes their META values in place. A shard
 * function gets the inputs and outputs of one rank's part of a sharded call, with the attributes of
 * the whole, and corrects those with set_attribute. All depend on their arguments alone, for the
 * host remembers their answers. */
typedef OpdockError* (*OpdockInferFn)(void* user, OpdockInferContext* context,
                                      const OpdockValue* args, const OpdockValue* outputs);

typedef struct OpdockInferDef {
  uint32_t struct_size;
  const OpdockSignature* signature;
  OpdockInferFn function;
  void* user;
} OpdockInferDef;

/* Where one rank's part of a tensor lies in the whole. Both have an entry for each axis. */
typedef struct OpdockShard {
  OpdockInts global_shape;
  OpdockInts offset;
} OpdockShard;

/* Handles [begin, end). No two bodies of one loop run at once with the same `worker`, which is
 * less than thread_count. */
typedef OpdockError* (*OpdockLoopFn)(void* user, int64_t begin, int64_t end, int32_t worker);

/* The state is lent to one kernel run at a time, and so needs no lock: the host makes as many
 * instances as there are runs at once. It is given back when the kernel returns, though work that
 * the kernel has queued on a device may not have ended. */
enum { OPDOCK_STATE_EXCLUSIVE = 1 };

/* Something that outlives a call, such as a plan cache. `create`, `user` and `flags` identify it.
 */
typedef struct OpdockStateDef {
  uint32_t struct_size;
  uint32_t flags; /* OPDOCK_STATE_* */
  /* Threads that ask at once may each create one; the host destroys those it does not keep. */
  OpdockError* (*create)(void* user, OpdockContext* context, void** state);
  void (*destroy)(void* user, void* state); /* on any thread, before the plugin is unloaded */
  void* user;
} OpdockStateDef;

enum { OPDOCK_LOG_DEBUG = 0, OPDOCK_LOG_INFO = 1, OPDOCK_LOG_WARNING = 2 };

/* ---- Registration --------------------------------------------------------------------------- */

/* Collects what a plugin registers, while opdock_plugin_init runs and on its thread. The host
 * copies all that it is given. It keeps the first mistake, ignores what follows, and reports it
 * when the entry has returned; so a plugin checks nothing, and is loaded whole or not at all. */
typedef struct OpdockRegistrar OpdockRegistrar;

typedef struct OpdockPluginDef {
  uint32_t struct_size;
  uint32_t abi_version; /* the oldest version that has all that the plugin uses */
  const char* name;     /* an identifier */
  const char* version;  /* numbers with dots, such as "1.0.0" */
} OpdockPluginDef;

/* The host's functions. The table lives as long as the process. */
struct OpdockHost {
  uint32_t struct_size;
  uint32_t abi_version;

  /* The table of an optional feature, or NULL if this host lacks it. Any thread. */
  const void* (*find_extension)(const char* name);

  /* Errors. Any thread. create_error never returns NULL; a message lives as long as its error. */
  OpdockError* (*create_error)(int32_t code, const char* message);
  int32_t (*error_code)(const OpdockError* error);
  const char* (*error_message)(const OpdockError* error);
  void (*release_error)(OpdockError* error);

  /* Comes first. Returns 0 if the host is too old or the plugin can't be accepted, and then the
   * entry should return at once. These first fields and this function are in every version. */
  int32_t (*declare_plugin)(OpdockRegistrar* registrar, const OpdockPluginDef* plugin);
  /* Puts the plugin's ops in this namespace, which may be empty, and not in the plugin's name. */
  void (*set_namespace)(OpdockRegistrar* registrar, const char* name);
  /* Both return a number that stands for the op in the functions below. define_op takes a schema:
   * "clip(Tensor x, double limit = 1) -> Tensor(out)". extend_op takes the full name of another
   * plugin's op, to which only kernels can be added. */
  int32_t (*define_op)(OpdockRegistrar* registrar, const char* schema);
  int32_t (*extend_op)(OpdockRegistrar* registrar, const char* name);
  /* The keys, each with an example of its value:
   *   doc                  any text
   *   rule                 ... c, c -> ... c    shapes and sharding
   *   optional             bias, mask           tensors that may be absent
   *   intermediate         mean                 outputs that exist only for the gradient
   *   inplace              (x -> out)           adds NAME_, unless the name already ends with _
   *   view                 (x -> out)           out is x in another shape; needs no kernel
   *   effectful            true                 no engine may merge or drop calls
   *   data_type            dtype > x, y         the call's data type: the first that is given, or
   *                                             what several promote to; else the first input's.
   *                                             Also complex(x), or DataType::FLOAT32
   *   support_trans_dtype  x, y                 inputs that are converted to the data type
   *   out_dtype            mask: bool, y: x     outputs that don't have the data type; with no
   *                                             name and colon, all of them
   *   backend              place > x            what picks the device; else a Place, or the inputs
   *   layout               x                    whose layout outputs take; else the first input's
   *   skip_transform       step                 inputs left in their layout, or on the CPU
   *   no_need_buffer       x                    inputs whose data is never read, and may be NULL
   *   invoke               scale(x, 2.0)        a call of another op, in place of kernels
   *   backward             clip_grad            an op of the same plugin
   *   forward              a schema             in a backward op: new names for the forward's
   *   linear               x, y; w              groups of inputs; the op is linear in each group.
   *                                             "each x" has a group for each item of a list, and
   *                                             "x if bias == 0" holds for that value alone
   *   elementwise          true                 an output's element depends only on that element
   *                                             of the broadcast inputs, which gives forward mode
   *   autocast             float32              or lower: what an engine's autocast makes of inputs
   *   zero_gradient        mask                 inputs whose gradient is zero, so that no
   *                                             backward op need give it
   *   accepts_unknown      shape, axis          attributes that rule and infer functions get even
   *                                             before they are known: see ext/unknown_values.h
   *   example              x=float32[2, 3]      arguments of a valid call; there may be several
   *   range                x: 0.1 to 10         the values that inputs may hold
   *   skip_check           gradient             stages that `opdock check` leaves out for this op
   */
  void (*set_property)(OpdockRegistrar* registrar, int32_t op, const char* key, const char* value);
  void (*set_rule_function)(OpdockRegistrar* registrar, int32_t op, const OpdockInferDef* rule);
  void (*set_infer_function)(OpdockRegistrar* registrar, int32_t op, const OpdockInferDef* infer);
  void (*set_shard_function)(OpdockRegistrar* registrar, int32_t op, const OpdockInferDef* shard);
  void (*add_kernel)(OpdockRegistrar* registrar, int32_t op, const OpdockKernelDef* kernel);

  /* Runs `body` over pieces of [0, count) on the host's threads, and returns the first error when
   * all have ended. Pieces have at least `grain` items, but for the last. With a grain of 0 the
   * host times a first piece, and shares out the rest if that pays; so give a grain of 1 for a few
   * heavy items. A nested loop runs inline, as its own worker 0. These three may be called from a
   * body too. */
  OpdockError* (*parallel_for)(OpdockContext* context, int64_t count, int64_t grain,
                               OpdockLoopFn body, void* user);
  int32_t (*thread_count)(const OpdockContext* context);
  int32_t (*in_parallel)(const OpdockContext* context); /* whether this thread is in a body */

  /* Memory on the context's device, aligned to 64 bytes, that lasts until the kernel returns. */
  OpdockError* (*allocate_scratch)(OpdockContext* context, size_t size, void** memory);
  /* Gives a PENDING output its shape and row-major memory, by filling in `output`. For selected
   * rows, shape[0] is the number of stored rows, and the kernel writes `rows` too. */
  OpdockError* (*allocate_output)(OpdockContext* context, const OpdockTensor* output,
                                  OpdockInts shape);
  /* The plugin's state, created on first use. Each runtime has its own. */
  OpdockError* (*get_state)(OpdockContext* context, const OpdockStateDef* def, void** state);
  /* Calls an op by its full name. Each output is NONE, SKIP or a tensor to write to. What the host
   * allocates for a NONE lasts until the kernel returns. Calls nest at most 16 deep. */
  OpdockError* (*call_op)(OpdockContext* context, const char* name, const OpdockValue* args,
                          size_t arg_count, OpdockValue* outputs, size_t output_count);
  /* In a sharded call, describes the input or output with that name in the schema (for a list, its
   * `item`), until the kernel returns. Returns 0 in any other call, or for no such tensor. */
  int32_t (*get_shard)(const OpdockContext* context, const char* name, size_t item,
                       OpdockShard* shard);
  /* Goes to the host's log, at the nearest level that it knows. May be called from a body too. */
  void (*log)(const OpdockContext* context, int32_t level, const char* message);

  /* In a rule function: adds to the text of the rule. */
  OpdockError* (*append_rule)(OpdockInferContext* context, OpdockString text);
  /* In an infer function: changes the dtype to which `support_trans_dtype` inputs are converted. */
  void (*set_data_type)(OpdockInferContext* context, OpdockDType dtype);
  /* In a shard function: gives an attribute another value, which the host copies, on this rank. */
  OpdockError* (*set_attribute)(OpdockInferContext* context, const char* name,
                                const OpdockValue* value);
  /* Arithmetic (OPDOCK_DIM_*) and comparison (OPDOCK_YES, _NO or _UNKNOWN) on any sizes. A result
   * that is negative or overflows is an error. */
  OpdockError* (*dim_apply)(OpdockInferContext* context, int32_t operation, int64_t a, int64_t b,
                            int64_t* result);
  int32_t (*dim_equal)(OpdockInferContext* context, int64_t a, int64_t b);
  /* Any size as text for a message: "6", "?", "batch". It lasts until the function returns. */
  OpdockString (*dim_text)(OpdockInferContext* context, int64_t size);
  /* In a predicate: the strides with which the kernel would get that tensor, until the predicate
   * returns. NULL in any other function, and for a tensor that the kernel does not take. */
  const int64_t* (*get_strides)(OpdockInferContext* context, const OpdockMetaTensor* tensor);
};

/* The entry. It may run many times, in this process and in others, and must register the same
 * things in the same order every time: it looks at no device, file or environment variable. */
typedef OpdockError* (*OpdockPluginEntry)(const OpdockHost* host, OpdockRegistrar* registrar);

#define OPDOCK_EXPORT __attribute__((visibility("default")))
OPDOCK_EXPORT OpdockError* opdock_plugin_init(const OpdockHost* host, OpdockRegistrar* registrar);

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_ABI_H_ */

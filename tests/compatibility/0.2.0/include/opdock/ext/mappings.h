/* The extension through which a plugin says how the ops of another system, such as Paddle or ONNX,
 * become calls of opdock's. abi.h's conventions hold here. */
#ifndef OPDOCK_EXT_MAPPINGS_H_
#define OPDOCK_EXT_MAPPINGS_H_

#include <opdock/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_EXTENSION_MAPPINGS "opdock.mappings"

/* ---- The foreign op, as its host shows it --------------------------------------------------- */

/* A variable of the host's, cast to this type. Only the host looks inside. */
typedef struct OpdockVariable OpdockVariable;

/* There are descriptions only, in which sizes may be unknown or symbols. */
enum { OPDOCK_MAPPING_COMPILE_TIME = 1 };

enum { OPDOCK_ARRAY_UNKNOWN = -1, OPDOCK_NOT_ARRAY = -2 };

/* One op of a host's program, with its variables. Its inputs and outputs are in named slots, each
 * of which holds any number of variables. What the functions give must last until the function of
 * opdock's that was given the context returns, and they are called on its thread alone.
 *
 * A host may leave out (as NULL) the functions from `get_tensor` on. A mapping function may call
 * all from `input_size` to `array_item`, and no others. */
typedef struct OpdockMappingContext {
  uint32_t struct_size;
  uint32_t flags; /* OPDOCK_MAPPING_* */
  void* user;
  const char* dialect; /* whose op it is: "paddle", "onnx" */
  const char* type;    /* "elementwise_add", "Add" */
  int64_t version;     /* of the op or its op set; 0 for the newest */

  /* 0 if there is no such slot. */
  size_t (*input_size)(void* user, const char* slot);
  size_t (*output_size)(void* user, const char* slot);
  /* `item` is less than the slot's size. NULL marks a place that is left empty. */
  OpdockVariable* (*input)(void* user, const char* slot, size_t item);
  OpdockVariable* (*output)(void* user, const char* slot, size_t item);
  /* Leaves `value` NONE if there is no such attribute. */
  OpdockError* (*attribute)(void* user, const char* name, OpdockValue* value);
  /* Fills in `meta`, which starts as a dense tensor of which nothing is known, and keeps its
   * struct_size. For an array whose size is unknown it gives what all items have in common. */
  OpdockError* (*describe)(void* user, OpdockVariable* variable, OpdockMetaTensor* meta);

  /* Leaves `tensor` NULL if the variable has no value yet. At compile time a constant may have one,
   * so that an attribute that comes from it is known. */
  OpdockError* (*get_tensor)(void* user, OpdockVariable* variable, const OpdockTensor** tensor);
  /* A tensor array is a variable that holds others, and stands for a list. Gives their number,
   * OPDOCK_ARRAY_UNKNOWN or OPDOCK_NOT_ARRAY. */
  int64_t (*array_size)(void* user, OpdockVariable* variable);
  OpdockVariable* (*array_item)(void* user, OpdockVariable* array, size_t item);
  OpdockError* (*resize_array)(void* user, OpdockVariable* array, int64_t size);

  /* For inference: sets all that `meta` says but the LoD, which share_lod then sets. */
  OpdockError* (*set_meta)(void* user, OpdockVariable* variable, const OpdockMetaTensor* meta);
  /* Gives the variable the coarsest `levels` levels of an input's LoD: at compile time their
   * number, and at run time their offsets. `source` may be the variable itself, as it is
   * for 0 levels. */
  OpdockError* (*share_lod)(void* user, OpdockVariable* variable, OpdockVariable* source,
                            size_t levels);

  /* For a call: the memory to write an output to. If `tensor` is left NULL, opdock allocates it. */
  OpdockError* (*get_destination)(void* user, OpdockVariable* variable,
                                  const OpdockTensor** tensor);
  /* Hands over an output that had no destination, with its LoD and layout. It has an owner, so the
   * host can retain it; but a view or in-place output shares its input's memory. */
  OpdockError* (*set_tensor)(void* user, OpdockVariable* variable, const OpdockTensor* tensor);
} OpdockMappingContext;

/* ---- The call that it becomes --------------------------------------------------------------- */

enum { OPDOCK_WHOLE_SLOT = -1 };

/* Where an argument comes from, or where an output goes. */
typedef struct OpdockArgumentSource {
  /* A slot. For an attribute it names the foreign op's attribute or, if there is none, the input
   * slot whose tensors hold the value. What the foreign op lacks is absent, or has its default. */
  const char* name;
  int64_t item; /* one variable of the slot, or OPDOCK_WHOLE_SLOT */
  /* With a NULL name: NONE, or an attribute's value. At compile time a META stands for a value that
   * is not known yet, as it does in opdock_op_infer. */
  OpdockValue constant;
} OpdockArgumentSource;

typedef struct OpdockArgumentSources {
  const OpdockArgumentSource* data;
  size_t size;
} OpdockArgumentSources;

/* Each list is in the order of the op's schema, and may end early. */
typedef struct OpdockKernelSignature {
  uint32_t struct_size;
  const char* name;             /* the op's full name */
  OpdockArgumentSources inputs; /* the arguments that are tensors or lists of them */
  OpdockArgumentSources attributes;
  OpdockArgumentSources outputs;
} OpdockKernelSignature;

/* ---- Registration --------------------------------------------------------------------------- */

typedef struct OpdockSignatureSink OpdockSignatureSink;

/* Answers with set_signature. It depends on the context alone, and runs on many threads at once. */
typedef OpdockError* (*OpdockMappingFn)(void* user, const OpdockHost* host,
                                        const OpdockMappingContext* context,
                                        OpdockSignatureSink* sink);

enum {
  OPDOCK_RENAME_INPUT = 0,
  OPDOCK_RENAME_OUTPUT = 1,
  OPDOCK_RENAME_ATTRIBUTE = 2,
  /* An input slot that holds the attribute. The first such slot that has a variable wins. */
  OPDOCK_RENAME_ATTRIBUTE_TENSOR = 3
};

typedef struct OpdockRename {
  int32_t kind;     /* OPDOCK_RENAME_* */
  const char* name; /* in the schema; one that the schema lacks is passed over */
  const char* foreign_name;
} OpdockRename;

/* Either a function, or an op with renames. The latter needs no code, so it opens no plugin. */
typedef struct OpdockMappingDef {
  uint32_t struct_size;
  const char* dialect;
  const char* type;
  OpdockMappingFn function;
  void* user;

  const char* op; /* by its full name; it may be any plugin's */
  const OpdockRename* renames;
  size_t rename_count;
  /* NULL, or for a backward op what the foreign name of NAME_grad has after that of NAME: "@GRAD".
   * The renames are then the forward's, and those of inputs and outputs hold for both. */
  const char* gradient_suffix;
} OpdockMappingDef;

typedef struct OpdockMappingsExtension {
  uint32_t struct_size;
  void (*add_mapping)(OpdockRegistrar* registrar, const OpdockMappingDef* mapping);
  /* In a mapping function. The host copies the signature. */
  OpdockError* (*set_signature)(OpdockSignatureSink* sink, const OpdockKernelSignature* signature);
} OpdockMappingsExtension;

#ifdef __cplusplus
}
#endif

#endif /* OPDOCK_EXT_MAPPINGS_H_ */

/* A number of the host's language beside 16-bit floats, as in `x / 65536`. The result should be
 * 16-bit, but the number must not be rounded to 16 bits first.
 *
 * A host passes it as a float32 scalar on the CPU, with one of these in OpdockTensor's `flags`.
 * The outputs' dtypes are then those for a scalar of the 16-bit type. The kernel is one that takes
 * the number as float32, with the other tensors widened for it if need be. If the op has no such
 * kernel, the number is rounded, and it is an error if float16 lacks the range. A kernel never sees
 * these flags. */
#ifndef OPDOCK_EXT_WIDE_NUMBERS_H_
#define OPDOCK_EXT_WIDE_NUMBERS_H_

enum { OPDOCK_TENSOR_COUNTS_AS_FLOAT16 = 1 << 1, OPDOCK_TENSOR_COUNTS_AS_BFLOAT16 = 1 << 2 };

/* For OpdockParam's `flags`, on an input of a 16-bit float type. If the argument is such a number,
 * the kernel gets it as it is, with the dtype float32, and no other tensor is widened for it. So
 * the kernel must look at the input's dtype. The flag changes nothing for any other argument,
 * nor for a kernel that has a predicate. */
enum { OPDOCK_PARAM_WIDE_NUMBER = 1 << 6 };

#endif /* OPDOCK_EXT_WIDE_NUMBERS_H_ */

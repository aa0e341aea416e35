/* For rule and infer functions that can do without the values of some attributes.
 *
 * An attribute may come from a tensor, whose contents are not known at compile time. The host then
 * calls no function that takes that attribute, unless the op names it in the property
 * `accepts_unknown` ("shape, axis"). Only an integer or a list of integers can be named there, and
 * the length of a list is always known when a function is called. */
#ifndef OPDOCK_EXT_UNKNOWN_VALUES_H_
#define OPDOCK_EXT_UNKNOWN_VALUES_H_

#include <stdint.h>

/* Stands for each integer that is not known yet. No call that runs can pass it there. */
#define OPDOCK_INT_UNKNOWN INT64_MIN

#endif /* OPDOCK_EXT_UNKNOWN_VALUES_H_ */

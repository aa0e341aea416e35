/* What libopdock.so exports: all that a program needs to load plugins and call their ops.
 *
 * Read runtime.h and calls.h first. In all of these, the conventions at the top of abi.h hold. Any
 * function may be called from any thread and in a forked child, unless its comment says otherwise.
 * No pointer may be NULL unless its comment says so, but a function that releases or destroys
 * ignores NULL.
 */
#ifndef OPDOCK_C_API_H_
#define OPDOCK_C_API_H_

#include <opdock/c_api/calls.h>
#include <opdock/c_api/collectives.h>
#include <opdock/c_api/distributed.h>
#include <opdock/c_api/kernels.h>
#include <opdock/c_api/mapping.h>
#include <opdock/c_api/names.h>
#include <opdock/c_api/observers.h>
#include <opdock/c_api/op_info.h>
#include <opdock/c_api/runtime.h>
#include <opdock/c_api/sharding.h>
#include <opdock/c_api/symbol_table.h>
#include <opdock/c_api/tensors.h>

#endif /* OPDOCK_C_API_H_ */

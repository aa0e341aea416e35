// NumPy's arrays, through its C API, which is several times cheaper than DLPack. NumPy is imported
// by the first of these functions to run.
#pragma once

#include "hosts/python/native/operand.h"

namespace opdock::python {

// Describes `operand.object` if it is an array or scalar of NumPy's. One that a tensor can't
// describe (byte-swapped, unaligned) is copied to `operand.memory`.
bool borrow_numpy(Operand& operand);

bool is_numpy_scalar(nb::handle object);
void copy_numpy(nb::handle to, nb::handle from);

// Whether it is on the CPU, and NumPy or ml_dtypes has its dtype.
bool fits_numpy(const TensorView& tensor);
// An array over the memory of a tensor that fits.
nb::object to_numpy(Tensor tensor);

void define_numpy_base();

}  // namespace opdock::python

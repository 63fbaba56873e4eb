// Element types to and from DLPack's. Tensors come from buffer::to_dlpack.
#ifndef WEIR_DLPACK_HPP
#define WEIR_DLPACK_HPP

#include "../weir_dlpack.h"
#include "error.hpp"

namespace weir {

/// `weir::dtype_to_dlpack<DLDataType>(WEIR_FLOAT16)`
template <class DataType>
DataType dtype_to_dlpack(weir_dtype dtype) {
    DataType type{};
    check(weir_dtype_to_dlpack(dtype, &type.code, &type.bits, &type.lanes));
    return type;
}

/// `weir::dtype_from_dlpack(tensor.dtype)`
template <class DataType>
weir_dtype dtype_from_dlpack(const DataType &type) {
    weir_dtype dtype = 0;
    check(weir_dtype_from_dlpack(type.code, type.bits, type.lanes, &dtype));
    return dtype;
}

}  // namespace weir

#endif

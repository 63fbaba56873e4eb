// Weir for C++17. Header-only over weir.h, and it includes no header of CUDA, Thrust, RMM or
// DLPack: the types that fit those libraries do so by shape, in any order of inclusion.
// The promises of weir.h hold here too. A failed call throws; a destructor never does.
#ifndef WEIR_HPP
#define WEIR_HPP

#if __cplusplus < 201703L
#error "weir.hpp needs C++17; weir.h works from C++11"
#endif

#include "weir/allocators.hpp"
#include "weir/arena.hpp"
#include "weir/dlpack.hpp"
#include "weir/error.hpp"
#include "weir/growing_buffer.hpp"
#include "weir/pool.hpp"
#include "weir/process.hpp"
#include "weir/profiler.hpp"
#include "weir/stream.hpp"

#endif

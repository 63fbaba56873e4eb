// What a tensor's request is charged to.
#pragma once

#include <c10/macros/Macros.h>

#include "sources.h"
#include "task_tags.h"
#include "weir.h"

namespace weir_torch {

// Lives for the length of one request.
class Attribution {
  public:
    C10_ALWAYS_INLINE Attribution() {
        weir_py_follow_task();
        if (C10_UNLIKELY(__atomic_load_n(&weir_py_watches_autograd, __ATOMIC_RELAXED)))
            is_lent_ = weir_py_the_autograd && weir_py_the_autograd->before_tensor();
    }

    C10_ALWAYS_INLINE ~Attribution() {
        if (C10_UNLIKELY(is_lent_)) weir_tag_set(nullptr);
    }

  private:
    bool is_lent_ = false;
};

} // namespace weir_torch

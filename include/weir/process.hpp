// What concerns the whole process.
#ifndef WEIR_PROCESS_HPP
#define WEIR_PROCESS_HPP

#include <cstddef>
#include <string>

#include "error.hpp"

namespace weir {

/// All pools and profilers, as one Prometheus text.
inline std::string metrics() {
    const auto scrape = [](void *, weir_format, char **chars) { return weir_metrics(chars); };
    return detail::report(scrape, static_cast<void *>(nullptr), WEIR_FORMAT_PROMETHEUS);
}

inline void budget_join(text device, text path, std::size_t bytes) {
    check(weir_budget_join(device.c_str(), path.c_str(), bytes));
}

inline std::string budget_report(text path, weir_format format = WEIR_FORMAT_TEXT) {
    return detail::report(weir_budget_report, path.c_str(), format);
}

}  // namespace weir

#endif

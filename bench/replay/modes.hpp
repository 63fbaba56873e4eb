// What replay can measure. Each function returns one JSON object.
#pragma once

#include <string>

#include "trace.hpp"

// traces.cpp. A capacity of 0 means a roomy card.
std::string timed(const char *contender, const Trace &, uint64_t capacity);
std::string tight(const char *contender, const Trace &);
std::string lagging(const char *contender, const Trace &, uint64_t lag);

// micro.cpp
std::string micro(const char *contender);

/* Strict checks that a report is valid in its format. Each fails the test, naming the place. */
#ifndef HARNESS_FORMATS_H
#define HARNESS_FORMATS_H

#include <stddef.h>

void check_utf8(const char *text);
/* RFC 8259, with no key repeated in an object. */
void check_json(const char *text);
/* The text exposition format, with no series or TYPE repeated. Returns how many series it has. */
size_t check_prometheus(const char *text);
size_t count_occurrences(const char *text, const char *part);

#endif

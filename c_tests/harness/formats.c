#include "formats.h"

#include <ctype.h>
#include <locale.h>
#include <search.h>

#include "../harness.h"

#define EXPECT(condition, at) ((condition) ? (void)0 : FAIL("%s fails at: %.120s", #condition, at))

void check_utf8(const char *text) {
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    CHECK(utf8);
    locale_t before = uselocale(utf8);
    EXPECT(mbstowcs(NULL, text, 0) != (size_t)-1, text);
    uselocale(before);
    freelocale(utf8);
}

size_t count_occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text += strlen(part)) count++;
    return count;
}

static int compare_strings(const void *a, const void *b) {
    return strcmp(a, b);
}

static void insert_unique(void **set, const char *start, const char *end) {
    char *key = strndup(start, (size_t)(end - start));
    if (*(char **)tsearch(key, set, compare_strings) != key) FAIL("%s is repeated", key);
}

/* Each scanner returns the place after what it read. */

static const char *scan_spaces(const char *at) {
    return at + strspn(at, " \t\r\n");
}

static const char *scan_digits(const char *at) {
    EXPECT(isdigit((unsigned char)*at), at);
    return at + strspn(at, "0123456789");
}

static const char *scan_json_number(const char *at) {
    if (*at == '-') at++;
    at = *at == '0' ? at + 1 : scan_digits(at);
    if (*at == '.') at = scan_digits(at + 1);
    if (*at == 'e' || *at == 'E') at = scan_digits(at + 1 + (at[1] == '+' || at[1] == '-'));
    return at;
}

static const char *scan_json_string(const char *at) {
    EXPECT(*at == '"', at);
    for (at++; *at != '"'; at++) {
        EXPECT((unsigned char)*at >= ' ', at);
        if (*at != '\\') continue;
        at++;
        EXPECT(*at && strchr("\"\\/bfnrtu", *at), at);
        if (*at == 'u') EXPECT(strspn(at + 1, "0123456789abcdefABCDEF") >= 4, at);
    }
    return at + 1;
}

static const char *scan_json_value(const char *at);

static const char *scan_json_container(const char *at) {
    char close = *at == '{' ? '}' : ']';
    void *keys = NULL;
    at = scan_spaces(at + 1);
    for (bool first = true; *at != close; first = false) {
        if (!first) {
            EXPECT(*at == ',', at);
            at = scan_spaces(at + 1);
        }
        if (close == '}') {
            const char *key = at;
            at = scan_json_string(key);
            insert_unique(&keys, key, at);
            at = scan_spaces(at);
            EXPECT(*at == ':', at);
            at++;
        }
        at = scan_spaces(scan_json_value(at));
    }
    tdestroy(keys, free);
    return at + 1;
}

static const char *scan_json_value(const char *at) {
    at = scan_spaces(at);
    if (*at == '{' || *at == '[') return scan_json_container(at);
    if (*at == '"') return scan_json_string(at);
    if (strncmp(at, "true", 4) == 0 || strncmp(at, "null", 4) == 0) return at + 4;
    if (strncmp(at, "false", 5) == 0) return at + 5;
    return scan_json_number(at);
}

void check_json(const char *text) {
    check_utf8(text);
    const char *end = scan_spaces(scan_json_value(text));
    EXPECT(*end == '\0', end);
}

static const char *scan_metric_name(const char *at) {
    EXPECT(isalpha((unsigned char)*at) || *at == '_', at);
    while (isalnum((unsigned char)*at) || *at == '_' || *at == ':') at++;
    return at;
}

static const char *scan_labels(const char *at) {
    for (at++; *at != '}'; at += *at == ',') {
        at = scan_metric_name(at);
        EXPECT(strncmp(at, "=\"", 2) == 0, at);
        for (at += 2; *at != '"'; at++) {
            EXPECT(*at && *at != '\n', at);
            if (*at != '\\') continue;
            at++;
            EXPECT(*at == '\\' || *at == '"' || *at == 'n', at);
        }
        at++;
        EXPECT(*at == ',' || *at == '}', at);
    }
    return at + 1;
}

size_t check_prometheus(const char *text) {
    check_utf8(text);
    void *seen = NULL;
    size_t series = 0;
    for (const char *line = text, *end; *line; line = end + 1) {
        end = strchr(line, '\n');
        EXPECT(end, line);
        if (strncmp(line, "# TYPE ", 7) == 0) insert_unique(&seen, line, scan_metric_name(line + 7));
        if (*line == '#' || line == end) continue;

        const char *at = scan_metric_name(line);
        if (*at == '{') at = scan_labels(at);
        insert_unique(&seen, line, at);
        char *after_value;
        strtod(at, &after_value);
        EXPECT(*at == ' ' && after_value == end, line);
        series++;
    }
    tdestroy(seen, free);
    return series;
}

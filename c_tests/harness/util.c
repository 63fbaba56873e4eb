#include <time.h>
#include <unistd.h>

#include "../harness.h"

char *read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) FAIL("cannot open %s", path);
    char *text = NULL;
    size_t length = 0;
    FILE *copy = open_memstream(&text, &length);
    char chunk[4096];
    for (size_t count; (count = fread(chunk, 1, sizeof chunk, file)) > 0;)
        fwrite(chunk, 1, count, copy);
    fclose(copy);
    fclose(file);
    return text;
}

size_t resident_bytes(void) {
    char *statm = read_file("/proc/self/statm");
    size_t pages;
    CHECK_EQ(sscanf(statm, "%*s %zu", &pages), 1);
    free(statm);
    return pages * (size_t)sysconf(_SC_PAGESIZE);
}

void sleep_ms(unsigned milliseconds) {
    struct timespec time = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    nanosleep(&time, NULL);
}

uint64_t random_below(uint64_t *state, uint64_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 24) % bound;
}

/* Usage: misuse MISTAKE. Makes that mistake with a host pool's block, for memcheck to report. */
#include <stdio.h>
#include <string.h>

#include <weir.h>

int main(int argc, char **argv) {
    weir_pool *pool;
    void *first, *second;
    /* The blocks would touch but for the red zones. */
    if (argc != 2 || weir_pool_create("host", NULL, &pool) != WEIR_OK ||
        weir_pool_alloc(pool, 1024, NULL, &first) != WEIR_OK ||
        weir_pool_alloc(pool, 1000, NULL, &second) != WEIR_OK)
        return 2;
    volatile char *block = first;
    memset(second, 0, 1000);

    if (strcmp(argv[1], "uninitialised") == 0 && block[5] == 'x') puts("x");
    memset(first, 0, 1024);
    if (strcmp(argv[1], "overrun") == 0) block[1024] = 1;
    if (strcmp(argv[1], "overrun-into-padding") == 0) ((volatile char *)second)[1000] = 1;
    weir_pool_free(pool, first, NULL);
    if (strcmp(argv[1], "use-after-free") == 0) block[8] = 1;

    weir_pool_free(pool, second, NULL);
    return weir_pool_destroy(pool) == WEIR_OK ? 0 : 2;
}

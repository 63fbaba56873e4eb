/* A fixed-radius neighbour search that stays within its memory.
 *
 * A user of the FRNN library ran out of memory on a 7.8 GiB card, with 6,222,091 points and 100
 * neighbours each, and the point clouds were blamed. Three habits get such a job done:
 *  - two inputs that are the same cloud share one block, through weir_pool_retain;
 *  - the grid is sized from weir_pool_available, not by a constant;
 *  - when an output does not fit, the verdict says why, and the work goes on in batches.
 *
 * That job is first rehearsed at full size on a virtual card, which has addresses but no memory.
 * Then a small one is computed and checked. Plain loops stand in for kernels, so its memory is
 * pinned or the host's; with kernels, create the pool on "cuda" and keep every Weir call as it is.
 *
 *   cc neighbour_search.c -lweir -lm
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <weir.h>

enum { NEIGHBOURS = 100, NONE = -1 };

typedef float point[3]; /* in the unit cube */

typedef struct search {
    weir_pool *pool;
    bool rehearsal; /* allocate, but touch nothing */
    int64_t count;
    float radius;
    point *queries, *cloud;
    int side;                /* of the grid, in cells at least a radius wide */
    int32_t *first, *next;   /* each cell's points, as a linked list */
    int64_t *index;          /* count x NEIGHBOURS, padded with NONE */
    int64_t pairs;
    double total_distance;
} search;

static void check(weir_status status) {
    if (status == WEIR_OK) return;
    fprintf(stderr, "neighbour_search: %s\n", weir_last_error());
    exit(EXIT_FAILURE);
}

static void *new_matrix(search *s, const char *tag, weir_dtype dtype, int64_t rows, int64_t width) {
    const int64_t shape[] = {rows, width};
    void *block;
    check(weir_pool_alloc_tensor(s->pool, tag, dtype, shape, 2, NULL, &block));
    return block;
}

/* ---- The kernels ---- */

static float distance(const point a, const point b) {
    float x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2];
    return sqrtf(x * x + y * y + z * z);
}

static int cell_along(const search *s, float coordinate) {
    return (int)fmaxf(0, fminf(coordinate * (float)s->side, (float)(s->side - 1)));
}

static int64_t cell_at(const search *s, int x, int y, int z) {
    return ((int64_t)x * s->side + y) * s->side + z;
}

static void scatter_points(search *s) {
    for (int64_t i = 0; i < s->count; i++)
        for (int axis = 0; axis < 3; axis++) s->cloud[i][axis] = (float)rand() / (float)RAND_MAX;
}

static void fill_grid(search *s) {
    for (int64_t cell = 0; cell < cell_at(s, s->side, 0, 0); cell++) s->first[cell] = NONE;
    for (int32_t i = 0; i < s->count; i++) {
        const float *p = s->cloud[i];
        int64_t cell = cell_at(s, cell_along(s, p[0]), cell_along(s, p[1]), cell_along(s, p[2]));
        s->next[i] = s->first[cell];
        s->first[cell] = i;
    }
}

/* Writes one query's row of the index and of the distances. */
static void find_neighbours(const search *s, const point query, int64_t *index, float *distances) {
    int low[3], high[3], found = 0;
    for (int axis = 0; axis < 3; axis++) {
        low[axis] = cell_along(s, query[axis] - s->radius);
        high[axis] = cell_along(s, query[axis] + s->radius);
    }
    for (int x = low[0]; x <= high[0]; x++)
        for (int y = low[1]; y <= high[1]; y++)
            for (int z = low[2]; z <= high[2]; z++)
                for (int32_t i = s->first[cell_at(s, x, y, z)]; i != NONE; i = s->next[i]) {
                    float apart = distance(query, s->cloud[i]);
                    if (apart > s->radius || found == NEIGHBOURS) continue;
                    index[found] = i;
                    distances[found++] = apart;
                }
    while (found < NEIGHBOURS) index[found++] = NONE;
}

/* The index is kept. The distances are only summed, so a batch's worth of them is enough. */
static void search_batch(search *s, int64_t start, int64_t rows, float *distances) {
    int64_t *index = s->index + start * NEIGHBOURS;
    for (int64_t row = 0; row < rows; row++)
        find_neighbours(s, s->queries[start + row], index + row * NEIGHBOURS,
                        distances + row * NEIGHBOURS);
    for (int64_t i = 0; i < rows * NEIGHBOURS; i++)
        if (index[i] != NONE) s->pairs++, s->total_distance += distances[i];
}

static void check_against_brute_force(const search *s) {
    for (int64_t query = 0; query < s->count; query += 97) {
        int expected = 0, found = 0;
        for (int64_t i = 0; i < s->count && expected < NEIGHBOURS; i++)
            expected += distance(s->queries[query], s->cloud[i]) <= s->radius;
        while (found < NEIGHBOURS && s->index[query * NEIGHBOURS + found] != NONE) found++;
        if (found == expected) continue;
        fprintf(stderr, "neighbour_search: %d neighbours found, not %d\n", found, expected);
        exit(EXIT_FAILURE);
    }
}

/* ---- The memory ---- */

static size_t available(const search *s) {
    size_t bytes;
    check(weir_pool_available(s->pool, &bytes));
    return bytes;
}

/* A coarser grid is slower but as correct, so it gets only a share of what the outputs leave. */
static void allocate_grid(search *s) {
    s->next = new_matrix(s, "grid/links", WEIR_INT32, s->count, 1);
    double affordable_cells = (double)available(s) / 8 / sizeof *s->first;
    s->side = (int)fmax(1, fmin(1 / s->radius, cbrt(affordable_cells)));
    s->first = new_matrix(s, "grid/cells", WEIR_INT32, cell_at(s, s->side, 0, 0), 1);
    printf("The grid has %d cells a side.\n", s->side);
}

/* Room for the distances of every query, or else of `*rows` at a time. */
static float *allocate_distances(search *s, int64_t *rows) {
    const int64_t shape[] = {s->count, NEIGHBOURS};
    void *block;
    *rows = s->count;
    weir_status status =
        weir_pool_alloc_tensor(s->pool, "distances", WEIR_FLOAT32, shape, 2, NULL, &block);
    if (status != WEIR_ERROR_OUT_OF_MEMORY) {
        check(status);
        return block;
    }
    printf("%s\n", weir_last_error());
    *rows = (int64_t)(available(s) / (NEIGHBOURS * sizeof(float)));
    if (*rows == 0) check(status);
    printf("Going on in batches of %lld queries.\n", (long long)*rows);
    return new_matrix(s, "distances", WEIR_FLOAT32, *rows, NEIGHBOURS);
}

static void run(const char *device, const char *options, search s) {
    printf("== %lld points on \"%s\", %s\n", (long long)s.count, device, options);
    check(weir_pool_create(device, options, &s.pool));

    /* The cloud is searched against itself. Each input has an owner, who frees it as usual. */
    s.queries = s.cloud = new_matrix(&s, "cloud", WEIR_FLOAT32, s.count, 3);
    check(weir_pool_retain(s.pool, s.queries));
    s.index = new_matrix(&s, "index", WEIR_INT64, s.count, NEIGHBOURS);
    allocate_grid(&s);
    int64_t rows;
    float *distances = allocate_distances(&s, &rows);

    if (!s.rehearsal) {
        scatter_points(&s);
        fill_grid(&s);
        for (int64_t start = 0; start < s.count; start += rows)
            search_batch(&s, start, rows < s.count - start ? rows : s.count - start, distances);
        check_against_brute_force(&s);
        printf("Found %lld pairs, %.4f apart on average.\n", (long long)s.pairs,
               s.total_distance / (double)s.pairs);
    }

    void *blocks[] = {distances, s.first, s.next, s.index, s.queries, s.cloud};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++)
        check(weir_pool_free(s.pool, blocks[i], NULL));
    check(weir_pool_destroy(s.pool));
}

int main(void) {
    /* The limit leaves the rest of the card to the CUDA context and the desktop. */
    run("virtual", "capacity=7.8GiB,limit=7GiB",
        (search){.rehearsal = true, .count = 6222091, .radius = 0.002f});
    putchar('\n');

    uint32_t gpus;
    check(weir_gpu_count(&gpus));
    run(gpus > 0 ? "pinned" : "host", "limit=52MiB", (search){.count = 50000, .radius = 0.05f});
    return EXIT_SUCCESS;
}

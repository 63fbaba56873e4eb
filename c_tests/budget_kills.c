/* Eight members take and free memory while they are killed, stopped and replaced at random.
 * $BUDGET_KILLS asks for a longer run. */
#include <sys/mman.h>

#include "budget.h"

enum { MEMBERS = 8, BLOCKS = 4, DYING = 0x80 };

/* The test's own books, which Weir does not know of. */
static struct books {
    /* A byte for each member, so that all are read at one moment: its live pages, and DYING. */
    uint64_t pages;
    uint64_t grants, refusals, moments_full;
} *books;

static void note_grant(unsigned seat, uint64_t pages) {
    uint64_t all = __atomic_add_fetch(&books->pages, pages << 8 * seat, __ATOMIC_SEQ_CST), sum = 0;
    for (; all; all >>= 8) sum += all & DYING ? 0 : all & 0xff;
    CHECK_LE(sum * PAGE, BUDGET);
    if (sum * PAGE == BUDGET) INCREMENT(books->moments_full);
    INCREMENT(books->grants);
}

static void be_member(unsigned seat, uint64_t seed) {
    /* Half of them never wait for the others. */
    weir_pool *pool = join_on_host(seat % 2 ? "limit=1GiB" : "limit=1GiB,wait=0");
    void *blocks[BLOCKS] = {NULL};
    uint64_t pages[BLOCKS];
    for (;;) {
        const size_t i = random_below(&seed, BLOCKS);
        if (blocks[i]) {
            __atomic_sub_fetch(&books->pages, pages[i] << 8 * seat, __ATOMIC_SEQ_CST);
            give(pool, blocks[i], NULL);
            blocks[i] = NULL;
            if (random_below(&seed, 4)) OK(weir_pool_trim(pool, 0));
            continue;
        }
        pages[i] = 1 + random_below(&seed, 5);
        const weir_status status = weir_pool_alloc(pool, pages[i] * PAGE, NULL, &blocks[i]);
        if (status == WEIR_OK) {
            note_grant(seat, pages[i]);
        } else {
            FAILS(status, OUT_OF_MEMORY, "budget");
            INCREMENT(books->refusals);
        }
    }
}

static pid_t start(unsigned seat, uint64_t *seed) {
    const uint64_t its_seed = random_below(seed, UINT32_MAX);
    const pid_t member = fork_member();
    if (member == 0) be_member(seat, its_seed);
    return member;
}

static void end(unsigned seat, pid_t member) {
    __atomic_or_fetch(&books->pages, (uint64_t)DYING << 8 * seat, __ATOMIC_SEQ_CST);
    kill_member(member);
    __atomic_and_fetch(&books->pages, ~((uint64_t)0xff << 8 * seat), __ATOMIC_SEQ_CST);
}

TEST(eight_members_never_pass_the_budget_and_leave_nothing) {
    const char *asked = getenv("BUDGET_KILLS");
    const unsigned kills = asked ? (unsigned)atoi(asked) : 60;
    extend_timeout(1 + kills / 200);
    books = mmap(NULL, sizeof *books, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint64_t seed = 1;
    pid_t members[MEMBERS];
    for (unsigned seat = 0; seat < MEMBERS; seat++) members[seat] = start(seat, &seed);

    for (unsigned done = 0; done < kills; done++) {
        const unsigned seat = (unsigned)random_below(&seed, MEMBERS);
        if (random_below(&seed, 4) == 0) kill(members[seat], SIGSTOP);
        /* The rest go on, wherever that one has stopped. */
        const uint64_t awaited =
            LOAD(books->grants) + LOAD(books->refusals) + 1 + random_below(&seed, 100);
        AWAIT(LOAD(books->grants) + LOAD(books->refusals) >= awaited);
        end(seat, members[seat]);
        members[seat] = start(seat, &seed);
    }
    for (unsigned seat = 0; seat < MEMBERS; seat++) end(seat, members[seat]);

    CHECK(books->grants > 0 && books->refusals > 0);
    check_no_members();
    take(join_on_host("limit=1GiB,wait=0"), BUDGET, NULL);
    if (asked)
        printf("%u kills, %zu grants (%zu filled the budget), %zu refusals\n", kills,
               (size_t)books->grants, (size_t)books->moments_full, (size_t)books->refusals);
}

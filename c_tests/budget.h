/* What the tests of budgets share. */
#ifndef BUDGET_H
#define BUDGET_H

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define BUDGET (64 * MiB)
#define BUDGET_PATH scratch_path("budget")

static inline weir_pool *join_on_host(const char *options) {
    OK(weir_budget_join("host", BUDGET_PATH, BUDGET));
    return new_pool_on("host", options);
}

/* A child that does not outlive the test. */
static inline pid_t fork_member(void) {
    fflush(stdout);
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static inline void kill_member(pid_t member) {
    int status;
    CHECK_EQ(kill(member, SIGKILL), 0);
    CHECK_EQ(waitpid(member, &status, 0), member);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static inline void check_no_members(void) {
    char *text;
    OK(weir_budget_report(BUDGET_PATH, WEIR_FORMAT_TEXT, &text));
    CHECK_STR(text, "The budget has no members.\n");
    weir_string_free(text);
}

#endif

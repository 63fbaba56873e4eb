// Child processes whose output is read to its end.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>

// Runs `body` in a child process and returns what it wrote to the descriptor that it is given.
// Throws `failure` unless the body returns 0.
inline std::string output_of(const std::function<int(int)> &body, const std::string &failure) {
    int ends[2], status;
    pid_t child;
    if (pipe(ends) || (child = fork()) < 0) throw std::runtime_error("cannot start a process");
    if (child == 0) {
        try {
            _exit(body(ends[1]));
        } catch (const std::exception &error) {
            fprintf(stderr, "replay: %s\n", error.what());
            _exit(1);
        }
    }
    close(ends[1]);
    std::string text;
    char buffer[1 << 16];
    for (ssize_t n; (n = read(ends[0], buffer, sizeof buffer)) > 0;) text.append(buffer, n);
    close(ends[0]);
    if (waitpid(child, &status, 0) < 0 || status) throw std::runtime_error(failure);
    return text;
}

// The child loads its own driver and contender.
inline std::string in_fresh_process(const std::function<std::string()> &work) {
    return output_of([&](int out) { return dprintf(out, "%s", work().c_str()) < 0; },
                     "the contender's process failed");
}

#!/usr/bin/env bash
# command.sh WEIR PROGRAMS CUDARC_EXAMPLE [FILTER]: tests `weir run` and `weir top` as a user would.
# shellcheck disable=SC2016  # the inner shells expand these
set -uo pipefail
weir=$1 programs=$2 on_cudarc=$3 filter=${4:-}
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
unset "${!WEIR_@}" LD_PRELOAD
export REAL_DRIVER=$programs/driver/libcuda.so.1 LD_LIBRARY_PATH=$programs/driver
export XDG_CACHE_HOME=$work/cache SIMCUDA_ABORT=1 SIMCUDA_TEARDOWN=1

fail() {
    echo "line ${BASH_LINENO[-3]}: $*"
    tail -n 20 out err
    exit 1
}

# ends_with STATUS COMMAND...: leaves its output in the files out and err.
ends_with() {
    timeout 60 "${@:2}" >out 2>err
    local status=$?
    [[ $status == "$1" ]] || fail "status $status, not $1"
}
run() { ends_with 0 "$weir" run "$@"; }
prints() { [[ $(<out) == "$1" ]] || fail "the output is not: $1"; }
has() { grep -Eq -- "$2" "$1" || fail "$1 lacks: $2"; }
lacks() { ! grep -Eq -- "$2" "$1" || fail "$1 has: $2"; }
counts() { [[ $(grep -Ec -- "$3" "$2") == "$1" ]] || fail "$2 has not $1 of: $3"; }
await() {
    for _ in {1..1000}; do
        "$@" 2>/dev/null && return
        sleep 0.01
    done
    fail "never: $*"
}

# replays FOLDER PEAK_MIB. Each of these logs ends in a refusal, which the replay must find.
replays() {
    local log
    for log in "$1"/*; do
        ends_with 1 "$weir" replay --json "$log"
        has out '"cause": "process_limit"'
        has out "\"peak_allocated_bytes\": $(($2 << 20))\b"
    done
}

test_each_way_to_the_driver_is_held_to_a_limit() {
    local way
    for way in linked linked-by-rpath opened "opened libcuda.so" asked; do
        rm -rf logs
        # shellcheck disable=SC2086
        run --limit 100MiB --log logs -- "$programs"/fill-$way
        prints "96 of 100 MiB, 4 free"
        has err "12.00 MiB too low"
        has err "Largest holders: .* from load_weights \(fill.c:[0-9]+\) called by main"
        has err "^weir: process [0-9]+ \(fill-.*\): peak 96.00 MiB on GPU 0, 2 requests refused$"
        replays logs 96
    done
}

test_a_rust_program_on_cudarc_is_held_to_a_limit() {
    run --limit 256MiB --log logs -- "$on_cudarc"
    prints "256 MiB of 256 MiB"
    has err "Largest holders: .* from plain_cudarc::main"
    replays logs 256
}

test_children_are_held_wherever_they_go() {
    mkdir elsewhere
    run --limit 50MiB --log logs -- sh -c 'cd elsewhere; "$0"/fill-linked; "$0"/fill-asked;
        LD_LIBRARY_PATH= "$0"/fill-opened; LD_PRELOAD= "$0"/fill-linked' "$programs"
    counts 4 out "^48 of 50 MiB, 2 free$"
    counts 4 err ": peak 48.00 MiB"
    counts 4 <(ls logs) csv
    replays logs 48
}

test_with_no_limit_it_only_counts_and_explains() {
    SIMCUDA_MEMORY=$((200 << 20)) run "$programs/fill-linked"
    prints "192 of 200 MiB, 8 free"
    has err "the device is full"
    has err "peak 192.00 MiB"
}

test_a_share_is_of_the_real_card() {
    export SIMCUDA_MEMORY=$((400 << 20))
    run --limit 25% "$programs/fill-linked"
    prints "96 of 100 MiB, 4 free"
    run --budget budget:25% "$programs/fill-linked"
    prints "96 of 100 MiB, 4 free"
}

test_what_is_counted() {
    run --limit 64MiB "$programs/tests" --no-skips counting/
    has err "^weir: not counted: managed memory; the allocation nodes of graphs$"
}

test_what_a_pool_promises() {
    run --pool --limit 64MiB "$programs/tests" --no-skips pooling/
    has err "run this program without --pool"
    run --pool --limit 100MiB --log logs "$programs/fill-asked"
    prints "96 of 100 MiB, 4 free"
    has err "Largest holders: .* from load_weights"
    replays logs 96
}

test_a_program_that_uses_weir_is_counted_once() {
    local tests
    for tests in "$programs"/tests{,-static}; do
        run --limit 64MiB "$tests" --no-skips own_pools
        has err "peak 64.00 MiB"
        run --limit 50% "$tests" --no-skips a_share_is_of_the_whole_card
        run "$tests" --no-skips has_only_its_own_pool
        has err "peak 40.00 MiB"
        run --budget budget:64MiB "$tests" --no-skips joins_the_budget_itself
        has err "peak 64.00 MiB"
    done
}

test_exit_handlers_may_allocate_and_free() {
    run --limit 64MiB "$programs/tests" --no-skips allocates_at_exit
    run --pool "$programs/tests" --no-skips allocates_at_exit
}

test_kernels() {
    run --kernels "$programs/tests" --no-skips launches_kernels
    has err "^Kernels on cuda:0: 3 measured"
    has err " 3 +5.00 us .*kernel/spin"
    run "$programs/tests" --no-skips launches_kernels
    lacks err spin
    run --kernels "$programs/fill-linked"
    lacks err "no kernel table"
    ends_with 1 "$weir" run --kernels "$programs/tests" is_killed
    has err "no kernel table"
}

test_a_process_that_is_killed_leaves_its_peak() {
    ends_with 1 "$weir" run "$programs/tests" is_killed
    has err "peak 24.00 MiB"
}

test_only_the_first_verdicts_and_the_last_are_shown() {
    run --limit 64MiB "$programs/tests" --no-skips probes_for_room
    counts 4 err "too low"
    has err "18 requests refused"
    has err "^The last refusal: .* 2.00 MiB too low"
}

test_it_says_if_the_program_never_came_through() {
    run sh -c 'cat /proc/$$/maps'
    has err "never came through"
    lacks out "libweir\.so"
    run --limit 100MiB "$programs/fill-opened" "$REAL_DRIVER"
    has err "never came through"
    run "$programs/fill-opened"
    lacks err "never came through"
}

test_status_streams_and_arguments_pass() {
    ends_with 7 "$weir" run sh -c 'cat; printf "%s|" "$@"; echo oops >&2; echo third >&3; exit 7' \
        sh --pool "" "a b" <<<input 3>third
    prints $'input\n--pool||a b|'
    has err "^oops$"
    has third third
    ends_with 127 "$weir" run ./missing
    ends_with 126 "$weir" run ./third
    env --ignore-signal=CHLD,HUP --block-signal=USR2 grep '^Sig[IB]' /proc/self/status >alone
    ends_with 0 env --ignore-signal=CHLD,HUP --block-signal=USR2 "$weir" run grep '^Sig[IB]' /proc/self/status
    prints "$(<alone)"
}

test_a_pipe_ends_when_the_program_closes_it() {
    "$weir" run sh -c 'exec >&-; until [ -e seen ]; do sleep 0.01; done' 2>err |
        { timeout 10 cat && touch ended; touch seen; }
    [[ -e ended ]] || fail "the pipe stayed open"
}

has_ended() { ! grep -q '^State:.[^Z]' "/proc/$1/status"; }

test_signals_pass_both_ways() {
    local signal
    for signal in TERM HUP USR1; do
        rm -f pid
        "$weir" run sh -c 'trap "exit 9" $0; echo $$ >pid; while :; do sleep 0.01; done' $signal 2>err &
        await test -s pid
        kill -$signal $!
        wait $!
        [[ $? == 9 ]] || fail "$signal did not arrive"
    done

    # Only a death by the signal, and no exit code, makes xargs give 125.
    ends_with 125 xargs "$weir" run sh -c 'kill -TERM $$' </dev/null
    has err "terminated by signal 15"

    rm pid
    TMPDIR=$PWD "$weir" run sh -c 'echo $$ >pid; exec sleep 30' 2>err &
    await test -s pid
    { kill -KILL $! && wait $!; } 2>/dev/null
    await has_ended "$(<pid)"
}

# The terminal signals the whole group itself, so a program that has left it hears nothing.
test_an_interrupt_from_the_terminal_is_not_sent_again() {
    export weir
    echo 'trap "echo interrupted" INT; touch ready; until [ -e over ]; do sleep 0.01; done' >program
    { await test -e ready; printf '\3'; sleep 0.3; touch over; } |
        timeout 60 script -qec 'exec env --default-signal "$weir" run setsid sh program' /dev/null >out
    has out "never came through"
    lacks out interrupted
}

# In the background, until the descriptor `hold` is closed.
start_member() {
    exec {hold}> >(exec "$weir" run --budget budget:100MiB "$programs/tests" holds_40 >member 2>&1)
    await grep -q holding member
}

test_programs_share_a_budget() {
    start_member
    run --budget budget:100MiB "$programs/fill-asked"
    prints "48 of 100 MiB, 12 free"
    has err "Members of the budget: this process [0-9]+ \(fill-asked\) 48.00 MiB; process [0-9]+ \(tests\) 40.00 MiB"
    WEIR_BUDGET=budget:100MiB run --pool "$programs/fill-linked"
    prints "48 of 100 MiB, 12 free"
    ends_with 1 "$weir" run --budget budget:200MiB "$programs/fill-asked"
    has err "refusing memory on GPU 0: .*chosen 100.00 MiB"
    exec {hold}>&-
    await grep -q "peak 40.00 MiB" member
    run --budget budget:100MiB "$programs/fill-asked"
    prints "96 of 100 MiB, 4 free"
}

test_top() {
    ends_with 2 "$weir" top
    has err "name the budget's file"
    ends_with 2 "$weir" top budget
    has err "No such file"
    start_member
    ends_with 0 "$weir" top budget
    has out "^GPU-[-0-9a-f]+: 40.00 MiB of 100.00 MiB$"
    has out "40.00 MiB +- +[0-9]+ +tests$"
    WEIR_BUDGET=budget:100MiB ends_with 0 "$weir" top --json
    has out '"held_bytes": 41943040'

    export weir
    script -qec '"$weir" top --plain budget' /dev/null >plain </dev/null
    lacks plain $'\e'
    script -qec 'echo $$ >pid; exec "$weir" top budget' /dev/null >live </dev/null {hold}>&- &
    await grep -q "40.00 MiB" live
    exec {hold}>&-
    await grep -q "no members" live
    kill "$(<pid)"
    has live $'\e\[H'
}

# refuses TEXT OPTION...
refuses() {
    ends_with 125 "$weir" run "${@:2}" touch ran
    has err "$1"
    [[ ! -e ran ]] || fail "it ran"
}

test_bad_settings_stop_it_before_it_starts() {
    echo notes >notes
    refuses "--limit: .*8GiB" --limit 8G
    refuses "leaves the program nothing" --limit 0
    refuses "--budget: give a file and a size" --budget 8GiB
    refuses "is missing" --budget no/folder:8GiB
    refuses "name a new file" --budget notes:8GiB
    refuses "cannot make the folder" --log notes/logs
    refuses "inside a .weir run. already" "$weir" run
    WEIR_GPU_LIMIT=1GiB refuses "can only lower it" --limit 2GiB
    WEIR_BUDGET=a:1GiB refuses "cannot replace it" --budget b:1GiB
    mkdir broken && touch broken/libcuda.so.1
    LD_LIBRARY_PATH=broken refuses "no CUDA driver"
    WEIR_GPU_LIMIT=1GiB run --limit 32MiB "$programs/fill-linked"
    prints "32 of 32 MiB, 0 free"
}

test_it_needs_no_cache_and_trusts_none_that_others_can_write() {
    XDG_CACHE_HOME="$PWD/my cache" run --limit 32MiB "$programs/fill-linked"
    prints "32 of 32 MiB, 0 free"
    export XDG_CACHE_HOME=$PWD/cache
    run printenv LD_PRELOAD
    has out "^$PWD/cache/"
    chmod 777 cache/weir/run/*
    run printenv LD_PRELOAD
    lacks out "^$PWD/cache/"
}

passed=0 failed=0
for test in $(compgen -A function test_ | grep -- "$filter"); do
    mkdir "$work/$test"
    if (cd "$work/$test" && touch out err && $test); then
        passed=$((passed + 1))
    else
        echo "FAIL $test"
        failed=$((failed + 1))
    fi
done
echo "weir run: $passed passed, $failed failed"
((passed > 0 && failed == 0))

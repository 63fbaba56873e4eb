// A lagging device: when work completes, and what counts as a wait.
#include "harness.h"

constexpr CUresult NOT_READY = CUDA_ERROR_NOT_READY;

static simcuda_waits waits() {
    simcuda_waits out;
    OK(simcuda_get_waits(&out));
    return out;
}

static void steps(int count) {
    while (count--) OK(simcuda_step());
}

// Runs a kernel and returns an event that follows it.
static CUevent after_work(CUstream on) {
    OK(simcuda_kernel(on, nullptr, 1, 0, 0));
    return recorded(on);
}

TEST(lagging_work_completes_after_exactly_that_many_steps) {
    OK(simcuda_set_lag(3));
    CUevent done = after_work(stream());
    for (int step = 0; step < 3; step++) {
        EQUAL(cuEventQuery(done), NOT_READY);
        steps(1);
    }
    OK(cuEventQuery(done));
    CHECK(!waits().blocked && !waits().polled && !waits().stalled_steps && !waits().steps_waited);
}

TEST(lag_does_not_delay_a_record_beyond_the_work_before_it) {
    OK(simcuda_set_lag(3));
    CUstream s = stream();
    OK(cuEventQuery(recorded(s)));
    after_work(s);
    steps(2);
    CUevent late = recorded(s);
    EQUAL(cuEventQuery(late), NOT_READY);
    steps(1);
    OK(cuEventQuery(late));
}

TEST(lag_counts_no_wait_for_one_look_at_each_event) {
    OK(simcuda_set_lag(9));
    CUstream s = stream();
    for (int i = 0; i < 4; i++) EQUAL(cuEventQuery(after_work(s)), NOT_READY);
    EQUAL(cuStreamQuery(s), NOT_READY);
    EQUAL(waits().polled, 0);
}

TEST(lag_counts_a_poll_and_catches_up_no_further) {
    OK(simcuda_set_lag(10));
    steps(20);
    CUstream s = stream();
    CUevent first = after_work(s), elsewhere = after_work(stream());
    steps(4);
    CUevent second = after_work(s);
    EQUAL(cuEventQuery(first), NOT_READY);
    OK(cuEventQuery(first));
    OK(cuEventQuery(first));
    CHECK(waits().polled == 1 && waits().steps_waited == 6);
    EQUAL(cuEventQuery(second), NOT_READY);
    EQUAL(cuEventQuery(elsewhere), NOT_READY);

    EQUAL(cuStreamQuery(s), NOT_READY);
    OK(cuStreamQuery(s));
    CHECK(waits().polled == 2 && waits().stalled_steps == 1 && waits().steps_waited == 10);
    EQUAL(waits().blocked, 0);
}

TEST(lag_counts_a_blocking_call_only_if_work_is_pending) {
    OK(simcuda_set_lag(10));
    steps(20);
    CUstream a = stream(), b = stream();
    OK(cuStreamWaitEvent(b, after_work(a), 0));
    CUevent later = after_work(a);
    OK(cuStreamSynchronize(b));
    OK(cuStreamSynchronize(b));
    CHECK(waits().blocked == 1 && waits().steps_waited == 10);
    EQUAL(cuEventQuery(later), NOT_READY);
    steps(1);
    OK(cuMemFree_v2(alloc(64)));
    CHECK(waits().blocked == 2 && waits().stalled_steps == 2 && waits().polled == 0);
}

TEST(lag_does_not_let_a_poll_release_held_work) {
    OK(simcuda_set_lag(2));
    CUstream s = stream();
    OK(simcuda_hold(s));
    CUevent done = after_work(s);
    for (int i = 0; i < 3; i++) EQUAL(cuEventQuery(done), NOT_READY);
    steps(5);
    EQUAL(cuEventQuery(done), NOT_READY);
    OK(simcuda_release(s));
    OK(cuEventQuery(done));
}

TEST(lag_that_runs_out_orders_nothing) {
    OK(simcuda_set_lag(1));
    CUdeviceptr ptr = alloc(64);
    OK(run_writer(stream(), ptr));
    steps(5);
    FIRES(run_writer(stream(), ptr), 0, "race");
}

TEST(lag_of_zero_completes_everything_and_restarts_the_counts) {
    OK(simcuda_set_lag(100));
    CUstream s = stream();
    CUdeviceptr ptr = alloc(64);
    OK(cuEventSynchronize(after_work(s)));
    OK(cuMemsetD8Async(ptr, 7, 64, s));
    EQUAL(cuStreamQuery(s), NOT_READY);
    OK(simcuda_set_lag(0));
    OK(cuStreamQuery(s));
    EQUAL(word_at(ptr), 0x07070707);
    CHECK(!waits().blocked && !waits().polled);
}

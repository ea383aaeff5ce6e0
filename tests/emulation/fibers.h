// The quick scheduler, built as a library: one block after another, its threads taking turns.
// Fibers are made once, and switched by long jumps, because ucontext asks the kernel every time.

#include <ucontext.h>

#include <mutex>

#define PER_THREAD  // a fiber moves between threads, and one launch runs at a time
#include "device.h"

enum State { READY, AT_BARRIER, DONE };

struct Fiber {
    Thread thread;
    State state;
    void* resume[5];
    alignas(16) char stack[1 << 15];
};

static Fiber fibers[1024], *running;
static void* scheduler[5];
static int mailboxes[32][2][32];
static std::mutex one_launch;

[[gnu::noipa]] static void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] static void switch_to(void** to, void** from) {
    if (!__builtin_setjmp(from)) jump(to);
}

static void pause_as(State state) {
    running->state = state;
    switch_to(scheduler, running->resume);
}

// All lanes reach the same meetings, so they have all arrived when the turn comes round again.
static void meet_warp() { pause_as(READY); }

static void __syncthreads() { pause_as(AT_BARRIER); }

[[gnu::noipa]] static void enter(ucontext_t* context) { setcontext(context); }

static void live() {
    for (;;) {
        pause_as(DONE);
        entry(self->launch->arguments);
    }
}

[[gnu::noipa]] static void start(Fiber* fiber) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber->stack, 0, sizeof fiber->stack};
    makecontext(&context, live, 0);
    running = fiber;
    if (!__builtin_setjmp(scheduler)) enter(&context);
}

// Runs a warp until each of its lanes has ended or waits at a barrier.
static void run_warp(Fiber* lanes) {
    for (bool goes_on = true; goes_on;) {
        goes_on = false;
        for (Fiber* lane = lanes; lane < lanes + 32; ++lane) {
            if (lane->state != READY) continue;
            self = &(running = lane)->thread;
            switch_to(lane->resume, scheduler);
            goes_on |= lane->state == READY;
        }
    }
}

extern "C" void run(unsigned blocks, unsigned threads, size_t shared_bytes,
                    const long long* arguments) {
    const std::lock_guard<std::mutex> lock(one_launch);
    const Launch launch = {blocks, threads, shared_bytes, arguments};
    for (static unsigned n_started = 0; n_started < threads; ++n_started) start(&fibers[n_started]);
    const FlushToZero flush;
    for (unsigned block = 0; block < blocks; ++block) {
        void* const shared = new_shared_memory(shared_bytes);
        for (unsigned i = 0; i < threads; ++i) {
            fibers[i].thread = {{i}, {block}, &launch, shared, mailboxes[i / 32], 0};
            fibers[i].state = READY;
        }
        for (bool goes_on = true; goes_on;) {
            for (unsigned first = 0; first < threads; first += 32) run_warp(fibers + first);
            goes_on = false;
            for (Fiber* fiber = fibers; fiber < fibers + threads; ++fiber)
                if (fiber->state == AT_BARRIER) fiber->state = READY, goes_on = true;
        }
        free(shared);
    }
}

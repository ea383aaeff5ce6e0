// The quick scheduler, built as a library: one warp after another, its lanes taking turns.

#include <ucontext.h>

#include "device.h"

struct Warp {
    Thread lanes[32];
    ucontext_t contexts[32], scheduler;
    int mailboxes[2][32];
    alignas(16) char stacks[32][1 << 16];
};

static thread_local Warp* running;

// All lanes reach the same meetings, so they have all arrived when the turn comes round again.
static void meet_warp() {
    const unsigned lane = threadIdx.x % 32;
    swapcontext(&running->contexts[lane], &running->contexts[(lane + 1) % 32]);
    self = &running->lanes[lane];
}

static void run_lane(int lane) {
    self = &running->lanes[lane];
    entry(self->launch->arguments);
}

extern "C" void run(unsigned blocks, unsigned threads, size_t shared_bytes,
                    const long long* arguments) {
    const Launch launch = {blocks, threads, shared_bytes, arguments};
    const FlushToZero flush;
    Warp* const warp = running = new Warp;
    for (unsigned block = 0; block < blocks; ++block) {
        void* const shared = new_shared_memory(shared_bytes);
        for (unsigned first = 0; first < threads; first += 32) {
            for (unsigned lane = 0; lane < 32; ++lane) {
                warp->lanes[lane] = {{first + lane}, {block}, &launch, shared, warp->mailboxes, 0};
                ucontext_t* const context = &warp->contexts[lane];
                getcontext(context);
                context->uc_stack.ss_sp = warp->stacks[lane];
                context->uc_stack.ss_size = sizeof warp->stacks[lane];
                context->uc_link = lane < 31 ? context + 1 : &warp->scheduler;
                makecontext(context, (void (*)())run_lane, 1, lane);
            }
            swapcontext(&warp->scheduler, &warp->contexts[0]);
        }
        free(shared);
    }
    delete warp;
}

// The scheduler for sanitizers, built as a program: every CUDA thread is a real one, all at once.
//
// Standard input holds 64-bit integers: blocks, threads, shared bytes, and the numbers of
// allocations and arguments; each allocation's size and then its bytes; and for each argument an
// allocation and an offset, or -1 and a number. The allocations' bytes return on standard output.

#include <pthread.h>

#include "device.h"

struct Warp {
    pthread_barrier_t barrier;
    int mailboxes[2][32];
};

static Warp* warps;
static pthread_barrier_t finish, *blocks;

static void meet_warp() {
    pthread_barrier_wait(&warps[(blockIdx.x * blockDim.x + threadIdx.x) / 32].barrier);
}

static void __syncthreads() { pthread_barrier_wait(&blocks[blockIdx.x]); }

static void* run_thread(void* thread) {
    self = (Thread*)thread;
    const FlushToZero flush;
    entry(self->launch->arguments);
    pthread_barrier_wait(&finish);  // the thread sanitizer soon forgets threads that have ended
    return nullptr;
}

static void run(const Launch& launch) {
    const unsigned count = launch.blocks * launch.threads;
    Thread* const threads = new Thread[count];
    pthread_t* const handles = new pthread_t[count];
    warps = new Warp[count / 32];
    blocks = new pthread_barrier_t[launch.blocks];
    pthread_barrier_init(&finish, nullptr, count);
    void* shared = nullptr;
    for (unsigned i = 0; i < count; ++i) {
        const unsigned index = i % launch.threads, block = i / launch.threads;
        if (index == 0) shared = new_shared_memory(launch.shared_bytes);
        if (index == 0) pthread_barrier_init(&blocks[block], nullptr, launch.threads);
        if (i % 32 == 0) pthread_barrier_init(&warps[i / 32].barrier, nullptr, 32);
        threads[i] = {{index}, {block}, &launch, shared, warps[i / 32].mailboxes, 0};
        if (pthread_create(&handles[i], nullptr, run_thread, &threads[i])) abort();
    }
    for (unsigned i = 0; i < count; ++i) pthread_join(handles[i], nullptr);
}

static void* read_bytes(void* target, size_t size) {
    if (fread(target, 1, size, stdin) != size) abort();
    return target;
}

static long long read_number() {
    long long number;
    return *(long long*)read_bytes(&number, sizeof number);
}

int main() {
    long long arguments[32], sizes[32];
    void* allocations[32];
    const Launch launch = {(unsigned)read_number(), (unsigned)read_number(), (size_t)read_number(),
                           arguments};
    const long long n_allocations = read_number(), n_arguments = read_number();
    for (int i = 0; i < n_allocations; ++i) {
        sizes[i] = read_number();
        allocations[i] = read_bytes(malloc(sizes[i]), sizes[i]);
    }
    for (int i = 0; i < n_arguments; ++i) {
        const long long allocation = read_number();
        arguments[i] = read_number() + (allocation < 0 ? 0 : (long long)allocations[allocation]);
    }
    run(launch);
    for (int i = 0; i < n_allocations; ++i) fwrite(allocations[i], 1, sizes[i], stdout);
}

// The part of CUDA C++ that the kernels use, for a host compiler.
// A scheduler, fibers.h or threads.h, supplies `meet_warp` and `__syncthreads`, and runs the threads.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <utility>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#ifndef PER_THREAD
#define PER_THREAD thread_local
#endif

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct Index { unsigned x; };

struct Launch {
    unsigned blocks, threads;
    size_t shared_bytes;
    const long long* arguments;  // each begins with a number or an address
};

struct Thread {
    Index index, block;
    const Launch* launch;
    void* shared;
    int (*mailboxes)[32];  // the warp's two, used in turn, so that a shuffle needs one meeting
    int turn;
};

static PER_THREAD Thread* self;

#define threadIdx (self->index)
#define blockIdx (self->block)
#define blockDim (Index{self->launch->threads})
#define gridDim (Index{self->launch->blocks})

static void entry(const long long* arguments);  // calls the kernel; it follows the kernel's source
static void meet_warp();
static void __syncthreads();

// Exactly the bytes that were asked for, holding no zeros to rely on.
static void* new_shared_memory(size_t bytes) { return memset(malloc(bytes), 0x7f, bytes); }

// Treats subnormal inputs and results as zero while it lives, as the GPU does under CuPy.
struct FlushToZero {
#if defined(__x86_64__)
    const unsigned saved = _mm_getcsr();
    FlushToZero() { _mm_setcsr(saved | 0x8040); }
    ~FlushToZero() { _mm_setcsr(saved); }
#else
    const unsigned saved = __builtin_aarch64_get_fpcr();
    FlushToZero() { __builtin_aarch64_set_fpcr(saved | 1 << 24); }
    ~FlushToZero() { __builtin_aarch64_set_fpcr(saved); }
#endif
};

template <class... Parameters>
void call(void (*kernel)(Parameters...), const long long* arguments) {
    [&]<size_t... i>(std::index_sequence<i...>) {
        kernel(*(Parameters*)&arguments[i]...);
    }(std::index_sequence_for<Parameters...>{});
}

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a * (1.0f / b); }  // inexact, like the real one
inline float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __int2float_rn(int x) { return (float)x; }
inline int __float2int_rz(float x) { return (int)x; }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

// A misaligned vector access faults on a GPU, so it must here too, with or without sanitizers.
template <class T>
T* aligned(T* address) {
    if ((size_t)address % sizeof(T)) {
        fputs("misaligned address\n", stderr);
        abort();
    }
    return address;
}

template <class T>
T __ldg(const T* address) { return *aligned(address); }

inline int __ldcg(const int* address) { return __atomic_load_n(address, __ATOMIC_RELAXED); }

template <class T>
void __stcs(T* address, T value) { *aligned(address) = value; }

template <class T>
T atomicAdd(T* address, T value) {
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

inline void atomicOr(int* address, int value) { __atomic_fetch_or(address, value, __ATOMIC_RELAXED); }

inline void atomicMin(unsigned long long* address, unsigned long long value) {
    unsigned long long seen = __atomic_load_n(address, __ATOMIC_RELAXED);
    while (value < seen && !__atomic_compare_exchange_n(address, &seen, value, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

inline int __shfl_sync(unsigned, int value, int lane) {
    int* const mailbox = self->mailboxes[self->turn ^= 1];
    mailbox[threadIdx.x % 32] = value;
    meet_warp();
    return mailbox[lane];
}

inline int __shfl_xor_sync(unsigned mask, int value, int distance) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

// Whole episodes, a thread each. sbbgpu/episodes/cuda.py puts the operators, the task's `sense`,
// `advance` and `finish`, and the constants in front of this file.
//
// A warp plays one tree, so its threads part ways only where they defer to different teams. The
// state stays in registers. Tapes index features and slots, so those lie in local memory.

INLINE float operand(const float* values, int kind, int field, float latest) {
    if (kind == PREVIOUS) return latest;
    if (kind == CONSTANT) return __uint_as_float(field);
    return values[kind == FEATURE ? field : N_FEATURES + field];
}

// Runs one team's tape, which sbbgpu/programs/tape.py describes.
INLINE int best_seat(const int4* at, float* values) {
    float latest = 0.0f, best = 0.0f, choice = 0.0f;
    for (;; ++at) {
        const int4 step = __ldg(at);
        const int op = step.x & 255;
        const float a = operand(values, step.x >> 8 & 15, step.y, latest);
        const float b = operand(values, step.x >> 12 & 15, step.z, latest);
        switch (op) {
#define RUN(opcode, function)                             \
    case opcode:                                          \
        latest = function(a, b, __uint_as_float(step.w)); \
        break;
            FOR_OPERATORS(RUN)
            case OPEN:
                best = a;
                choice = b;
                break;
            case OFFER:
                offer(a, b, best, choice);
                break;
            default:
                return __float2int_rz(choice);
        }
        if (step.x >> 16 >= 0) values[N_FEATURES + (step.x >> 16)] = latest;
    }
}

// `starts` is (STATE_SIZE, n_starts), and `results` (N_RESULTS, n_roots, n_starts).
extern "C" __global__ void play(const int4* steps, const long long* firsts, const int* actions,
                                int* has_won, const long long* roots, long long n_roots,
                                const float* starts, long long n_starts, float* results) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long width = (n_starts + 31) / 32 * 32;
    const long long tree = thread / width, start = thread % width;
    if (tree >= n_roots || start >= n_starts) return;

    float state[STATE_SIZE + 1];  // the last is the action going in, and the ending coming out
    float values[N_FEATURES + N_SLOTS];
#pragma unroll
    for (int i = 0; i < STATE_SIZE; ++i) state[i] = starts[i * n_starts + start];
    do {
        sense(state, values);
        int action = ~(int)roots[tree];
        while (action < 0) {
            const int seat = best_seat(steps + firsts[~action], values);
            if (!__ldcg(has_won + seat)) atomicOr(has_won + seat, 1);
            action = actions[seat];
        }
        state[STATE_SIZE] = __int2float_rn(action);
        float next[STATE_SIZE + 1];
        advance(state, next);
#pragma unroll
        for (int i = 0; i <= STATE_SIZE; ++i) state[i] = next[i];
    } while (state[STATE_SIZE] == 0.0f);

    float outcome[N_RESULTS];
    finish(state, outcome);
#pragma unroll
    for (int i = 0; i < N_RESULTS; ++i)
        results[(i * n_roots + tree) * n_starts + start] = outcome[i];
}

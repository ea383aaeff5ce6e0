// The tape interpreter. sbbgpu/programs/tape.py describes the steps.
// cuda_source.py puts the operators, the auction, the measures and the constants in front of it.
//
// A warp runs its own part of the tape on a tile of 32 * POINTS points, so dispatch never diverges
// and costs little per point. The warps of a block take the same tile, and share its features
// through L1. The latest result and the auction stay in registers. Slots lie in shared memory,
// where a thread touches only its own values, so there is no barrier.

constexpr int QUADS = POINTS / 4;  // a lane holds points 4 * lane + 128 * quad + (0 to 3)
constexpr int TILE = 32 * POINTS;
constexpr unsigned ALL_LANES = 0xffffffffu;

using Values = float[POINTS];

#define FOR_POINTS _Pragma("unroll") for (int i = 0; i < POINTS; ++i)
#define FOR_QUADS _Pragma("unroll") for (int q = 0; q < QUADS; ++q)
#define FOR_FOUR _Pragma("unroll") for (int i = 0; i < 4; ++i)

struct Step {
    int4 raw;

    INLINE int op() const { return raw.x & 255; }
    INLINE int a_kind() const { return raw.x >> 8 & 15; }
    INLINE int b_kind() const { return raw.x >> 12 & 15; }
    INLINE int dest() const { return raw.x >> 16; }
    INLINE int a() const { return raw.y; }
    INLINE int b() const { return raw.z; }
    INLINE float k() const { return __uint_as_float(raw.w); }
};

// Where a thread finds its first quad of slot 0 and of feature 0.
struct Memory {
    float4* slots;
    const char* features;
    long long pitch;  // bytes from one row of a table to the next
};

INLINE void unpack(Values& values, int q, float4 quad) {
    values[4 * q] = quad.x;
    values[4 * q + 1] = quad.y;
    values[4 * q + 2] = quad.z;
    values[4 * q + 3] = quad.w;
}

INLINE float4 pack(const Values& values, int q) {
    return make_float4(values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]);
}

INLINE void read_feature(Values& values, unsigned feature, const Memory& memory) {
    const float4* const row = (const float4*)(memory.features + feature * memory.pitch);
    FOR_QUADS unpack(values, q, row[32 * q]);  // not __ldg: a launch may update its own table
}

INLINE void read_slot(Values& values, int slot, const Memory& memory) {
    FOR_QUADS unpack(values, q, memory.slots[slot * (TILE / 4) + 32 * q]);
}

// The latest result or a constant. The arithmetic is exact, as values are clean; plain copies
// would be hoisted above the branches, and run in every step.
INLINE void read_register(Values& values, int kind, int field, const Values& latest) {
    const float scale = kind == CONSTANT ? 0.0f : 1.0f;
    const float offset = kind == CONSTANT ? __uint_as_float(field) : 0.0f;
    FOR_POINTS values[i] = __fmaf_rn(latest[i], scale, offset);
}

INLINE void fetch(Values& values, int kind, int field, const Memory& memory, const Values& latest) {
    if (kind == FEATURE) read_feature(values, field, memory);
    else if (kind == SLOT) read_slot(values, field, memory);
    else read_register(values, kind, field, latest);
}

INLINE void write_slot(const Values& values, int slot, const Memory& memory) {
    if (slot >= 0) {
        FOR_QUADS memory.slots[slot * (TILE / 4) + 32 * q] = pack(values, q);
    }
}

INLINE void apply(int op, Values& r, const Values& y, float k) {
    switch (op) {
#define RUN(opcode, function)                      \
    case opcode:                                   \
        FOR_POINTS r[i] = function(r[i], y[i], k); \
        break;
        FOR_OPERATORS(RUN)
        default:
            __builtin_unreachable();  // without this, r is copied aside before every step
    }
}

// Advances `step`, which was read from `at`, to the first step that is not an operator.
INLINE void run_operators(Step& step, const int4*& at, Values& latest, const Memory& memory) {
    while (step.op() < CLOSE) {
        Values y;
        fetch(y, step.b_kind(), step.b(), memory, latest);
        if (step.a_kind() != PREVIOUS && (READS_R >> step.op() & 1))
            fetch(latest, step.a_kind(), step.a(), memory, latest);
        // Read now, the next step does not delay the operands, and arrives while this one runs.
        const Step next = {__ldg(++at)};
        apply(step.op(), latest, y, step.k());
        write_slot(latest, step.dest(), memory);
        step = next;
    }
}

// Writes this thread's values, as far as they lie within `remaining` points of its first one.
INLINE void store(float* row, const Values& values, long long remaining) {
    constexpr int span = TILE - 4 * 31;  // from a lane's first point to its last
    if (remaining >= span && (unsigned long long)row % 16 == 0) {
        FOR_QUADS __stcs((float4*)row + 32 * q, pack(values, q));
    } else {
        const int limit = remaining < TILE ? (int)remaining : TILE;
        FOR_POINTS if (i / 4 * 128 + i % 4 < limit) row[i / 4 * 128 + i % 4] = values[i];
    }
}

// Reads the columns at this thread's quad `q`, point by point.
template <int COLUMNS>
INLINE void read_columns(float (&inputs)[4][COLUMNS], const char* columns, long long pitch, int q) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
        const float4 quad = __ldg((const float4*)(columns + c * pitch) + 32 * q);
        inputs[0][c] = quad.x;
        inputs[1][c] = quad.y;
        inputs[2][c] = quad.z;
        inputs[3][c] = quad.w;
    }
}

// Adds the sums of a warp's lanes to totals. All are integers, so their order cannot matter.
template <int TERMS>
INLINE void add_sums(unsigned long long* totals, unsigned (&sums)[TERMS], int n_points, int lane) {
#pragma unroll
    for (int t = 0; t < TERMS; ++t) {
        sums[t] -= n_points * ROUNDER_BITS;
        int half = (int)sums[t];  // half a tile's terms fit in 32 bits, and a whole tile's may not
#pragma unroll
        for (int distance = 1; distance < 16; distance *= 2)
            half += __shfl_xor_sync(ALL_LANES, half, distance);
        const long long sum = (long long)half + __shfl_xor_sync(ALL_LANES, half, 16);
        if (lane == 0) atomicAdd(totals + t, (unsigned long long)sum);
    }
}

// Adds a block's terms to the bin of its largest size. A block is one quad of every lane.
template <class Measure>
INLINE void add_block(unsigned long long* totals, const float (&sizes)[4], int lane) {
    const float largest = fmaxf(fmaxf(sizes[0], sizes[1]), fmaxf(sizes[2], sizes[3]));
    int bin = __float_as_uint(largest) >> BIN_SHIFT;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const int other = __shfl_xor_sync(ALL_LANES, bin, distance);
        bin = other > bin ? other : bin;
    }
    const float scale = __uint_as_float(FIRST_SCALE_BITS - (bin << BIN_SHIFT));
    unsigned sums[Measure::TERMS] = {};
    FOR_FOUR Measure::add(sizes[i], scale, sums);
    add_sums(totals + bin * Measure::TERMS, sums, 4, lane);
}

// Adds the tile's terms to a job's totals.
template <class Measure>
INLINE void add_measure(unsigned long long* totals, const Values& values, const char* columns,
                        long long pitch, int lane) {
    float inputs[4][Measure::COLUMNS];
    if constexpr (Measure::FLOATING) {
        FOR_QUADS {
            float sizes[4];
            read_columns(inputs, columns, pitch, q);
            FOR_FOUR sizes[i] = Measure::size(values[4 * q + i], inputs[i]);
            add_block<Measure>(totals, sizes, lane);
        }
    } else {
        unsigned sums[Measure::TERMS] = {};
        FOR_QUADS {
            read_columns(inputs, columns, pitch, q);
            FOR_FOUR Measure::add(values[4 * q + i], inputs[i], sums);
        }
        add_sums(totals, sums, POINTS, lane);
    }
}

// Replaces values by their outcomes against the targets, if `sink` names an outcome.
INLINE void compare(int sink, Values& values, const char* targets) {
    float inputs[4][1];
#define COMPARE(number, outcome)                                               \
    if (sink == number) FOR_QUADS {                                            \
        read_columns(inputs, targets, 0, q);                                   \
        FOR_FOUR values[4 * q + i] = outcome(values[4 * q + i], inputs[i][0]); \
    }
    FOR_OUTCOMES(COMPARE)
}

// The steps follow the `cuts`, which count steps from their own start. Warp `w` of a block runs
// steps `cuts[p]` to `cuts[p + 1]`, with p = group * warps + w. One more step must be readable after
// each part. Job `j` goes to the row at byte `(j - first_job) * out_pitch` of `out`: its values, or
// the outcomes or sums over `columns` that `kind` names.
extern "C" __global__ void __launch_bounds__(32 * MAX_WARPS, 1)
interpret(const long long* cuts, long long groups, long long slots, const float* table,
          long long pitch, long long n_points, long long kind, const float* columns, void* out,
          long long out_pitch, long long first_job) {
    extern __shared__ float4 shared[];
    const int4* const steps = (const int4*)cuts;
    const int n_groups = groups, n_slots = slots, sink = kind;
    const int lane = threadIdx.x % 32;
    // The shuffle tells the compiler that all lanes take the same branches.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    const int part = blockIdx.x % n_groups * (blockDim.x / 32) + warp;
    const long long point = (long long)(blockIdx.x / n_groups) * TILE + 4 * lane;
    const Memory memory = {shared + warp * n_slots * (TILE / 4) + lane,
                           (const char*)(table + point), pitch};

    Values latest = {}, best = {}, choice = {};
    const int4* at = steps + cuts[part];
    const int4* const end = steps + cuts[part + 1];
    for (Step step = {__ldg(at)}, next; at != end; step = next) {
        run_operators(step, at, latest, memory);  // a part never ends with an operator
        next = {__ldg(++at)};
        if (step.op() == OFFER) {
            Values bid, action;
            fetch(bid, step.a_kind(), step.a(), memory, latest);
            fetch(action, step.b_kind(), step.b(), memory, latest);
            FOR_POINTS offer(bid[i], action[i], best[i], choice[i]);
        } else if (step.op() == OPEN) {
            fetch(best, step.a_kind(), step.a(), memory, latest);
            fetch(choice, step.b_kind(), step.b(), memory, latest);
        } else if (step.op() == CLOSE) {
            FOR_POINTS latest[i] = choice[i];
            write_slot(latest, step.dest(), memory);
        } else {
            Values& values = best;  // no auction is open, and this saves registers
            fetch(values, step.a_kind(), step.a(), memory, latest);
            char* const row = (char*)out + (step.b() - (int)first_job) * out_pitch;
            switch (sink) {
#define ADD(number, Measure)                                                                   \
    case number:                                                                               \
        add_measure<Measure>((unsigned long long*)row, values, (const char*)(columns + point), \
                             pitch, lane);                                                     \
        break;
                FOR_MEASURES(ADD)
                case STORE_INTEGERS:
                    FOR_POINTS values[i] = __uint_as_float(__float2int_rz(values[i]));
                    [[fallthrough]];
                default:
                    compare(sink, values, (const char*)(columns + point));
                    store((float*)row + point, values, n_points - point);
            }
        }
    }
}

// Growing and running trees. sbbgpu/backends/histograms.py and levelwise.py give the layouts, and
// cuda_trees.py puts the constants and `split_gain` in front of this file. Pitches count values.
//
// A block sums its points' histograms in shared memory, with slopes and curvatures apart, since
// only 32-bit atomics are quick there.

using Sums = unsigned long long;  // a bin: the slopes in the high half, the curvatures in the low

INLINE long long thread_index() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

INLINE Sums pack(unsigned slope, unsigned curvature) { return (Sums)slope << 32 | curvature; }

INLINE void clear(unsigned* shared, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) shared[i] = 0;
    __syncthreads();
}

struct Cut {
    float gain;
    unsigned bin;
    Sums left, right;
};

// The best threshold of the histogram whose bins `read` gives.
template <class Read>
INLINE Cut best_cut(Read read, float ridge, float least) {
    Sums total = 0, left = 0;
#pragma unroll 16
    for (int bin = 0; bin < N_BINS; ++bin) total += read(bin);
    Cut best = {0.0f, 0, read(0), 0};
#pragma unroll 9
    for (int bin = 0; bin < N_BINS - 1; ++bin) {
        left += read(bin);
        const float gain = split_gain(__int2float_rn(left >> 32), __int2float_rn(left),
                                      __int2float_rn(total >> 32), __int2float_rn(total), ridge, least);
        if (gain > best.gain) best = {gain, (unsigned)bin, left, 0};
    }
    best.right = total - best.left;
    return best;
}

// A thread per point. Each of the `rows` has the edges for a row of bids, and then its column.
extern "C" __global__ void sort_into_bins(const float* bids, const float* rows, long long n_rows,
                                          unsigned char* bins, long long width, long long length) {
    const long long point = thread_index();
    if (point >= length) return;
    for (int row = 0; row < n_rows; ++row, rows += N_BINS + 1) {
        const float bid = __ldg(bids + row * length + point);
        int bin = 0;
#pragma unroll
        for (int step = N_BINS / 2; step; step /= 2)
            if (bid > __ldg(rows + bin + step - 1)) bin += step;
        bins[point * width + __float2int_rz(__ldg(rows + N_BINS))] = bin;
    }
}

// A `plan` holds a task per division, and then for each block its task and its first point there.
struct Task {
    int parent, column, bin, side, tree;
    int start, size, unused;  // where the node's points lie in its tree's list
};

// Moves a chunk of a node's points from the `earlier` list to `points`: those that go left to the
// front of its place, and the others to the back. `counts` has both sides' numbers for each task.
extern "C" __global__ void divide_points(const unsigned char* bins, long long width,
                                  const float* derivatives, long long length, const int* plan,
                                  long long n_tasks, int* counts, int* points, const int* earlier) {
    extern __shared__ unsigned shared[];
    const int* const chunk = plan + 8 * n_tasks + 2 * blockIdx.x;
    const Task task = ((const Task*)plan)[chunk[0]];
    const long long list = task.tree * length + task.start;
    const int first = chunk[1] + RUN * threadIdx.x;
    clear(shared, 1);
    int own[RUN];
    unsigned sides[RUN], sizes = 0;  // left counts in the low half, and right in the high
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const int at = first + i < task.size ? first + i : 0;
        own[i] = task.parent < 0 ? at : __ldg(earlier + list + at);
    }
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        if (task.parent < 0)
            sides[i] = __ldg(derivatives + (2 * task.tree + 1) * length + own[i]) != 0.0f ? 1 << 16 : 0;
        else
            sides[i] = __ldg(bins + own[i] * width + task.column) > task.bin ? 1 << 16 : 1;
        if (first + i >= task.size) sides[i] = 0;
        sizes += sides[i];
    }
    const unsigned before = atomicAdd(shared, sizes);
    __syncthreads();
    if (threadIdx.x < 2) {
        const int size = shared[0] >> 16 * threadIdx.x & 0xffff;
        shared[1 + threadIdx.x] = atomicAdd(counts + 2 * chunk[0] + threadIdx.x, size);
    }
    __syncthreads();
    int left = shared[1] + (before & 0xffff), right = task.size - 1 - shared[2] - (before >> 16);
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        if (sides[i]) points[list + (sides[i] == 1 ? left++ : right--)] = own[i];
}

// Adds a chunk of a task's lighter side to its histograms. A thread takes four columns of a point,
// in an order that gives the lanes of a warp different banks.
extern "C" __global__ void fill_histograms(const unsigned char* bins, long long width,
                                const float* derivatives, long long length, const int* plan,
                                long long n_tasks, const int* counts, const int* points,
                                unsigned long long* histograms) {
    extern __shared__ unsigned shared[];
    const int* const chunk = plan + 8 * n_tasks + 2 * blockIdx.x;
    const Task task = ((const Task*)plan)[chunk[0]];
    const int size = counts[2 * chunk[0] + task.side], n_words = width / 4, n_bins = width * N_BINS;
    if (chunk[1] >= size) return;
    clear(shared, 2 * n_bins);
    points += task.tree * length + task.start + task.side * (task.size - size);
    derivatives += 2 * task.tree * length;
    const int word = threadIdx.x % n_words, turn = threadIdx.x / n_words, step = blockDim.x / n_words;
    const int stop = turn >= step ? 0 : size - chunk[1] < CHUNK ? size : chunk[1] + CHUNK;
    constexpr int AHEAD = 4;  // points whose loads are in flight together
    for (int first = chunk[1] + turn; first < stop; first += AHEAD * step) {
        unsigned bytes[AHEAD];
        float slopes[AHEAD], curvatures[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            const long long point = __ldg(points + (first + i * step < stop ? first + i * step : first));
            bytes[i] = __ldg((const unsigned*)(bins + point * width) + word);
            slopes[i] = __ldg(derivatives + point);
            curvatures[i] = __ldg(derivatives + length + point);
        }
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            if (first + i * step >= stop) break;
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                const int byte = (j + turn) & 3, bin = bytes[i] >> 8 * byte & 255;
                unsigned* const place = shared + (4 * bin + byte) * n_words + word;
                atomicAdd(place, (unsigned)__float2int_rz(slopes[i]));
                atomicAdd(place + n_bins, (unsigned)__float2int_rz(curvatures[i]));
            }
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < n_bins; i += blockDim.x) {
        const int column = i / (GROUP * N_BINS) * GROUP + i % GROUP, bin = i / GROUP % N_BINS;
        const int place = (4 * bin + column % 4) * n_words + column / 4;
        if (const Sums sums = pack(shared[place], shared[place + n_bins]))
            atomicAdd(histograms + (long long)chunk[0] * n_bins + i, sums);
    }
}

// A block per new node and a thread per column. It writes the node's `histograms` and its `GROWN`
// record. A row of `limits` has a tree's ridge, least curvature and shares.
extern "C" __global__ void find_cuts(const int* plan, const unsigned long long* filled,
                                     const unsigned long long* earlier, long long width,
                                     const float* limits, unsigned long long* histograms,
                                     unsigned long long* cuts) {
    extern __shared__ float gains[];
    const Task task = ((const Task*)plan)[blockIdx.x / 2];
    const int column = threadIdx.x, first = column / GROUP * GROUP * N_BINS + column % GROUP;
    const long long size = width * N_BINS;
    limits += task.tree * (2 + width);
    Cut cut = {};
    if (column < width) {
        const bool is_filled = blockIdx.x % 2 == task.side || task.parent < 0;
        Sums* const own = histograms + blockIdx.x * size + first;
        filled += blockIdx.x / 2 * size + first;
        earlier = is_filled ? filled : earlier + task.parent * size + first;
        const auto read = [&](int bin) {
            return __ldg(earlier + bin * GROUP) - (is_filled ? 0 : __ldg(filled + bin * GROUP));
        };
        cut = best_cut(read, limits[0], limits[1]);
#pragma unroll 16
        for (int bin = 0; bin < N_BINS; ++bin) own[bin * GROUP] = read(bin);
        gains[column] = cut.gain = __fmul_rn(cut.gain, limits[2 + column]);
    }
    __syncthreads();
    int best = 0;
    for (int other = 1; other < width; ++other) best = gains[other] > gains[best] ? other : best;
    if (column != best) return;
    cuts += 4 * blockIdx.x;
    cuts[0] = pack(column, 0);
    cuts[1] = pack(cut.bin, __float_as_uint(cut.gain));
    cuts[2] = cut.left;
    cuts[3] = cut.right;
}

// A block per program, for `Backend.threshold_gains`.
extern "C" __global__ void cell_gains(const float* bids, const float* columns, long long length,
                                      long long n_points, long long n_cells, float ridge,
                                      float least, float* gains) {
    extern __shared__ unsigned shared[];
    const int n_bins = n_cells * N_BINS;
    float* const extremes = (float*)shared + 2 * n_bins;  // two per warp
    bids += blockIdx.x * length;
    float low = bids[0], high = low;
    for (int point = threadIdx.x; point < n_points; point += blockDim.x) {
        low = fminf(low, bids[point]);
        high = fmaxf(high, bids[point]);
    }
    for (int distance = 16; distance; distance /= 2) {
        low = fminf(low, __uint_as_float(__shfl_xor_sync(~0u, (int)__float_as_uint(low), distance)));
        high = fmaxf(high, __uint_as_float(__shfl_xor_sync(~0u, (int)__float_as_uint(high), distance)));
    }
    if (threadIdx.x % 32 < 2) extremes[threadIdx.x / 32 * 2 + threadIdx.x % 2] = threadIdx.x % 2 ? high : low;
    clear(shared, 2 * n_bins);
    for (int i = 0; i < blockDim.x / 16; ++i) {
        low = fminf(low, extremes[i]);
        high = fmaxf(high, extremes[i]);
    }
    const float range = __fsub_rn(high, low);
    if (range > NARROWEST && range < WIDEST) {
        const float scale = __fdiv_rn(N_BINS - 0.5f, range);
        for (int point = threadIdx.x; point < n_points; point += blockDim.x) {
            const int bin = __float2int_rz(__fmul_rn(__fsub_rn(bids[point], low), scale));
            unsigned* const place = shared + bin * n_cells + __float2int_rz(columns[2 * length + point]);
            atomicAdd(place, (unsigned)__float2int_rz(columns[point]));
            atomicAdd(place + n_bins, (unsigned)__float2int_rz(columns[length + point]));
        }
    }
    __syncthreads();
    for (int cell = threadIdx.x; cell < n_cells; cell += blockDim.x) {
        const unsigned* const own = shared + cell;
        const auto read = [&](int bin) { return pack(own[bin * n_cells], own[bin * n_cells + n_bins]); };
        gains[blockIdx.x * n_cells + cell] = best_cut(read, ridge, least).gain;
    }
}

// Follows a point's winning path through each tree of a `Trees.packed`.
template <class Bid>
INLINE void add_actions(const Bid* bids, long long pitch, const int* packed, long long n_teams,
                        long long n_trees, float* scores, long long score_pitch) {
    const int* const roots = packed + 4 * n_teams;
    const float* const actions = (const float*)roots + 2 * n_trees;
    for (int tree = 0; tree < n_trees; ++tree) {
        int link = __ldg(roots + 2 * tree);
        while (link >= 0) {
            const int4 team = __ldg((const int4*)packed + link);
            link = __ldg(bids + team.x * pitch) > __uint_as_float(team.y) ? team.w : team.z;
        }
        float* const score = scores + __ldg(roots + 2 * tree + 1) * score_pitch;
        *score = __fadd_rn(*score, __ldg(actions + ~link));
    }
}

extern "C" __global__ void add_by_bins(const unsigned char* bins, long long width, const int* packed,
                                       long long n_teams, long long n_trees, float* scores,
                                       long long pitch, long long n_points) {
    const long long point = thread_index();
    if (point < n_points)
        add_actions(bins + point * width, 1, packed, n_teams, n_trees, scores + point, pitch);
}

extern "C" __global__ void add_by_bids(const float* bids, long long length, const int* packed,
                                       long long n_teams, long long n_trees, float* scores,
                                       long long pitch, long long n_points) {
    const long long point = thread_index();
    if (point < n_points)
        add_actions(bids + point, length, packed, n_teams, n_trees, scores + point, pitch);
}

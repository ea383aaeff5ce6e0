// Growing and running trees. sbbgpu/backends/histograms.py gives the layouts, and cuda_trees.py puts
// the constants and `split_gain` in front of this file. Pitches count values.

INLINE long long thread_index() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

INLINE unsigned long long pack(float slope, float curvature) {
    return ((unsigned long long)(long long)__float2int_rz(slope) << 32) + __float2int_rz(curvature);
}

// Where bin 0 of a column lies among histograms that are `width` columns wide.
INLINE long long first_bin(long long histogram, int width, int column) {
    return (histogram * width + column / GROUP * GROUP) * N_BINS + column % GROUP;
}

// A thread per row of bids and point.
extern "C" __global__ void sort_into_bins(const float* bids, long long pitch, const float* edges,
                                          const long long* columns, long long n_rows,
                                          unsigned char* bins, long long length) {
    const long long row = thread_index() / length, point = thread_index() % length;
    if (row >= n_rows) return;
    const float bid = bids[row * pitch + point];
    int bin = 0;
#pragma unroll
    for (int step = N_BINS / 2; step; step /= 2)
        if (bid > edges[row * N_BINS + bin + step - 1]) bin += step;
    bins[columns[row] * length + point] = bin;
}

// A thread per tree and point, which goes down the `nodes` that levelwise.py describes.
extern "C" __global__ void fill_histograms(const unsigned char* bins, long long length, int width,
                                           const float* derivatives, long long n_trees,
                                           const int* nodes, int first, int count,
                                           unsigned long long* histograms) {
    const long long tree = thread_index() / length, point = thread_index() % length;
    if (tree >= n_trees) return;
    const float curvature = derivatives[(2 * tree + 1) * length + point];
    if (curvature == 0.0f) return;
    int node = tree;
    while (node < first) {
        const int* const own = nodes + 3 * node;
        if (own[2] < 0) return;
        node = own[2] + (bins[own[0] * length + point] > own[1]);
    }
    if (node >= first + count) return;
    const unsigned long long value = pack(derivatives[2 * tree * length + point], curvature);
    for (int column = 0; column < width; ++column) {
        const int bin = bins[column * length + point];
        atomicAdd(histograms + first_bin(node - first, width, column) + bin * GROUP, value);
    }
}

// A block per program. Each warp finds the whole range of the bids, so that none waits for another.
extern "C" __global__ void fill_cells(const float* bids, const float* columns, long long length,
                                      int n_points, int n_cells, unsigned long long* histograms) {
    bids += blockIdx.x * length;
    float low = bids[0], high = low;
    for (int point = threadIdx.x % 32; point < n_points; point += 32) {
        low = fminf(low, bids[point]);
        high = fmaxf(high, bids[point]);
    }
    for (int distance = 16; distance; distance /= 2) {
        low = fminf(low, __uint_as_float(__shfl_xor_sync(~0u, (int)__float_as_uint(low), distance)));
        high = fmaxf(high, __uint_as_float(__shfl_xor_sync(~0u, (int)__float_as_uint(high), distance)));
    }
    const float range = __fsub_rn(high, low);
    if (!(range > NARROWEST && range < WIDEST)) return;
    const float scale = __fdiv_rn(N_BINS - 0.5f, range);
    for (int point = threadIdx.x; point < n_points; point += blockDim.x) {
        const int bin = __float2int_rz(__fmul_rn(__fsub_rn(bids[point], low), scale));
        const int cell = __float2int_rz(columns[2 * length + point]);
        atomicAdd(histograms + first_bin(blockIdx.x, n_cells, cell) + bin * GROUP,
                  pack(columns[point], columns[length + point]));
    }
}

// A thread per histogram and column, which writes a `CUT`. `limits` has two numbers per histogram.
extern "C" __global__ void find_cuts(const unsigned long long* histograms, long long count,
                                     int width, const float* limits, unsigned long long* cuts) {
    const long long histogram = thread_index() / width;
    if (histogram >= count) return;
    const unsigned long long* const own =
        histograms + first_bin(histogram, width, thread_index() % width);
    unsigned long long total = 0, left = 0, best_left = own[0], best_bin = 0;
    for (int bin = 0; bin < N_BINS; ++bin) total += own[bin * GROUP];
    float best = 0.0f;
    for (int bin = 0; bin < N_BINS - 1; ++bin) {
        left += own[bin * GROUP];
        const float gain = split_gain(__int2float_rn(left >> 32), __int2float_rn(left),
                                      __int2float_rn(total >> 32), __int2float_rn(total),
                                      limits[2 * histogram], limits[2 * histogram + 1]);
        if (gain > best) best = gain, best_left = left, best_bin = bin;
    }
    cuts += 3 * thread_index();
    cuts[0] = best_bin << 32 | __float_as_uint(best);
    cuts[1] = best_left;
    cuts[2] = total - best_left;
}

// A thread per point, which follows its winning path through each tree. A team is a row of bids,
// the bits of a threshold, and two links. A root is a team's index and an output.
template <class Bid>
INLINE void add_actions(const Bid* bids, long long length, const int4* teams, const int* roots,
                        int n_trees, const float* actions, float* scores, long long pitch,
                        long long n_points) {
    const long long point = thread_index();
    if (point >= n_points) return;
    for (int tree = 0; tree < n_trees; ++tree) {
        int link = roots[2 * tree];
        while (link >= 0) {
            const int4 team = __ldg(teams + link);
            link = bids[team.x * length + point] > __uint_as_float(team.y) ? team.w : team.z;
        }
        float* const score = scores + roots[2 * tree + 1] * pitch + point;
        *score = __fadd_rn(*score, actions[~link]);
    }
}

extern "C" __global__ void add_by_bins(const unsigned char* bids, long long length,
                                       const int4* teams, const int* roots, int n_trees,
                                       const float* actions, float* scores, long long pitch,
                                       long long n_points) {
    add_actions(bids, length, teams, roots, n_trees, actions, scores, pitch, n_points);
}

extern "C" __global__ void add_by_bids(const float* bids, long long length, const int4* teams,
                                       const int* roots, int n_trees, const float* actions,
                                       float* scores, long long pitch, long long n_points) {
    add_actions(bids, length, teams, roots, n_trees, actions, scores, pitch, n_points);
}

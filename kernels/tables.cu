// Making tables. cuda_source.py puts `clean`, `squash` and the constants in front of this file.
// Strides and pitches count values.

// Copies points into a table: transposed, cleaned and checked.
// A thread takes PLACE_COLUMNS neighbouring values of one point, and its neighbours take the next
// points, so both sides move whole sectors. `first_stray` falls to the row-major
// position of the first value that is not finite.
extern "C" __global__ void place(const float* source, long long point_stride,
                                 long long column_stride, long long n_points, long long n_columns,
                                 float* table, long long pitch, unsigned long long* first_stray) {
    const long long item = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long point = item % n_points, first = item / n_points * PLACE_COLUMNS;
    for (long long column = first; column < first + PLACE_COLUMNS && column < n_columns; ++column) {
        const float value = source[point * point_stride + column * column_stride];
        if ((__float_as_uint(value) & 0x7f800000u) == 0x7f800000u)
            atomicMin(first_stray, (unsigned long long)(point * n_columns + column));
        table[column * pitch + point] = clean(value);
    }
}

// Gathers some columns at some points, and pads the rows. A thread per value.
extern "C" __global__ void take(const float* table, long long pitch, const long long* columns,
                                const long long* points, long long n_points, float* taken,
                                long long length) {
    const int n_blocks = length / blockDim.x;  // per row
    const long long row = blockIdx.x / n_blocks;
    const long long i = (long long)(blockIdx.x % n_blocks) * blockDim.x + threadIdx.x;
    taken[row * length + i] = i < n_points ? table[columns[row] * pitch + points[i]] : 0.0f;
}

// These two keep subnormal numbers, which the GPU's own conversions flush to zero.
INLINE double widen(float x) {
    const int bits = __float_as_uint(x);
    return bits & 0x7f800000 ? (double)x : (bits & 0x7fffff) * (bits < 0 ? -0x1p-149 : 0x1p-149);
}

INLINE double to_single(double x) {
    return fabs(x) < 0x1p-126 ? rint(x * 0x1p149) * 0x1p-149 : (double)(float)x;
}

// Computes features from raw columns, as sbbgpu/tables/features.py does on the host. Threads share
// the values as in `place`.
extern "C" __global__ void compute_features(const void* source, long long item_size,
                                            long long point_stride, long long column_stride,
                                            long long n_points, long long n_features,
                                            const double* plan, const float* rates, float* table,
                                            long long pitch) {
    const long long item = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long point = item % n_points, first = item / n_points * PLACE_COLUMNS;
    for (long long j = first; j < first + PLACE_COLUMNS && j < n_features; ++j) {
        const double* const own = plan + 6 * j;
        const double kind = own[1], center = own[2], spread = own[3], fill = own[4];
        const long long at = point * point_stride + (long long)own[0] * column_stride;
        double value = item_size == 4 ? widen(((const float*)source)[at]) : ((const double*)source)[at];
        if (own[5]) value = to_single(value);
        float result;
        if (kind <= SQUASHED) {
            const double z = ((value == value ? value : fill) - center) / spread;
            result = clean((float)fmax(-LARGEST, fmin(z, LARGEST)));
            if (kind == SQUASHED) result = squash(result);
        } else if (kind == RATED) {
            result = 0 <= value && value < spread ? clean(rates[(long long)(center + value)]) : 0.0f;
        } else {
            result = kind == IS_MISSING ? value != value : value == center;
        }
        table[j * pitch + point] = result;
    }
}

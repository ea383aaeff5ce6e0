// Copies points into a table: transposed, cleaned and checked.
// cuda_source.py puts `clean` and PLACE_COLUMNS in front of this file.

// A thread takes PLACE_COLUMNS neighbouring values of one point, and its neighbours take the next
// points, so both sides move whole sectors. Strides count values. `first_stray` falls to the
// row-major position of the first value that is not finite.
extern "C" __global__ void place(const float* source, long long point_stride,
                                 long long column_stride, long long n_points, long long n_columns,
                                 float* table, long long pitch, unsigned long long* first_stray) {
    const long long n_items = n_points * ((n_columns + PLACE_COLUMNS - 1) / PLACE_COLUMNS);
    const long long n_threads = (long long)gridDim.x * blockDim.x;
    for (long long item = (long long)blockIdx.x * blockDim.x + threadIdx.x; item < n_items;
         item += n_threads) {
        const long long point = item % n_points, first = item / n_points * PLACE_COLUMNS;
        for (long long column = first; column < first + PLACE_COLUMNS && column < n_columns;
             ++column) {
            const float value = source[point * point_stride + column * column_stride];
            if ((__float_as_uint(value) & 0x7f800000u) == 0x7f800000u)
                atomicMin(first_stray, (unsigned long long)(point * n_columns + column));
            table[column * pitch + point] = clean(value);
        }
    }
}

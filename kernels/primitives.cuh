// What the generated functions need beyond CUDA's own intrinsics. It comes before them.

#define INLINE __device__ __forceinline__

// a / b, rounded to nearest. Zeros are common, and would send the exact division down its slow
// path. The approximate division is exact for them.
INLINE float divide(float a, float b) {
    float quotient = __fdividef(a, b);
    if (fminf(fabsf(a), fabsf(b)) != 0.0f) quotient = __fdiv_rn(a, b);
    return quotient;
}

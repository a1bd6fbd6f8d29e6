// The parts of dabench_network.py that take longer in PyTorch than the matrix products do.
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { GROUPS = 4, SHARING = 4, SIZE = 128, WINDOW = 8192, BLOCK = 32, ROW = GROUPS * (SHARING + 2) * SIZE };
typedef float floats __attribute__((vector_size(64)));
typedef uint32_t pairs __attribute__((vector_size(64), aligned(2), may_alias));  // of bfloat16
// Keys lie in blocks of positions, so that neither product needs a sum across a vector.
typedef struct { uint16_t keys[WINDOW / BLOCK][SIZE][BLOCK], values[WINDOW][SIZE]; } Cache;

static uint16_t narrow(float x) { uint32_t bits; memcpy(&bits, &x, 4); return (bits + 0x8000) >> 16; }
// Within a block, the first half goes to the low ends of the pairs and the second half to the high ends.
static int paired(int i) { return i / BLOCK * BLOCK + i % 16 * 2 + i % BLOCK / 16; }

// For each head: sums[0:32] = the sum over i of factors[i] * rows[i][0:32].
static inline void mix(float *sums, int sums_apart, const float *factors, int factors_apart,
                       const uint16_t *rows, int rows_apart, int count, int adding) {
    floats sum[SHARING][2] = {0};
    if (adding) for (int h = 0; h < SHARING; h++) memcpy(sum[h], sums + h * sums_apart, sizeof sum[h]);
    for (int i = 0; i < count; i++) {
        pairs row = *(const pairs *)(rows + i * rows_apart);
        __builtin_prefetch(rows + i * rows_apart + BLOCK * SIZE);
        for (int h = 0; h < SHARING; h++) {
            sum[h][0] += factors[h * factors_apart + i] * (floats)(row << 16);
            sum[h][1] += factors[h * factors_apart + i] * (floats)(row & 0xffff0000);
        }
    }
    for (int h = 0; h < SHARING; h++) memcpy(sums + h * sums_apart, sum[h], sizeof sum[h]);
}

// Each row of `heads` holds a token's queries, keys and values. `caches` and `places` say where the token belongs.
void attend(int layer, int rows, Cache **caches, const int64_t *places, const float *heads, float *out) {
#pragma omp parallel for schedule(dynamic)
    for (int group = 0; group < GROUPS; group++)
        for (int row = 0; row < rows; row++) {
            Cache *cache = caches[row] + layer * GROUPS + group;
            const int place = places[row], length = place + 1;
            const float *queries = heads + row * ROW + group * SHARING * SIZE;
            const float *key = heads + row * ROW + (GROUPS * SHARING + group) * SIZE, *value = key + GROUPS * SIZE;
            for (int i = 0; i < SIZE; i++) {
                cache->keys[place / BLOCK][i][paired(place % BLOCK)] = narrow(key[i]);
                cache->values[place][paired(i)] = narrow(value[i]);
            }
            float weights[SHARING][WINDOW + BLOCK], *mixed = out + (row * GROUPS + group) * SHARING * SIZE;
            for (int at = 0; at < length; at += BLOCK)
                mix(weights[0] + at, WINDOW + BLOCK, queries, SIZE, cache->keys[at / BLOCK][0], BLOCK, SIZE, 0);
            for (int h = 0; h < SHARING; h++) {
                float *w = weights[h], most = w[0], total = 0;
                for (int at = 0; at < length; at++) most = fmaxf(most, w[at]);
                for (int at = 0; at < length; at++) total += w[at] = expf(fmaxf((w[at] - most) / sqrtf(SIZE), -60));
                for (int at = 0; at < length; at++) w[at] /= total;
            }
            for (int at = 0; at < length; at += BLOCK)
                for (int i = 0; i < SIZE; i += BLOCK)
                    mix(mixed + i, SIZE, weights[0] + at, WINDOW + BLOCK, cache->values[at] + i, SIZE,
                        length - at < BLOCK ? length - at : BLOCK, at);
        }
}

// A few activations are far larger than the rest. A Hadamard rotation of inputs and weights alike spreads them out.
static inline void rotate(floats v[SIZE / 16]) {
    const pairs lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int apart = 1; apart < 16; apart *= 2) {
        floats signs = 1 - __builtin_convertvector(lanes & apart, floats) * (2.0f / apart);
        for (int i = 0; i < SIZE / 16; i++) v[i] = v[i] * signs + __builtin_shuffle(v[i], lanes ^ apart);
    }
    for (int apart = 1; apart < SIZE / 16; apart *= 2)
        for (int i = 0; i < SIZE / 16; i++)
            if (!(i & apart)) { floats sum = v[i] + v[i + apart]; v[i + apart] = v[i] - v[i + apart]; v[i] = sum; }
}

// Writes the rotated rows as whole numbers around 128, and each row's scale. With `norm` a row is first normalised.
// With `gating` it is two halves, still to be scaled by that, of which the first gates the second.
void narrow_rows(int rows, int width, const float *in, const float *norm, const float *gating, uint8_t *out, float *scales) {
#pragma omp parallel for
    for (int row = 0; row < rows; row++) {
        float x[width] __attribute__((aligned(64))), squares = 0, most = 1e-30f;
        const float *from = in + (int64_t)row * width * (gating ? 2 : 1), by = gating ? gating[row] : 1;
        if (gating) for (int i = 0; i < width; i++) x[i] = by * from[i] / (1 + expf(fminf(-by * from[i], 80))) * by * from[width + i];
        else memcpy(x, from, sizeof x);
        if (norm) {
            for (int i = 0; i < width; i++) squares += x[i] * x[i];
            for (int i = 0; i < width; i++) x[i] *= norm[i] / sqrtf(squares / width + 1e-6f);
        }
        for (int i = 0; i < width; i += SIZE) rotate((floats *)(x + i));
        for (int i = 0; i < width; i++) most = fmaxf(most, fabsf(x[i]));
        uint8_t *to = out + (int64_t)row * width;
        for (int i = 0; i < width; i++) to[i] = (int)(x[i] * (127 / most) + 128.5f);
        scales[row] = most / 127;
    }
}

// All of a BERT encoder but its matrix products. Each kernel works on `rows` rows of `width`
// numbers.
//
// LANES threads share a row: a warp on a GPU, and one thread on the CPU, whose compiler then
// vectorises the loops. A block is LANES by some rows, so all the lanes of a row leave together.
//
// Tokens are in order of position, and then of sentence. The matrices of one head of one sentence
// then lie at equal distances, which is what a batched product needs.

#ifndef LANES
#define LANES 32
#endif

__device__ inline int own_row() { return blockIdx.x * blockDim.y + threadIdx.y; }

// Combines `term(i)` for each `i` below `count`, and gives every lane the result.
template <class Term, class Combine>
__device__ inline float reduce(int count, float identity, Term term, Combine combine) {
    float total = identity;
    int start = 0;
#if LANES == 1
    // The compiler may not reorder a sum, so these stand for its vector lanes.
    constexpr int WAYS = 16;
    float partial[WAYS];
    for (float& each : partial)
        each = identity;
    for (; start + WAYS <= count; start += WAYS) {
        for (int way = 0; way < WAYS; ++way)
            partial[way] = combine(partial[way], term(start + way));
    }
    for (float each : partial)
        total = combine(total, each);
#endif
    for (int i = start + threadIdx.x; i < count; i += LANES)
        total = combine(total, term(i));
#if LANES > 1
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        total = combine(total, __shfl_xor_sync(~0u, total, distance));
#endif
    return total;
}

template <class Term> __device__ inline float sum(int count, Term term) {
    return reduce(count, 0.0f, term, [](float a, float b) { return a + b; });
}

// `input` has the length of each sentence, and then the tokens.
__global__ void embed(int rows, int width, int sentences, const int* __restrict__ input,
                      const float* __restrict__ words, const float* __restrict__ positions,
                      float* __restrict__ x, float* __restrict__ y) {
    const int row = own_row();
    if (row >= rows)
        return;
    words += static_cast<size_t>(input[sentences + row]) * width;
    positions += row / sentences * width;
    for (int i = threadIdx.x; i < width; i += LANES) {
        x[row * width + i] = words[i];
        y[row * width + i] = positions[i];
    }
}

// x = LayerNorm(x + y + bias)
__global__ void add_and_norm(int rows, int width, float epsilon, const float* __restrict__ y,
                             const float* __restrict__ bias, const float* __restrict__ gain,
                             const float* __restrict__ shift, float* __restrict__ x) {
    const int row = own_row();
    if (row >= rows)
        return;
    x += row * width;
    y += row * width;
    for (int i = threadIdx.x; i < width; i += LANES)
        x[i] += y[i] + bias[i];
    const float mean = sum(width, [=](int i) { return x[i]; }) / width;
    const float variance = sum(width, [=](int i) { return (x[i] - mean) * (x[i] - mean); }) / width;
    const float scale = 1.0f / sqrtf(variance + epsilon);
    for (int i = threadIdx.x; i < width; i += LANES)
        x[i] = (x[i] - mean) * scale * gain[i] + shift[i];
}

__global__ void add_bias(int rows, int width, const float* __restrict__ bias,
                         float* __restrict__ x) {
    const int row = own_row();
    if (row >= rows)
        return;
    x += row * width;
    for (int i = threadIdx.x; i < width; i += LANES)
        x[i] += bias[i];
}

// x = GELU(x + bias). The error function is formula 7.1.28 of Abramowitz and Stegun, which has no
// branch and no call, and is good to about 1e-6 in single precision.
__global__ void add_bias_and_gelu(int rows, int width, const float* __restrict__ bias,
                                  float* __restrict__ x) {
    const int row = own_row();
    if (row >= rows)
        return;
    x += row * width;
    for (int i = threadIdx.x; i < width; i += LANES) {
        const float value = x[i] + bias[i], size = fabsf(value), z = size * 0.70710678f;
        float power = 0.0001520143f + z * (0.0002765672f + z * 0.0000430638f);
        power = 1.0f + z * (0.0705230784f + z * (0.0422820123f + z * (0.0092705272f + z * power)));
        power *= power;
        power *= power;
        power *= power;
        x[i] = 0.5f * (value + size * (1.0f - 1.0f / (power * power)));
    }
}

// Each sentence has `rows_each` rows. Its padding gets a weight of exactly 0.
__global__ void softmax(int rows, int width, int rows_each, const int* __restrict__ lengths,
                        float* __restrict__ x) {
    const int row = own_row();
    if (row >= rows)
        return;
    x += row * width;
    const int length = lengths[row / rows_each];
    const auto larger = [](float a, float b) { return a > b ? a : b; };
    const float most = reduce(
        length, -3e38f, [=](int i) { return x[i]; }, larger);
    const float scale = 1.0f / sum(length, [=](int i) { return x[i] = expf(x[i] - most); });
    for (int i = threadIdx.x; i < width; i += LANES)
        x[i] = i < length ? x[i] * scale : 0.0f;
}

// Adds up the tokens of each sentence. It has a thread for each of the `count` sums.
__global__ void add_tokens(int count, int width, const int* __restrict__ lengths,
                           const float* __restrict__ x, float* __restrict__ sums) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    float total = 0.0f;
    for (int position = 0; position < lengths[i / width]; ++position)
        total += x[position * count + i];
    sums[i] = total;
}

// Gives each row a length of 1, so a sum needs no division to become a mean first.
__global__ void normalize(int rows, int width, float* __restrict__ x) {
    const int row = own_row();
    if (row >= rows)
        return;
    x += row * width;
    const float scale = 1.0f / fmaxf(sqrtf(sum(width, [=](int i) { return x[i] * x[i]; })), 1e-12f);
    for (int i = threadIdx.x; i < width; i += LANES)
        x[i] *= scale;
}

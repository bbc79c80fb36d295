// The kernels of a transformer that are neither matrix products nor attention.
//
// Matrices are row-major bf16, and their widths are multiples of 8, so a thread moves 16 bytes at a
// time and computes in fp32. Unless a kernel says otherwise, a block has 256 threads and takes one
// row. Every integer argument has 64 bits. An optional pointer may be null.

typedef unsigned short bf16;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define EACH(i) _Pragma("unroll") for (int i = 0; i < 8; i++)
#define ACROSS(column, width) for (u64 column = 8 * threadIdx.x; column < (width); column += 8 * blockDim.x)
#define THREAD ((u64)blockIdx.x * blockDim.x + threadIdx.x)

struct Eight {
    float v[8];
    __device__ float& operator[](int i) { return v[i]; }
};

__device__ float widen(bf16 x) { return __uint_as_float((unsigned)x << 16); }

__device__ unsigned narrow(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ Eight load(const bf16* at) {
    uint4 raw = *(const uint4*)at;
    unsigned pairs[4] = {raw.x, raw.y, raw.z, raw.w};
    Eight x;
    EACH(i) x[i] = widen(i % 2 ? pairs[i / 2] >> 16 : pairs[i / 2]);
    return x;
}

__device__ void store(bf16* at, Eight x) {
    *(uint4*)at = make_uint4(narrow(x[0], x[1]), narrow(x[2], x[3]), narrow(x[4], x[5]), narrow(x[6], x[7]));
}

__device__ Eight plus_bias(Eight x, const bf16* bias, u64 column) {
    if (bias) {
        Eight b = load(bias + column);
        EACH(i) x[i] += b[i];
    }
    return x;
}

// Combines a value of every thread of the block, and gives each the result.
template <typename Combine> __device__ float over_block(float x, Combine combine) {
    __shared__ float of_warp[32];
    for (int gap = 16; gap; gap /= 2) x = combine(x, __shfl_xor_sync(~0u, x, gap));
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
    __syncthreads();
    x = of_warp[0];
    for (int warp = 1; warp < blockDim.x / 32; warp++) x = combine(x, of_warp[warp]);
    return x;
}

__device__ float block_sum(float x) { return over_block(x, [](float a, float b) { return a + b; }); }
__device__ float block_max(float x) { return over_block(x, [](float a, float b) { return fmaxf(a, b); }); }

__device__ u64 random_bits(u64 index, u64 seed) {
    u64 bits = (index + (seed << 40)) * 0x9e3779b97f4a7c15ull;
    for (int round = 0; round < 2; round++) bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93ull;
    return bits;
}

// A thread for every 8 values, which are uniform within `reach` of `centre`.
KERNEL randomize(bf16* out, u64 count, u64 seed, float centre, float reach) {
    if (8 * THREAD >= count) return;
    Eight x;
    EACH(i) x[i] = centre + reach * ((random_bits(8 * THREAD + i, seed) >> 40) / 8388608.0f - 1);
    store(out + 8 * THREAD, x);
}

// By the Box-Muller transform.
__device__ float normal(u64 index, u64 seed) {
    u64 bits = random_bits(index, seed);
    return sqrtf(-2 * logf(((bits >> 40) + 1) / 16777216.0f)) * cospif((bits >> 16 & 0xffffff) / 8388608.0f);
}

// A thread for every 8 values.
KERNEL fill_normal(bf16* out, u64 count, u64 seed) {
    if (8 * THREAD >= count) return;
    Eight x;
    EACH(i) x[i] = normal(8 * THREAD + i, seed);
    store(out + 8 * THREAD, x);
}

// A thread for every 8 values, in E4M3 with a deviation of 64, which fills its range as a scaled tensor does.
// An E4M3 number has the leading bits of the fp16 number that is 256 times smaller.
KERNEL fill_normal_fp8(unsigned char* out, u64 count, u64 seed) {
    if (8 * THREAD >= count) return;
    EACH(i) {
        unsigned short half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(normal(8 * THREAD + i, seed) / 4));
        out[8 * THREAD + i] = (half >> 8 & 0x80) | (half >> 7 & 0x7f);
    }
}

// One block, which keeps its stream busy.
KERNEL spin(u64 nanos) {
    u64 start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanos);
}

KERNEL add(bf16* out, const bf16* a, const bf16* b, const bf16* bias, u64 width) {
    u64 row = blockIdx.x * width;
    ACROSS(c, width) {
        Eight x = plus_bias(load(a + row + c), bias, c), y = load(b + row + c);
        EACH(i) x[i] += y[i];
        store(out + row + c, x);
    }
}

// LayerNorm if there is a bias, else RMSNorm. `stats` gets each row's mean and reciprocal deviation.
KERNEL normalize(bf16* out, float2* stats, const bf16* in, const bf16* gain, const bf16* bias, u64 width) {
    u64 row = blockIdx.x * width;
    float sum = 0, squares = 0;
    ACROSS(c, width) {
        Eight x = load(in + row + c);
        EACH(i) sum += x[i], squares += x[i] * x[i];
    }
    float mean = bias ? block_sum(sum) / width : 0;
    float scale = rsqrtf(block_sum(squares) / width - mean * mean + 1e-5f);
    if (threadIdx.x == 0) stats[blockIdx.x] = make_float2(mean, scale);
    ACROSS(c, width) {
        Eight x = load(in + row + c), g = load(gain + c);
        EACH(i) x[i] = (x[i] - mean) * scale * g[i];
        store(out + row + c, plus_bias(x, bias, c));
    }
}

// `d_skip` is the gradient that comes round the norm by the residual connection, if there is one.
KERNEL normalize_backward(bf16* d_in, const bf16* d_out, const bf16* d_skip, const bf16* in, const float2* stats,
                          const bf16* gain, const bf16* bias, u64 width) {
    u64 row = blockIdx.x * width;
    float mean = stats[blockIdx.x].x, scale = stats[blockIdx.x].y, sum = 0, along = 0;
    ACROSS(c, width) {
        Eight x = load(in + row + c), d = load(d_out + row + c), g = load(gain + c);
        EACH(i) sum += d[i] * g[i], along += d[i] * g[i] * (x[i] - mean) * scale;
    }
    sum = bias ? block_sum(sum) / width : 0;
    along = block_sum(along) / width;
    ACROSS(c, width) {
        Eight x = load(in + row + c), d = load(d_out + row + c), g = load(gain + c);
        EACH(i) d[i] = scale * (d[i] * g[i] - sum - (x[i] - mean) * scale * along);
        store(d_in + row + c, plus_bias(d, d_skip, row + c));
    }
}

// Adds up the gradient of a bias, of a norm's gain, or of both. A block takes a tile of 256 columns
// and 128 rows: its x counts tiles down, and its y across.
KERNEL column_gradients(float* d_bias, float* d_gain, const bf16* d_out, const bf16* in, const float2* stats,
                        u64 rows, u64 width) {
    __shared__ float partial[2][8][256];
    u64 warp = threadIdx.x / 32, within = 8 * (threadIdx.x % 32), first = 256 * blockIdx.y;
    u64 end = min(rows, 128ull * (blockIdx.x + 1));
    Eight biases = {}, gains = {};
    if (first + within < width) {
#pragma unroll 4
        for (u64 row = 128ull * blockIdx.x + warp; row < end; row += 8) {
            Eight d = load(d_out + row * width + first + within);
            EACH(i) biases[i] += d[i];
            if (d_gain) {
                Eight x = load(in + row * width + first + within);
                float2 stat = stats[row];
                EACH(i) gains[i] += d[i] * (x[i] - stat.x) * stat.y;
            }
        }
    }
    EACH(i) partial[0][warp][within + i] = biases[i], partial[1][warp][within + i] = gains[i];
    __syncthreads();
    if (first + threadIdx.x >= width) return;
    float bias = 0, gain = 0;
    EACH(i) bias += partial[0][i][threadIdx.x], gain += partial[1][i][threadIdx.x];
    if (d_bias) atomicAdd(d_bias + first + threadIdx.x, bias);
    if (d_gain) atomicAdd(d_gain + first + threadIdx.x, gain);
}

// In place: adds the bias, then turns neighbouring pairs of the first `rotated` columns by the rotary
// embedding. A `direction` of -1 turns gradients back. Heads are at most 256 wide.
KERNEL position(bf16* qkv, const bf16* bias, u64 width, u64 rotated, u64 head, u64 batch, u64 context,
                float direction) {
    __shared__ float sine[128], cosine[128];
    if (2 * threadIdx.x < head) {
        float angle = direction * (context + blockIdx.x / batch) * powf(10000.0f, -2.0f * threadIdx.x / head);
        sincosf(angle, sine + threadIdx.x, cosine + threadIdx.x);
    }
    __syncthreads();
    bf16* row = qkv + blockIdx.x * width;
    ACROSS(c, bias ? width : rotated) {
        Eight x = plus_bias(load(row + c), bias, c), y = x;
        if (c < rotated) {
            unsigned pair = (unsigned)c % (unsigned)head / 2;
            EACH(i) y[i] = x[i] * cosine[pair + i / 2] + (i % 2 ? 1 : -1) * x[i ^ 1] * sine[pair + i / 2];
        }
        store(row + c, y);
    }
}

__device__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

// GELU in its tanh form is x times the sigmoid of this.
__device__ float gelu_argument(float x) { return 1.5957691f * (x + 0.044715f * x * x * x); }

KERNEL gelu(bf16* out, const bf16* in, const bf16* bias, u64 width) {
    u64 row = blockIdx.x * width;
    ACROSS(c, width) {
        Eight x = plus_bias(load(in + row + c), bias, c);
        EACH(i) x[i] *= sigmoid(gelu_argument(x[i]));
        store(out + row + c, x);
    }
}

KERNEL gelu_backward(bf16* d_in, const bf16* d_out, const bf16* in, const bf16* bias, u64 width) {
    u64 row = blockIdx.x * width;
    ACROSS(c, width) {
        Eight x = plus_bias(load(in + row + c), bias, c), d = load(d_out + row + c);
        EACH(i) {
            float s = sigmoid(gelu_argument(x[i]));
            d[i] *= s + x[i] * s * (1 - s) * 1.5957691f * (1 + 3 * 0.044715f * x[i] * x[i]);
        }
        store(d_in + row + c, d);
    }
}

// A row of `in` is twice as wide as one of `out`: the gates, then the values.
KERNEL swiglu(bf16* out, const bf16* in, const bf16* bias, u64 width) {
    u64 row = blockIdx.x * width;
    ACROSS(c, width) {
        Eight gate = plus_bias(load(in + 2 * row + c), bias, c);
        Eight value = plus_bias(load(in + 2 * row + width + c), bias, width + c);
        EACH(i) value[i] *= gate[i] * sigmoid(gate[i]);
        store(out + row + c, value);
    }
}

KERNEL swiglu_backward(bf16* d_in, const bf16* d_out, const bf16* in, const bf16* bias, u64 width) {
    u64 row = blockIdx.x * width;
    ACROSS(c, width) {
        Eight gate = plus_bias(load(in + 2 * row + c), bias, c), d = load(d_out + row + c), d_gate, d_value;
        Eight value = plus_bias(load(in + 2 * row + width + c), bias, width + c);
        EACH(i) {
            float s = sigmoid(gate[i]);
            d_gate[i] = d[i] * value[i] * s * (1 + gate[i] * (1 - s));
            d_value[i] = d[i] * gate[i] * s;
        }
        store(d_in + 2 * row + c, d_gate);
        store(d_in + 2 * row + width + c, d_value);
    }
}

// A token past `known` is another shard's, and gives zeros.
KERNEL embed(bf16* out, const bf16* table, const unsigned* tokens, u64 known, u64 width) {
    u64 token = tokens[blockIdx.x];
    ACROSS(c, width) store(out + blockIdx.x * width + c, token < known ? load(table + token * width + c) : Eight{});
}

KERNEL embed_backward(float* d_table, const bf16* d_out, const unsigned* tokens, u64 known, u64 width) {
    u64 token = tokens[blockIdx.x];
    if (token >= known) return;
    for (u64 c = threadIdx.x; c < width; c += blockDim.x)
        atomicAdd(d_table + token * width + c, widen(d_out[blockIdx.x * width + c]));
}

// `stats` gets each row's loss, and the logarithm of the sum of its exponentials. A target past
// `width` is another shard's.
KERNEL cross_entropy(float2* stats, const bf16* logits, const unsigned* targets, u64 width) {
    const bf16* row = logits + blockIdx.x * width;
    float top = -3e38f, sum = 0;
    ACROSS(c, width) {
        Eight x = load(row + c);
        float before = top;
        EACH(i) top = fmaxf(top, x[i]);
        sum *= __expf(before - top);
        EACH(i) sum += __expf(x[i] - top);
    }
    float highest = block_max(top), total = highest + logf(block_sum(sum * __expf(top - highest)));
    u64 target = targets[blockIdx.x];
    if (threadIdx.x == 0) stats[blockIdx.x] = make_float2(total - (target < width ? widen(row[target]) : 0), total);
}

// The gradient of the rows' mean loss.
KERNEL cross_entropy_backward(bf16* d_logits, const bf16* logits, const float2* stats, const unsigned* targets,
                              u64 width) {
    u64 row = blockIdx.x * width, target = targets[blockIdx.x];
    float total = stats[blockIdx.x].y, share = 1.0f / gridDim.x;
    ACROSS(c, width) {
        Eight x = load(logits + row + c);
        EACH(i) x[i] = (__expf(x[i] - total) - (c + i == target)) * share;
        store(d_logits + row + c, x);
    }
}

// A thread for each value.
KERNEL to_fp32(float* out, const bf16* in, u64 count) {
    if (THREAD < count) out[THREAD] = widen(in[THREAD]);
}

// A thread for every 4 parameters. It steps the fp32 master weights, rounds them into the bf16 ones
// and clears the gradients. `debias1` and `debias2` are 1 / (1 - beta ^ step).
KERNEL adam(uint2* weights, float4* masters, float4* gradients, float4* means, float4* squares, u64 count,
            float rate, float beta1, float beta2, float debias1, float debias2) {
    if (4 * THREAD >= count) return;
    float4 w = masters[THREAD], g = gradients[THREAD], m = means[THREAD], v = squares[THREAD];
    auto step = [=](float& w, float g, float& m, float& v) {
        m = beta1 * m + (1 - beta1) * g;
        v = beta2 * v + (1 - beta2) * g * g;
        w -= __fdividef(rate * m * debias1, sqrtf(v * debias2) + 1e-8f);
    };
    step(w.x, g.x, m.x, v.x), step(w.y, g.y, m.y, v.y), step(w.z, g.z, m.z, v.z), step(w.w, g.w, m.w, v.w);
    masters[THREAD] = w, means[THREAD] = m, squares[THREAD] = v;
    gradients[THREAD] = make_float4(0, 0, 0, 0);
    weights[THREAD] = make_uint2(narrow(w.x, w.y), narrow(w.z, w.w));
}

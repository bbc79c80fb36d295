// The arithmetic of training. The types mirror those in `pass.rs`, which says what each kernel's
// operands are. `WIDTH` and `ROWS` are defined before this text.

enum Kernel { COPY, ADD, HIDDEN, OUTPUT, LOSS, HIDDEN_GRADIENT, INPUT_GRADIENT, WEIGHT_GRADIENT, UPDATE };

struct Pass { unsigned kernel, floats, operands[4]; };

struct Constants {
    float branch, loss_scale, learning_rate, first_decay, first_gain, second_decay, second_gain, second_scale, epsilon;
};

__device__ void hidden(const float* parameters, const float* x, float* z, float* s, unsigned i) {
    const unsigned row = i / WIDTH, column = i % WIDTH;
    float sum = parameters[WIDTH * WIDTH + column];
    for (unsigned k = 0; k < WIDTH; k++) sum += x[row * WIDTH + k] * parameters[k * WIDTH + column];
    z[i] = sum;
    s[i] = 1.0f / (1.0f + expf(-sum));
}

__device__ void input_gradient(const float* parameters, const float* dy, const float* dz, float* dx, unsigned i) {
    const unsigned row = i / WIDTH, column = i % WIDTH;
    float sum = 0.0f;
    for (unsigned k = 0; k < WIDTH; k++) sum += dz[row * WIDTH + k] * parameters[column * WIDTH + k];
    dx[i] = dy[i] + sum;
}

// The bias is one more row of W, whose input is 1.
__device__ void weight_gradient(const float* x, const float* dz, float* gradients, unsigned i) {
    const unsigned input = i / WIDTH, column = i % WIDTH;
    float sum = 0.0f;
    for (unsigned row = 0; row < ROWS; row++) {
        sum += (input < WIDTH ? x[row * WIDTH + input] : 1.0f) * dz[row * WIDTH + column];
    }
    gradients[i] += sum;
}

__device__ void update(float& parameter, float& gradient, float& first, float& second, const Constants& k) {
    first = k.first_decay * first + k.first_gain * gradient;
    second = k.second_decay * second + k.second_gain * gradient * gradient;
    parameter -= k.learning_rate * first / (k.second_scale * sqrtf(second) + k.epsilon);
    gradient = 0.0f;
}

// All passes of one op, in one block. One launch for each op keeps a stream's queue short.
extern "C" __global__ void run_passes(float* memory, const Pass* passes, unsigned first, unsigned count, Constants k) {
    for (unsigned index = first; index < first + count; index++) {
        const Pass pass = passes[index];
        float *a = memory + pass.operands[0], *b = memory + pass.operands[1];
        float *c = memory + pass.operands[2], *d = memory + pass.operands[3];
        for (unsigned i = threadIdx.x; i < pass.floats; i += blockDim.x) {
            switch (pass.kernel) {
                case COPY: b[i] = a[i]; break;
                case ADD: b[i] += a[i]; break;
                case HIDDEN: hidden(a, b, c, d, i); break;
                case OUTPUT: d[i] = a[i] + k.branch * b[i] * c[i]; break;
                case LOSS: c[i] = k.loss_scale * (a[i] - b[i]); break;
                case HIDDEN_GRADIENT: d[i] = k.branch * a[i] * c[i] * (1.0f + b[i] * (1.0f - c[i])); break;
                case INPUT_GRADIENT: input_gradient(a, b, c, d, i); break;
                case WEIGHT_GRADIENT: weight_gradient(a, b, c, i); break;
                case UPDATE: update(a[i], b[i], c[i], d[i], k); break;
            }
        }
        __syncthreads();
    }
}

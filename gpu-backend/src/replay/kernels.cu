// The kernels of a replay. Each keeps its stream busy by the GPU's own clock, and stamps its times into
// host memory, where the host can watch them while the GPU runs.
//
// The structs mirror those in `stamp_buffer.rs`, `mailboxes.rs` and `nccl/payload.rs`.

typedef unsigned long long u64;

#define THREADS 256
#define BLOCKS_PER_SM 4

// Host memory is slow to read, so a kernel looks for an abort only this often.
#define ABORT_POLL_NS 1000000

struct Control { u64 start, abort, zero; };
struct Stamp { u64 ready, start, end, fault; };

// `fault` is 0, CORRUPT, or MISMATCH plus the op whose message disagreed.
#define CORRUPT 1
#define MISMATCH 2

enum TensorOp { NOTHING, TAKE, GATHER, SUM_SHARD, SUM_ALL, SUM_FOR_EVERYONE };
struct TensorData { u64 operation, source, floats; volatile float *input, *output; };

struct Message { u64 op, kind, bytes, tag, time, from, to; TensorData tensor; };
struct Batch { u64 mailbox, rank, members, buffer, first_message, messages, blocks; };

// A mailbox is one cell followed by one for each member. The counters only ever rise.
union Cell {
    struct { u64 arrived, finished; } shared;
    struct { u64 rounds, copied, message; } member;
    u64 cache_sector[4];
};

__device__ u64 now() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// Spins until `done()`. False means that the replay was aborted.
template <typename Done>
__device__ bool spin(volatile Control* control, Done done) {
    u64 poll = now() + ABORT_POLL_NS;
    while (!done()) {
        if (now() < poll) continue;
        if (control->abort) return false;
        poll = now() + ABORT_POLL_NS;
    }
    return true;
}

__device__ bool reach(volatile Control* control, volatile u64* counter, u64 target) {
    bool reached = spin(control, [=] { return *counter >= target; });
    __threadfence();
    return reached;
}

__device__ bool wait_until(volatile Control* control, u64 deadline) {
    // The last stretch is free of polls, which would blur the end.
    return spin(control, [=] { return now() + 10000 >= deadline; }) && spin(control, [=] { return now() >= deadline; });
}

// Holds every stream back until the hosts have issued what they can, and sets time zero.
extern "C" __global__ void wait_for_start(volatile Control* control) {
    while (!control->start && !control->abort) {}
    control->zero = now();
}

extern "C" __global__ void busy_wait(volatile Control* control, volatile Stamp* stamps, u64 op, u64 time) {
    u64 start = now();
    stamps[op].ready = start;
    stamps[op].start = start;
    if (wait_until(control, start + time)) stamps[op].end = now();
}

// Around the kernels of an op that has its own. They take the arguments of `busy_wait`.
extern "C" __global__ void begin(volatile Control* control, volatile Stamp* stamps, u64 op, u64 time) {
    u64 start = now();
    stamps[op].ready = start;
    stamps[op].start = start;
}

extern "C" __global__ void end(volatile Control* control, volatile Stamp* stamps, u64 op, u64 time) {
    if (time == 0 || wait_until(control, stamps[op].start + time)) stamps[op].end = now();
}

struct TagWord { u64 word, value; };

// Before a call to NCCL: stamps its ops as ready, and tags their payloads.
extern "C" __global__ void post(volatile Stamp* stamps, u64 first_op, u64 end_op, const TagWord* writes, u64 first, u64 end,
                                unsigned* arena, unsigned* tags) {
    for (u64 i = first + threadIdx.x; i < end; i += blockDim.x) arena[writes[i].word] = (unsigned)writes[i].value;
    for (u64 op = first_op + threadIdx.x; op < end_op; op += blockDim.x) stamps[op].ready = now();
}

// After it: keeps the tags that arrived, and stamps the ops' end.
extern "C" __global__ void collect(volatile Stamp* stamps, u64 first_op, u64 end_op, const TagWord* reads, u64 first, u64 end,
                                   unsigned* arena, unsigned* tags) {
    for (u64 i = first + threadIdx.x; i < end; i += blockDim.x) tags[i] = arena[reads[i].word];
    for (u64 op = first_op + threadIdx.x; op < end_op; op += blockDim.x) stamps[op].end = now();
}

extern "C" __global__ void fill(uint4* source, u64 words) {
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < words; i += gridDim.x * (u64)blockDim.x) {
        unsigned mixed = (unsigned)i * 2654435761u;
        source[i] = make_uint4(mixed, ~mixed, mixed >> 7, (unsigned)(i >> 32));
    }
}

// What a message's payload holds: the source, marked with the op that sent it.
__device__ uint4 payload(uint4 word, u64 op) {
    unsigned key = (unsigned)op + 1;
    return make_uint4(word.x ^ key, word.y ^ key, word.z ^ key, word.w ^ key);
}

__device__ void copy_part(const Message& message, u64 blocks, const uint4* __restrict__ source, uint4* __restrict__ buffer) {
    const u64 stride = blocks * THREADS;
    u64 i = message.from + blockIdx.x * THREADS + threadIdx.x;
    for (; i + 3 * stride < message.to; i += 4 * stride) {
        uint4 words[4];
        for (int k = 0; k < 4; k++) words[k] = source[i + k * stride];
        for (int k = 0; k < 4; k++) buffer[i + k * stride] = payload(words[k], message.op);
    }
    for (; i < message.to; i += stride) buffer[i] = payload(source[i], message.op);
}

// Each thread looks at one word, spread from the message's first to its last.
__device__ bool sample_is_intact(const Message& message, const uint4* source, const uint4* buffer) {
    if (message.to == message.from) return true;
    u64 i = message.from + (message.to - message.from - 1) * threadIdx.x / (THREADS - 1);
    uint4 got = __ldcg(buffer + i), sent = payload(source[i], message.op);
    return got.x == sent.x && got.y == sent.y && got.z == sent.z && got.w == sent.w;
}

__device__ bool disagree(const Message& mine, const Message& other) {
    return mine.kind != other.kind || mine.bytes != other.bytes || (mine.tag && other.tag && mine.tag != other.tag);
}

// One member's share of moving real data, between everyone's arrival and everyone's finish. Sums are taken in
// the order of the ranks. Members that differ in kind or length move nothing.
__device__ void move_tensor(const Batch& batch, const Message* messages, volatile Cell* members) {
    auto of = [&](u64 rank) -> const Message& { return messages[members[rank].member.message]; };
    const TensorData own = of(batch.rank).tensor;
    for (u64 rank = 0; rank < batch.members; rank++) {
        if (of(rank).kind != of(batch.rank).kind || of(rank).tensor.floats != own.floats) return;
    }
    auto sum = [&](u64 i) {
        float total = 0.0f;
        for (u64 rank = 0; rank < batch.members; rank++) total += of(rank).tensor.input[i];
        return total;
    };
    const u64 shard = own.floats / batch.members;
    for (u64 i = threadIdx.x; i < own.floats; i += THREADS) {
        if (own.operation == TAKE) own.output[i] = of(own.source).tensor.input[i];
        if (own.operation == GATHER) own.output[i] = of(i / shard).tensor.input[i % shard];
        if (own.operation == SUM_SHARD && i < shard) own.output[i] = sum(batch.rank * shard + i);
        if (own.operation == SUM_ALL) own.output[i] = sum(i);
        // One thread alone reads and writes an element everywhere, so an all-reduce can be in place.
        if (own.operation == SUM_FOR_EVERYONE && i % batch.members == batch.rank) {
            const float total = sum(i);
            for (u64 rank = 0; rank < batch.members; rank++) of(rank).tensor.output[i] = total;
        }
    }
    __threadfence();
}

// One send, receive, group or collective. A row of blocks serves one batch: the call's messages for
// one mailbox, in order. A member takes whatever the others have put in the mailbox when its turn
// comes, so nothing but the order of arrival pairs ops up. A send and its receive are two members.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
transfer(volatile Control* control, volatile Stamp* stamps, const Batch* batches, const Message* messages,
     Cell* cells, const uint4* source, uint4* buffers, u64 first_batch) {
    const u64 ready = now();
    const Batch batch = batches[first_batch + blockIdx.y];
    if (blockIdx.x >= batch.blocks) return;
    Cell* mailbox = cells + batch.mailbox;
    volatile Cell* members = mailbox + 1;
    Cell* own = mailbox + 1 + batch.rank;
    uint4* buffer = buffers + batch.buffer;
    const bool leads_block = threadIdx.x == 0, leads_batch = leads_block && blockIdx.x == 0;

    // No block can miss this value: it changes only after all of them have copied.
    const u64 first_round = members[batch.rank].member.rounds;
    for (u64 k = 0; k < batch.messages; k++) {
        const Message message = messages[batch.first_message + k];
        const u64 everyone = (first_round + k + 1) * batch.members;
        if (leads_batch) {
            members[batch.rank].member.message = batch.first_message + k;
            __threadfence();
            atomicAdd(&mailbox->shared.arrived, 1);
        }
        // Another warp stamps, so that no fence waits for host memory.
        if (blockIdx.x == 0 && threadIdx.x == 32) stamps[message.op].ready = ready;
        if (__syncthreads_or(leads_block && !reach(control, &mailbox->shared.arrived, everyone))) return;
        const u64 start = now();
        const u64 previous_member = members[batch.rank ? batch.rank - 1 : batch.members - 1].member.message;

        if (blockIdx.x == 0 && message.tensor.operation != NOTHING) move_tensor(batch, messages, members);
        copy_part(message, batch.blocks, source, buffer);
        __syncthreads();
        if (leads_block) {
            __threadfence();
            atomicAdd(&own->member.copied, 1);
        }
        if (blockIdx.x != 0) continue;

        u64 fault = 0;
        bool going = true;
        if (leads_batch) {
            u64 time = 0;
            for (u64 rank = 0; rank < batch.members; rank++) {
                const Message& other = messages[members[rank].member.message];
                time = max(time, other.time);
                if (!fault && disagree(message, other)) fault = MISMATCH + other.op;
            }
            going = reach(control, &own->member.copied, batch.blocks);
            members[batch.rank].member.copied = 0;
            members[batch.rank].member.rounds = first_round + k + 1;
            __threadfence();
            going = going && wait_until(control, start + time);
            atomicAdd(&mailbox->shared.finished, 1);
            going = going && reach(control, &mailbox->shared.finished, everyone);
        }
        if (__syncthreads_or(!going)) return;
        const bool corrupt = __syncthreads_or(!sample_is_intact(messages[previous_member], source, buffer));
        if (leads_batch) {
            if (fault || corrupt) stamps[message.op].fault = fault ? fault : CORRUPT;
            stamps[message.op].start = start;
            stamps[message.op].end = now();
        }
    }
}

// Kernels over hopper_ptx.cuh.
#include "hopper_ptx.cuh"
#include "ptx.cuh"

// test_hopper.py lists the same names in the same order.
enum Bug {
    NONE, EARLY_RELEASE, EARLY_SUMS, MISSING_WAIT, MISSING_RELEASE, MISSING_SET_UP, MISSING_PUBLISH,
    MISSING_FENCE, EXTRA_ARRIVAL, UNANNOUNCED_BYTES, EXTRA_COPY, ODD_SIZE, MISALIGNED_SOURCE,
    PAST_SHARED, PAST_GLOBAL, GREEDY_CLAIM,
};

constexpr int ROWS = 256, COLUMNS = 64, STAGES = 2, CONSUMERS = 512;

// Sixteen columns of each matrix, as [half][row] in chunks of eight.
struct Stage {
    uint4 a[2 * ROWS], b[2 * COLUMNS];
};

struct Pipeline {
    ArrivalBarrier full[STAGES], empty[STAGES];
    Stage stages[STAGES];
};

__device__ void produce(Pipeline& pipe, const Stage* source, int steps, int bug) {
    for (int step = 0; step < steps + (bug == EXTRA_COPY); ++step) {
        const int slot = step % STAGES;
        const char* from = (const char*)(source + (bug == PAST_GLOBAL ? step + 1 : step % steps));
        await_phase(&pipe.empty[slot], (step / STAGES & 1) ^ 1);
        arrive_announcing(&pipe.full[slot], sizeof(Stage) - 16 * (bug == UNANNOUNCED_BYTES));
        copy_bulk(pipe.stages + slot + (bug == PAST_SHARED), from + 8 * (bug == MISALIGNED_SOURCE),
                  sizeof(Stage) - 8 * (bug == ODD_SIZE), &pipe.full[slot]);
    }
}

__device__ void consume(Pipeline& pipe, float* out, int steps, int bug) {
    const int lane = threadIdx.x % 32;
    float sums[COLUMNS / 2];
    for (int step = 0; step < steps; ++step) {
        const int slot = step % STAGES;
        const unsigned a = shared_address(pipe.stages[slot].a) / 16 + threadIdx.x / 128 * 64;
        const unsigned b = shared_address(pipe.stages[slot].b) / 16;
        if (bug != MISSING_WAIT) await_phase(&pipe.full[slot], step / STAGES & 1);
        if (bug != MISSING_FENCE) begin_products();
        start_product(sums, matrix_at(a, ROWS), matrix_at(b, COLUMNS), step > 0);
        commit_products();
        if (bug == MISSING_WAIT) await_phase(&pipe.full[slot], step / STAGES & 1);
        const bool releases = step > 0 && lane == 0 && bug != MISSING_RELEASE;
        if (releases && bug == EARLY_RELEASE) arrive(&pipe.empty[(step - 1) % STAGES]);
        await_products<1>();
        if (releases && bug != EARLY_RELEASE) arrive(&pipe.empty[(step - 1) % STAGES]);
    }
    if (bug != EARLY_SUMS) await_products<0>();
    pin(sums);
    for (int i = 0; i < COLUMNS / 2; ++i) out[threadIdx.x * (COLUMNS / 2) + i] = sums[i];
    await_products<0>();
    if (bug == EXTRA_ARRIVAL && threadIdx.x == 0) arrive(&pipe.empty[0]);
}

// Each block multiplies the same matrices. `out` gets each consumer's sums.
extern "C" __global__ void __launch_bounds__(CONSUMERS + 128, 1)
    multiply_in_stages(const Stage* source, float* out, int steps, int bug) {
    DYNAMIC_SHARED(Pipeline, pipe);
    if (threadIdx.x == 0) {
        for (int slot = bug == MISSING_SET_UP; slot < STAGES; ++slot) {
            set_up_barrier(&pipe->full[slot], 1);
            set_up_barrier(&pipe->empty[slot], CONSUMERS / 32);
        }
        if (bug != MISSING_PUBLISH) publish_barriers();
    }
    __syncthreads();
    if (threadIdx.x >= CONSUMERS) {
        give_up_registers<32>();
        if (threadIdx.x == CONSUMERS + 5) produce(*pipe, source, steps, bug);
        return;
    }
    if (bug == GREEDY_CLAIM) claim_registers<120>();
    else claim_registers<112>();
    consume(*pipe, out, steps, bug);
}

// One warpgroup multiplies what two descriptors name. Their starts count from the copy of `chunks`.
extern "C" __global__ void multiply_described(const uint4* chunks, int count, unsigned long long a,
                                              unsigned long long b, float* out) {
    DYNAMIC_SHARED(uint4, tile);
    for (int i = threadIdx.x; i < count; i += blockDim.x) tile[i] = chunks[i];
    publish_barriers();  // Its proxy fence shows the stores to the product.
    __syncthreads();
    float sums[128];
    begin_products();
    start_product(sums, a + shared_address(tile) / 16, b + shared_address(tile) / 16, 0);
    commit_products();
    await_products<0>();
    pin(sums);
    for (int i = 0; i < 128; ++i) out[threadIdx.x * 128 + i] = sums[i];
}

extern "C" __global__ void vote_in_turn(const int* voters, int rounds, int* out) {
    for (int round = 0; round < rounds; ++round) {
        out[round * blockDim.x + threadIdx.x] = __syncthreads_or(threadIdx.x == voters[round]) != 0;
    }
}

// The inline PTX that only sm_90a has, behind thin wrappers: arrival barriers, bulk copies, and the
// products of a warpgroup, which is four warps from a multiple of four.
#ifndef GPUKM_HOPPER_PTX_CUH
#define GPUKM_HOPPER_PTX_CUH

__device__ __forceinline__ unsigned shared_address(const void* shared) {
    return static_cast<unsigned>(__cvta_generic_to_shared(shared));
}

// A barrier in shared memory. A phase ends once it has had all its arrivals and all the bytes that
// they announced, and the next begins at once.
struct ArrivalBarrier {
    unsigned long long state;
};

// Other threads may use the barrier after `publish_barriers` here and then __syncthreads.
__device__ __forceinline__ void set_up_barrier(ArrivalBarrier* barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(shared_address(barrier)), "r"(arrivals)
                 : "memory");
}

__device__ __forceinline__ void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async.shared::cta;" ::
                     : "memory");
}

__device__ __forceinline__ void arrive(ArrivalBarrier* barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];"
                 :
                 : "r"(shared_address(barrier))
                 : "memory");
}

// An arrival that also has the phase wait for so many more bytes of bulk copies.
__device__ __forceinline__ void arrive_announcing(ArrivalBarrier* barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
}

// Waits until the present phase's number, from 0, differs in parity from `parity`. So a new barrier
// lets a parity of 1 pass.
__device__ __forceinline__ void await_phase(ArrivalBarrier* barrier, int parity) {
    asm volatile(
        "{\n.reg .pred over;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
        "@!over bra again;\n}"
        :
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
}

// Starts copying a multiple of 16 bytes between 16-byte aligned addresses. They count towards the
// barrier's present phase, and may be read by those who have awaited its end.
__device__ __forceinline__ void copy_bulk(void* shared, const void* global, int bytes,
                                          ArrivalBarrier* barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
        :
        : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)), "r"(bytes),
          "r"(shared_address(barrier))
        : "memory");
}

// Every thread of a warpgroup lowers its allowance of registers, or raises it from what others
// gave up.
template <int Registers>
__device__ __forceinline__ void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Registers));
}

template <int Registers>
__device__ __forceinline__ void claim_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Registers));
}

// Names 16 columns of fp16 rows in shared memory, in units of 16 bytes: the first 8 columns of row
// i are at `place` + i, and the other 8 are `stride` further on. A place is an address over 16.
__device__ __forceinline__ unsigned long long matrix_at(unsigned place, unsigned stride) {
    constexpr unsigned long long EIGHT_ROWS_ON = 8ull << 32;
    return EIGHT_ROWS_ON | (place + (stride << 16));
}

// Comes before a warpgroup's first product, and between any other use of its sums and the next.
__device__ __forceinline__ void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Groups the products that this warp started since its last commit.
__device__ __forceinline__ void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until all but the latest `Pending` groups have read their operands and written their sums.
template <int Pending>
__device__ __forceinline__ void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point.
template <int N>
__device__ __forceinline__ void pin(float (&sums)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i]) : : "memory");
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define TEN(tens)                                                                                  \
    ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens \
    "7,%" #tens "8,%" #tens "9"
#define FIRST_30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" TEN(1) TEN(2)
#define FIRST_60 FIRST_30 TEN(3) TEN(4) TEN(5)
#define FIRST_120 FIRST_60 TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)
#define PRODUCT(n, outputs, inputs, flag, ...)                                                   \
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " flag                                  \
                 ", 0;\n"                                                                        \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" outputs "}, " inputs \
                 ", adds, 1, 1, 0, 0;\n}"                                                        \
                 : __VA_ARGS__                                                                   \
                 : "l"(a), "l"(b), "r"(adds))

// The warpgroup starts A B^T, where A is 64 x 16 and B is 2N x 16, from `matrix_at`. Unless it
// `adds`, the result replaces the sums. Warp w has the rows from 16 w, and sums[4j] to sums[4j + 3]
// are the `acc` of mma_16x8x16 in ptx.cuh for the columns from 8j.
template <int N>
__device__ __forceinline__ void start_product(float (&sums)[N], unsigned long long a,
                                              unsigned long long b, int adds) {
    static_assert(N == 32 || N == 64 || N == 128);
    if constexpr (N == 32) {
        PRODUCT(64, FIRST_30 ",%30,%31", "%32, %33", "%34", SUMS_32(0));
    } else if constexpr (N == 64) {
        PRODUCT(128, FIRST_60 ",%60,%61,%62,%63", "%64, %65", "%66", SUMS_32(0), SUMS_32(32));
    } else {
        PRODUCT(256, FIRST_120 ",%120,%121,%122,%123,%124,%125,%126,%127", "%128, %129", "%130",
                SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96));
    }
}

#endif

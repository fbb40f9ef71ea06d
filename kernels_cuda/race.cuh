// The first `count` rows to arrive, without a sort: the twin of gpukm/backends/counter_rng.py.
//
// Rows are dealt at random into `count` heats. The slowest winner of a heat is no earlier than the
// last row that is wanted, so the rows that keep up with it are the finalists. They number about
// count ln(count), whatever the rates, and are ranked by comparing each with all.
#ifndef GPUKM_RACE_CUH
#define GPUKM_RACE_CUH

#include "common.cuh"

using Bits = unsigned long long;

constexpr int RACE_THREADS = 256;
constexpr Bits NEVER = ~0ULL, FIRST_TIME = 1ULL << 62;

__device__ __forceinline__ Bits mixed(Bits bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    return bits ^ (bits >> 31);
}

struct alignas(16) Arrival {
    Bits order;  // Sorts as the time does. Rows of infinite mass all come at zero, so go by number.
    long long row;

    __device__ bool before(const Arrival& other) const {
        return order < other.order || (order == other.order && row < other.row);
    }

    __device__ double time() const {
        return order < FIRST_TIME ? 0.0 : __longlong_as_double(order - FIRST_TIME);
    }
};

// The twin of `_RACE` in gpukm/backends/cuda/racing.py.
struct Race {
    const double* rates;    // May be null.
    const double* weights;  // May be null.
    Bits* winners;          // The complement of each heat's least order, from zero.
    int* listed;            // From zero.
    Arrival* finalists;
    long long rows, offset;
    int count, capacity;

    __device__ double mass(long long row) const {
        return (rates ? rates[row] : 1.0) * (weights ? weights[row] : 1.0);
    }

    __device__ Bits draw(Bits key, long long row) const {
        return mixed(static_cast<Bits>(row + offset) * 0x9E3779B97F4A7C15ULL + key);
    }

    __device__ Bits order(Bits drawn, long long row) const {
        const double uniform = (static_cast<double>(drawn >> 12) + 0.5) * 0x1p-52;
        const double time = -log1p(-uniform) / mass(row);
        if (!(time >= 0 && time < infinity<double>())) return NEVER;
        return time == 0 ? row : FIRST_TIME + __double_as_longlong(time);
    }

    // Every thread of the grid calls it. `prepare(row)` may first change the row's rate.
    template <class Prepare>
    __device__ __forceinline__ void run_heats(Bits key, Prepare prepare) const {
        // The whole grid would queue for a few addresses, so a block finds its own winners first.
        __shared__ Bits of_block[RACE_THREADS];
        const bool few = count <= RACE_THREADS;
        of_block[threadIdx.x] = 0;
        __syncthreads();
        for (long long row = thread_in_grid(); row < rows; row += threads_in_grid()) {
            prepare(row);
            const Bits drawn = draw(key, row), lead = ~order(drawn, row);
            const int heat = static_cast<int>((mixed(drawn) >> 32) * count >> 32);
            if (few) {
                raise_to(of_block + heat, lead);
            } else {
                raise_to(winners + heat, lead);
            }
        }
        __syncthreads();
        if (few && threadIdx.x < count) raise_to(winners + threadIdx.x, of_block[threadIdx.x]);
    }

    // Every thread of a later grid calls it.
    __device__ __forceinline__ void list_finalists(Bits key) const {
        Bits slowest = 0;
#pragma unroll 8
        for (int heat = lane_id(); heat < count; heat += WARP) {
            slowest = max(slowest, ~winners[heat]);
        }
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            slowest = max(slowest, __shfl_xor_sync(WHOLE_WARP, slowest, distance));
        }
        for (long long row = thread_in_grid(); row < rows; row += threads_in_grid()) {
            const Bits own = order(draw(key, row), row);
            if (own > slowest || own == NEVER) continue;
            const int slot = atomicAdd(listed, 1);
            if (slot < capacity) finalists[slot] = {own, row};
        }
    }

    __device__ int finalist_count() const { return min(*listed, capacity); }

    __device__ __forceinline__ static void raise_to(Bits* most, Bits value) {
        if (value > *static_cast<volatile Bits*>(most)) atomicMax(most, value);
    }
};

#endif

// The first arrivals among a block's rows, in three launches: see race.cuh.
//
// A thread takes a row, and then a warp takes a few finalists. Limited by the float64 logarithm, or
// by the latency of the launches.
#include "race.cuh"

constexpr int AT_ONCE = 4;

extern "C" __global__ void __launch_bounds__(RACE_THREADS) race_heats(Race race, Bits key) {
    race.run_heats(key, [](long long) {});
}

extern "C" __global__ void __launch_bounds__(RACE_THREADS) race_finalists(Race race, Bits key) {
    race.list_finalists(key);
}

// Places that no row reaches get an infinite time.
extern "C" __global__ void __launch_bounds__(RACE_THREADS)
    race_places(Race race, long long* index, double* times) {
    const int size = race.finalist_count();
    for (long long place = size + thread_in_grid(); place < race.count;
         place += threads_in_grid()) {
        index[place] = 0, times[place] = infinity<double>();
    }
    for (int first = warp_in_grid() * AT_ONCE; first < size; first += warps_in_grid() * AT_ONCE) {
        Arrival own[AT_ONCE];
        int ahead[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) own[i] = race.finalists[min(first + i, size - 1)];
#pragma unroll 4
        for (int slot = lane_id(); slot < size; slot += WARP) {
            const Arrival other = race.finalists[slot];
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) ahead[i] += other.before(own[i]);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
            const int place = lane_sum(ahead[i]);
            if (lane_id() == 0 && first + i < size && place < race.count) {
                index[place] = own[i].row, times[place] = own[i].time();
            }
        }
    }
}

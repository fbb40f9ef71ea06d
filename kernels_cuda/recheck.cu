// Settles the rows that the tensor cores left undecided, by scoring their shortlists in float64.
//
// A block finds those rows in a segment of the labels, and gives each to a thread. Their pairs of a
// row and a centre are then dealt evenly to teams of eight lanes, so that a long shortlist holds
// nobody up. Limited by the latency of memory.
#include "rows.cuh"
#include "shortlists.cuh"

constexpr int THREADS = 256;
constexpr int LONGEST_SEGMENT = 4096;
constexpr int WINDOW = 1024;  // The pairs that are scored between two barriers.
constexpr int TEAM = 8;
constexpr int LOADS = 4;

struct Shared {
    double products[WINDOW];
    int2 pairs[WINDOW];
    unsigned short undecided[LONGEST_SEGMENT];
    int undecided_count, pair_count;
};

struct Scoring {
    const Rows& rows;
    const Frame& frame;
    const double* slopes;

    // By a team, in every lane of it.
    __device__ __forceinline__ double product(long long row, long long centre) const {
        const double* slope = slopes + centre * rows.width;
        double sum = 0;
        for (int first = threadIdx.x % TEAM; first < rows.width; first += LOADS * TEAM) {
            const auto column = [&](int i) { return min(first + i * TEAM, rows.width - 1); };
            double a[LOADS], x[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; ++i) a[i] = __ldg(slope + column(i));
            rows.points([&](int i) { return Cell(row, column(i)); }, x);
#pragma unroll
            for (int i = 0; i < LOADS; ++i) {
                const double feature = frame.place<DIVERGENCE>(rows, x[i], column(i));
                if (first + i * TEAM < rows.width) sum = fma(feature, a[i], sum);
            }
        }
        return lane_sum<TEAM>(sum);
    }

    __device__ __forceinline__ void multiply(Shared& shared, int pairs) const {
        for (int first = warp_in_block() * (WARP / TEAM); first < pairs; first += THREADS / TEAM) {
            const int place = first + lane_id() / TEAM;
            const int2 pair = shared.pairs[min(place, pairs - 1)];
            const double found = product(pair.x, pair.y);
            if (place < pairs && threadIdx.x % TEAM == 0) shared.products[place] = found;
        }
    }
};

__device__ __forceinline__ void find_undecided(const int* labels, int count, Shared& shared) {
    __syncthreads();
    if (threadIdx.x == 0) shared.undecided_count = 0;
    __syncthreads();
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < LONGEST_SEGMENT / THREADS; ++i) {
        const int place = i * THREADS + threadIdx.x;
        found |= (place < count && labels[place] == UNDECIDED) << i;
    }
    int slot = found ? atomicAdd(&shared.undecided_count, __popc(found)) : 0;
    for (; found; found &= found - 1) {
        shared.undecided[slot++] = (__ffs(found) - 1) * THREADS + threadIdx.x;
    }
    __syncthreads();
}

// The whole block ranks the first `size` candidates of each thread's row.
__device__ __forceinline__ TopTwo<double> rank(const Scoring& scoring, const Bounds<double>& bounds,
                                               int row, double length, const Shortlist& shortlist,
                                               int size, Shared& shared) {
    __syncthreads();
    if (threadIdx.x == 0) shared.pair_count = 0;
    __syncthreads();
    const int start = size ? atomicAdd(&shared.pair_count, size) : 0;
    __syncthreads();
    TopTwo<double> top = TopTwo<double>::none();
    for (int first = 0; first < shared.pair_count; first += WINDOW) {
        const int from = max(start - first, 0), to = min(start + size - first, WINDOW);
        for (int i = from; i < to; ++i) shared.pairs[i] = {row, shortlist[first + i - start]};
        __syncthreads();
        scoring.multiply(shared, min(shared.pair_count - first, WINDOW));
        __syncthreads();
#pragma unroll 4
        for (int i = from; i < to; ++i) {
            const int centre = shared.pairs[i].y;
            const double* terms = bounds.starts + 2 * centre;
            const double score = fma(-length, terms[1], terms[0]) - shared.products[i];
            top.offer(score == score ? score : -infinity<double>(), centre);
        }
        __syncthreads();
    }
    return top;
}

// Rows with too many candidates go to `crowded`, and those that float64 cannot decide to `tied`.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    recheck(Rows rows, Frame frame, const double* slopes, Bounds<double> bounds, int k,
            double noise, const float* lengths, Shortlists shortlists, int segment,
            const bool* halt, int* labels, RowList crowded, RowList tied) {
    __shared__ Shared shared;
    if (halted(halt)) return;
    const int first_row = blockIdx.x * segment;
    find_undecided(labels + first_row, min(segment, static_cast<int>(rows.count) - first_row),
                   shared);
    for (int first = 0; first < shared.undecided_count; first += THREADS) {
        const int slot = first + threadIdx.x;
        const bool real = slot < shared.undecided_count;
        const int row = first_row + shared.undecided[real ? slot : first];
        const double length = lengths[row];
        const Shortlist shortlist(shortlists, row, k);
        const int size = real && shortlist.size() <= shortlists.longest ? shortlist.size() : 0;
        const auto top = rank({rows, frame, slopes}, bounds, row, length, shortlist, size, shared);
        if (!real) continue;
        labels[row] = top.winner;
        if (size == 0) {
            crowded.append(row);
        } else if (!top.is_sure(bounds, length, noise)) {
            tied.append(row);
        }
    }
}

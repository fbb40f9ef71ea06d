// Assignment in float32 for rows of at most WIDTH <= 4 columns, where ranking outweighs
// multiplying.
//
// A thread holds a few rows, and a block a chunk of the centres. Of each group of 16 scores only
// the least is kept, at one operation a score; the best group is then scored again for the winner
// and the runner-up. Limited by the rate of arithmetic instructions.
//
// The bound of bounds.cuh would cost one more operation. As length * spread is at most
// (rounding * length^2 + spread^2 / rounding) / 2, it splits into a row's part and a centre's.
#include "bounds.cuh"
#include "rows.cuh"

constexpr int THREADS = 256;
constexpr int ROWS_A_THREAD = 4;
constexpr int GROUP = 16;
constexpr int CHUNK = 1024;
constexpr int PITCH = GROUP + 1;  // It spreads the groups over the banks.

__device__ __forceinline__ float centre_part(const Bounds<float>& bounds, int centre,
                                             float rounding) {
    const float spread = bounds.starts[2 * centre + 1];
    return spread * (spread / rounding) * 0.5f;
}

struct Chunk {
    float4 firsts[CHUNK / GROUP * PITCH];  // A base, and three slopes.
    float lasts[WIDTH == 4 ? CHUNK / GROUP * PITCH : 1];

    __device__ void fetch(const double* slopes, const Bounds<float>& bounds, float rounding, int d,
                          int k, int first) {
        __syncthreads();
#pragma unroll 1
        for (int i = threadIdx.x; i < CHUNK && first + i / GROUP * GROUP < k; i += THREADS) {
            const int centre = first + i, place = i / GROUP * PITCH + i % GROUP;
            const auto slope = [&](int column) {
                const double found = centre < k && column < d ? slopes[centre * d + column] : 0.0;
                return fabs(found) < longest<float>() ? static_cast<float>(found) : 0.0f;
            };
            const float base = bounds.starts[2 * centre] - centre_part(bounds, centre, rounding);
            firsts[place] = {base, slope(0), slope(1), slope(2)};
            if (WIDTH == 4) lasts[place] = slope(3);
        }
        __syncthreads();
    }

    __device__ __forceinline__ float score(const float (&x)[WIDTH], int place) const {
        const float4 centre = firsts[place];
        float sum = fmaf(-x[1], centre.z, fmaf(-x[0], centre.y, centre.x));
        if constexpr (WIDTH > 2) sum = fmaf(-x[2], centre.w, sum);
        if constexpr (WIDTH > 3) sum = fmaf(-x[3], lasts[place], sum);
        return sum;
    }

    __device__ __forceinline__ void rank(const float (&x)[ROWS_A_THREAD][WIDTH], int first,
                                         int count, TopTwo<float> (&top)[ROWS_A_THREAD]) const {
        TopTwo<float> groups[ROWS_A_THREAD];
#pragma unroll
        for (int r = 0; r < ROWS_A_THREAD; ++r) groups[r] = TopTwo<float>::none();
        for (int group = 0; group * GROUP < count; ++group) {
            float least[ROWS_A_THREAD];
#pragma unroll
            for (int i = 0; i < GROUP; ++i) {
#pragma unroll
                for (int r = 0; r < ROWS_A_THREAD; ++r) {
                    const float found = score(x[r], group * PITCH + i);
                    least[r] = i ? fminf(least[r], found) : found;
                }
            }
#pragma unroll
            for (int r = 0; r < ROWS_A_THREAD; ++r) groups[r].offer(least[r], group);
        }
#pragma unroll
        for (int r = 0; r < ROWS_A_THREAD; ++r) {
            TopTwo<float> within = {score(x[r], groups[r].winner * PITCH), groups[r].second, 0};
#pragma unroll
            for (int i = 1; i < GROUP; ++i)
                within.offer(score(x[r], groups[r].winner * PITCH + i), i);
            top[r].second = fminf(top[r].second, within.second);
            top[r].offer(within.best, first + groups[r].winner * GROUP + within.winner);
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, WIDTH == 4 ? 2 : 3)
    assign_narrow(Rows rows, Frame frame, const double* slopes, Bounds<float> bounds, int k,
                  double noise, float rounding, const bool* halt, int* labels, RowList undecided) {
    __shared__ Chunk chunk;
    if (halted(halt)) return;
    constexpr int AT_ONCE = THREADS * ROWS_A_THREAD;
    const int count = static_cast<int>(rows.count);
    if (k <= CHUNK) chunk.fetch(slopes, bounds, rounding, rows.width, k, 0);
    for (int first = blockIdx.x * AT_ONCE; first < count; first += gridDim.x * AT_ONCE) {
        const auto row = [&](int r) { return first + r * THREADS + static_cast<int>(threadIdx.x); };
        float x[ROWS_A_THREAD][WIDTH] = {};
#pragma unroll
        for (int column = 0; column < WIDTH; ++column) {
            if (column >= rows.width) break;
            double points[ROWS_A_THREAD];
            rows.points([&](int r) { return Cell(min(row(r), count - 1), column); }, points);
#pragma unroll
            for (int r = 0; r < ROWS_A_THREAD; ++r) {
                x[r][column] = frame.place<DIVERGENCE>(rows, points[r], column);
            }
        }
        TopTwo<float> top[ROWS_A_THREAD];
#pragma unroll
        for (int r = 0; r < ROWS_A_THREAD; ++r) top[r] = TopTwo<float>::none();
        for (int done = 0; done < k; done += CHUNK) {
            if (k > CHUNK) chunk.fetch(slopes, bounds, rounding, rows.width, k, done);
            chunk.rank(x, done, min(CHUNK, k - done), top);
        }
#pragma unroll
        for (int r = 0; r < ROWS_A_THREAD; ++r) {
            if (row(r) >= count) break;
            float squares = SHORTEST * SHORTEST;
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) squares = fmaf(x[r][i], x[r][i], squares);
            const int winner = labels[row(r)] = top[r].winner;
            const float spread = bounds.starts[2 * winner + 1];
            const float error = fmaf(spread, spread * (1 / rounding), 2 * bounds.slacks[winner]);
            const float limit =
                top[r].best + fmaf(rounding + static_cast<float>(noise), squares, error);
            const bool fits = squares < static_cast<float>(longest<float>() * longest<float>());
            if (!(fits && top[r].second > limit)) undecided.append(row(r));
        }
    }
}

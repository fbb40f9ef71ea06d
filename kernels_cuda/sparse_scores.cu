// Costs of sparse rows under every centre, in the form of gpukm/divergences/entry_form.py:
//
//   cost[j] = intercept[j] + sum over entries of (F(x) - F(0) - (u(x) - u(0)) slopes[column, j])
//
// `sparse_assign` multiplies in float32, labels each row, and lists those that its error bounds
// cannot decide. `sparse_costs` multiplies in float64, and writes the costs and their bounds.
//
// A warp takes a row. Its lanes load 32 entries at a time and pass them round, and each lane sums
// for four centres, so every read of the slopes is coalesced. Limited by the bandwidth of L2.
#include "entries.cuh"

constexpr int THREADS = 128;
constexpr int CENTRES = 4;  // For each lane.

template <typename Real>
struct Table {
    const Real* slopes;  // [d, k]
    const double* intercepts;
    double rounding, summation, an_entry;  // See `Tolerances`.
    int k;
};

// What a row's costs share: the sum of F(x) - F(0), and the size of all that cancels in it.
struct OwnTerms {
    double sum = 0, size = 0;

    __device__ OwnTerms(const Rows& rows, const Entries& entries, long long row) {
        const double at_zero = DIVERGENCE::generator(0.0, rows.floor);
        for (long long at = entries.begin(row) + lane_id(); at < entries.end(row); at += WARP) {
            const double x = rows.point_at(row, at), term = DIVERGENCE::generator(x, rows.floor);
            sum += term - at_zero;
            size += fabs(term) + fabs(at_zero) + DIVERGENCE::magnitude(x);
        }
        sum = lane_sum(sum), size = lane_sum(size);
    }
};

template <typename Real>
__device__ __forceinline__ void add_product(Real x, Real slope, Real& products, Real& sizes) {
    if (DIVERGENCE::manhattan) {
        products += 2 * fmin(fmax(x < 0 ? -slope : slope, Real(0)), fabs(x));
        sizes = products;
    } else {
        products = fma(x, slope, products), sizes = fma(fabs(x), fabs(slope), sizes);
    }
}

// Calls `use(centre, cost, error)` for each centre, in one lane or another.
template <typename Real, class Use>
__device__ __forceinline__ void score_row(const Rows& rows, const Entries& entries,
                                          const Table<Real>& table, long long row, Use use) {
    const OwnTerms own(rows, entries, row);
    const long long begin = entries.begin(row), end = entries.end(row);
    const double count = static_cast<double>(end - begin);
    for (int group = 0; group < table.k; group += CENTRES * WARP) {
        const int mine = group + lane_id();
        Real products[CENTRES] = {}, sizes[CENTRES] = {};
        for (long long first = begin; first < end; first += WARP) {
            const long long at = min(first + lane_id(), end - 1);
            const double feature = smooth(rows.point_at(row, at), rows.zero_reads_as);
            const Real held = static_cast<Real>(feature - rows.zero_reads_as);
            const int column = entries.column(at);
            const int loaded = static_cast<int>(min(end - first, static_cast<long long>(WARP)));
            for (int lane = 0; lane < loaded; ++lane) {
                const Real x = __shfl_sync(WHOLE_WARP, held, lane);
                const long long line = __shfl_sync(WHOLE_WARP, column, lane);
                const Real* slopes = table.slopes + line * table.k + mine;
#pragma unroll
                for (int i = 0; i < CENTRES; ++i) {
                    if (mine + i * WARP < table.k)
                        add_product(x, slopes[i * WARP], products[i], sizes[i]);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < CENTRES; ++i) {
            const int centre = mine + i * WARP;
            if (centre >= table.k) continue;
            const double intercept = table.intercepts[centre], size = sizes[i];
            const double cost = (intercept + own.sum) - products[i];
            const double error = (count + 8) * table.rounding * size + count * table.an_entry +
                                 (count + 1024) * 0x1p-50 * (size + intercept + own.size) +
                                 table.summation * (fabs(cost) + intercept);
            use(centre, cost, error);
        }
    }
}

// The two least lower bounds, the centre of the first, and the least upper bound.
struct Standings {
    double best = infinity<double>(), second = best, limit = best;
    int winner = 0;

    __device__ void offer(double lower, double next_lower, double upper, int centre) {
        second = fmin(fmin(second, next_lower), fmax(best, lower));
        limit = fmin(limit, upper);
        if (lower < best) best = lower, winner = centre;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
    sparse_assign(Rows rows, Entries entries, Table<float> table, long long most_entries,
                  RowList list, int* labels, RowList undecided) {
    const int size = list.size(rows.count);
    for (long long slot = warp_in_grid(); slot < size; slot += warps_in_grid()) {
        const int row = list.row(static_cast<int>(slot));
        Standings top;
        score_row(rows, entries, table, row, [&](int centre, double cost, double error) {
            const double lower = cost - error;  // NaN rules nothing out.
            top.offer(lower == lower ? lower : -infinity<double>(), infinity<double>(),
                      cost + error, centre);
        });
#pragma unroll
        for (int distance = WARP / 2; distance > 0; distance /= 2) {
            const double best = __shfl_xor_sync(WHOLE_WARP, top.best, distance);
            const double second = __shfl_xor_sync(WHOLE_WARP, top.second, distance);
            const double limit = __shfl_xor_sync(WHOLE_WARP, top.limit, distance);
            top.offer(best, second, limit, __shfl_xor_sync(WHOLE_WARP, top.winner, distance));
        }
        if (lane_id() != 0) continue;
        labels[row] = top.winner;
        const bool too_long = entries.end(row) - entries.begin(row) > most_entries;
        if (too_long || !(top.second > fmax(top.limit, 0.0))) undecided.append(row);
    }
}

// `costs` and `errors` are [count, k], for the rows in `index`.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    sparse_costs(Rows rows, Entries entries, Table<double> table, const long long* index,
                 long long count, double* costs, double* errors) {
    for (long long slot = warp_in_grid(); slot < count; slot += warps_in_grid()) {
        score_row(rows, entries, table, index[slot], [&](int centre, double cost, double error) {
            costs[slot * table.k + centre] = cost;
            errors[slot * table.k + centre] = error;
        });
    }
}

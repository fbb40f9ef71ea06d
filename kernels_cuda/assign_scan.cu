// Assignment in float32 or float64 on the ordinary cores: for L1, and for rows that fp16 cannot
// tell apart. It labels the listed rows, and lists those it cannot be sure of.
// scan_tiles.cuh has the thread mapping and the limiting resource.
#include "scan_tiles.cuh"

template <typename Real>
__device__ __forceinline__ void assign_scan(const Rows& rows, const Frame& frame,
                                            const double* slopes, const Bounds<Real>& bounds, int k,
                                            Real noise, const RowList& list, int* labels,
                                            const RowList& undecided) {
    using Tiles = ScanTiles<DIVERGENCE, Real>;
    __shared__ typename Tiles::Shared shared;
    const int size = list.size(rows.count);
    for (int first = blockIdx.x * THREADS; first < size; first += gridDim.x * THREADS) {
        const int slot = first + threadIdx.x, row = list.row(min(slot, size - 1));
        Tiles tiles(rows, frame, row, shared);
        Leaders<Real, Tiles::CENTRES> leaders;
        tiles.score(slopes, bounds, k, [&](int tile, const Real(&scores)[Tiles::CENTRES]) {
            leaders.offer([&](int i) { return scores[i]; }, tile);
        });
        const auto top =
            leaders.finish([](int tile, int at) { return tile * Tiles::CENTRES + at; });
        if (slot < size) {
            labels[row] = top.winner;
            if (!top.is_sure(bounds, tiles.length, noise)) undecided.append(row);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    assign_scan_float(Rows rows, Frame frame, const double* slopes, Bounds<float> bounds, int k,
                      double noise, RowList list, int* labels, RowList undecided) {
    assign_scan<float>(rows, frame, slopes, bounds, k, noise, list, labels, undecided);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3)
    assign_scan_double(Rows rows, Frame frame, const double* slopes, Bounds<double> bounds, int k,
                       double noise, RowList list, int* labels, RowList undecided) {
    assign_scan<double>(rows, frame, slopes, bounds, k, noise, list, labels, undecided);
}

// Moving a value between clusters' fixed-point totals: see gpukm/backends/fixed_point.py.
//
// Digits are integers, so the order of the atomics changes nothing.
#ifndef GPUKM_DIGITS_CUH
#define GPUKM_DIGITS_CUH

using Digit = unsigned long long;  // Two's complement makes unsigned addition serve for signed.

struct FixedPoint {
    const double* factors;
    double radix;
    int limbs;

    // `totals` is [k, limbs, pitch], and `left` is -1 for a row that was in no cluster.
    __device__ void move(double weighted, int column, int joined, int left, long long pitch,
                         Digit* totals) const {
        double rest = weighted * factors[column];
        for (long long limb = 0; limb < limbs && rest != 0; ++limb) {
            const double whole = rint(rest);
            rest = (rest - whole) * radix;
            if (whole == 0) continue;
            const Digit digit = static_cast<Digit>(__double2ll_rn(whole));
            const auto cell = [&](long long cluster) {
                return totals + (cluster * limbs + limb) * pitch + column;
            };
            atomicAdd(cell(joined), digit);
            if (left >= 0) atomicAdd(cell(left), 0 - digit);
        }
    }
};

#endif

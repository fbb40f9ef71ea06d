// What the tensor cores leave behind: a label or, for a close call, the centres that could win.
//
// Four lanes share a row. Each sees its scores in groups, and knows only the least at each position
// and in its three best groups. That is enough to name a few centres that include every candidate,
// so no row is multiplied twice.
#ifndef GPUKM_SHORTLISTS_CUH
#define GPUKM_SHORTLISTS_CUH

#include "bounds.cuh"

constexpr int UNDECIDED = -1;
constexpr int QUAD = 4;

// A lane's part of a shortlist: from the lowest bit, 16 for positions and 24 for each of two
// groups.
using Note = unsigned long long;
constexpr int EVERY_GROUP = 0xffffff;

__device__ __forceinline__ int centre_at(int positions, int member, int group, int position) {
    return group * QUAD * positions + 8 * (position / 2) + 2 * member + position % 2;
}

struct Shortlists {
    Note* notes;    // [row][QUAD], written only for undecided rows.
    int positions;  // In a group.
    int longest;    // A row with more candidates is cheaper to scan again whole.
};

template <int Positions, class Test>
__device__ __forceinline__ unsigned positions_where(const Leaders<float, Positions>& leaders,
                                                    Test holds) {
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < Positions; ++i) {
        if (holds(leaders.at_position[i])) found |= 1u << i;
    }
    return found;
}

// After a tie, the best group holds the best score at only some of the positions that have it. The
// largest of those centres' errors is sure to cover a winner's.
template <int Positions>
__device__ __forceinline__ float error_after_tie(const Leaders<float, Positions>& leaders,
                                                 const Bounds<float>& bounds, float length,
                                                 float best) {
    float error = 0;
    unsigned tied = positions_where(leaders, [&](float score) { return score == best; });
    for (; tied; tied &= tied - 1) {
        const int member = threadIdx.x % QUAD, position = __ffs(tied) - 1;
        const int centre = centre_at(Positions, member, leaders.groups.winner, position);
        error = fmaxf(error, bounds.error(centre, length));
    }
    error = fmaxf(error, __shfl_xor_sync(WHOLE_WARP, error, 1));
    return fmaxf(error, __shfl_xor_sync(WHOLE_WARP, error, 2));
}

// The whole warp calls it, for eight rows. One that is not `real` writes nothing.
template <int Positions>
__device__ __forceinline__ void judge(const Leaders<float, Positions>& leaders,
                                      const Bounds<float>& bounds, float length, float noise,
                                      long long row, bool real, int* labels, Note* notes) {
    const int member = threadIdx.x % QUAD;
    TopTwo<float> top = leaders.finish(
        [&](int group, int position) { return centre_at(Positions, member, group, position); });
    top.merge_lanes(1);
    top.merge_lanes(2);
    const float error = __any_sync(WHOLE_WARP, top.second == top.best)
                            ? error_after_tie(leaders, bounds, length, top.best)
                            : bounds.error(top.winner, length);
    const float limit = top.limit(error, length, noise);
    const bool sure = top.second > limit;
    if (real && member == 0) labels[row] = sure ? top.winner : UNDECIDED;
    if (sure || !real) return;
    const unsigned possible =
        positions_where(leaders, [&](float score) { return !(score > limit); });
    const Note first = leaders.groups.winner;
    const Note second = leaders.groups.second > limit ? first
                        : leaders.third_group > limit ? leaders.runner_up
                                                      : EVERY_GROUP;
    notes[row * QUAD + member] = possible | first << 16 | second << 40;
}

// The candidates of one undecided row, in no order. The last centre can come up more than once.
class Shortlist {
  public:
    __device__ __forceinline__ Shortlist(const Shortlists& lists, long long row, int k)
        : positions(lists.positions), k(k) {
#pragma unroll
        for (int member = 0; member < QUAD; ++member)
            notes[member] = lists.notes[row * QUAD + member];
    }

    __device__ __forceinline__ int size() const {
        return size(notes[0]) + size(notes[1]) + size(notes[2]) + size(notes[3]);
    }

    __device__ __forceinline__ int operator[](int place) const {
        Note note = notes[0];
        int member = 0;
#pragma unroll
        for (int next = 1; next < QUAD; ++next) {
            if (place >= size(note)) place -= size(note), note = notes[next], member = next;
        }
        unsigned possible = note & 0xffff;
        for (; place >= groups(note); place -= groups(note)) possible &= possible - 1;
        const int group = second(note) == EVERY_GROUP ? place : place ? second(note) : first(note);
        return min(centre_at(positions, member, group, __ffs(possible) - 1), k - 1);
    }

  private:
    Note notes[QUAD];
    int positions, k;

    __device__ static int first(Note note) { return note >> 16 & EVERY_GROUP; }
    __device__ static int second(Note note) { return note >> 40; }
    __device__ int size(Note note) const { return __popc(note & 0xffff) * groups(note); }

    __device__ int groups(Note note) const {
        if (second(note) != EVERY_GROUP) return 1 + (second(note) != first(note));
        return (k + QUAD * positions - 1) >> (__ffs(QUAD * positions) - 1);
    }
};

#endif

// What the three launches for each seed of greedy k-means++ hand on to one another.
#ifndef GPUKM_SEED_RUN_CUH
#define GPUKM_SEED_RUN_CUH

#include "common.cuh"

constexpr int MOST_TRIALS = WARP;

// The twin of `_PROGRESS` in gpukm/backends/cuda/seed_run.py. Only a last block writes to it.
struct Progress {
    int made;    // The seeds that this run has chosen.
    int halted;  // Set once no row arrives. The launches that follow return at once.
    int trial_count, winner;
    int blocks_done;
};

// The twin of `_RUN` there.
struct SeedRun {
    Progress* progress;
    double* closest;  // Each row's cost under its nearest seed.
    double* trials;   // [trial, column]
    double* table;    // [trial, row]: the costs under the trials.
    int first;        // The seeds that there were before the run.
};

#endif

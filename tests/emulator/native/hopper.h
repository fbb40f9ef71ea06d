// The twins of hopper_ptx.cuh, with its include guard so that the real one is skipped.
#pragma once
#define GPUKM_HOPPER_PTX_CUH

#include "runtime.h"

namespace emulator {

// The scheduler calls these before and after each block.
void reset_barriers();
void reset_warpgroups();
void require_barriers_at_rest();
void require_warpgroups_at_rest();

void set_registers(Site site, int registers, bool claims);
void queue_product(Site site, float* sums, int count, unsigned long long a, unsigned long long b,
                   bool adds);
void retire_products(Site site, int pending_groups);

}  // namespace emulator

// In barriers.cpp

struct ArrivalBarrier {
    unsigned long long state;
};

void set_up_barrier(ArrivalBarrier* barrier, int arrivals, emulator::Site site = {});
void publish_barriers();
void arrive(ArrivalBarrier* barrier, emulator::Site site = {});
void arrive_announcing(ArrivalBarrier* barrier, int bytes, emulator::Site site = {});
void await_phase(ArrivalBarrier* barrier, int parity, emulator::Site site = {});
void copy_bulk(void* shared, const void* global, int bytes, ArrivalBarrier* barrier,
               emulator::Site site = {});

// In warpgroups.cpp

unsigned shared_address(const void* shared, emulator::Site site = {});
void begin_products(emulator::Site site = {});
void commit_products(emulator::Site site = {});

template <int Registers>
void give_up_registers(emulator::Site site = {}) {
    emulator::set_registers(site, Registers, false);
}

template <int Registers>
void claim_registers(emulator::Site site = {}) {
    emulator::set_registers(site, Registers, true);
}

inline unsigned long long matrix_at(unsigned place, unsigned stride) {
    return 8ull << 32 | (place + (stride << 16));
}

template <int N>
void start_product(float (&sums)[N], unsigned long long a, unsigned long long b, int adds,
                   emulator::Site site = {}) {
    static_assert(N == 32 || N == 64 || N == 128);
    emulator::queue_product(site, sums, N, a, b, adds);
}

template <int Pending>
void await_products(emulator::Site site = {}) {
    emulator::retire_products(site, Pending);
}

template <int N>
void pin(float (&)[N]) {}

// assign_tensor.cu for Hopper, whose tensor cores reach their full rate only through wgmma.
//
// One block stays on each multiprocessor. Each of its TEAMS warpgroups takes a slab of 64 rows, and
// multiplies it by TILE centres at a time. The teams take turns, so that one multiplies while the
// others rank their scores. Two threads of a last warpgroup keep rings of buffers filled: one with
// chunks of the centres, and one with slabs. Rows too wide to stay travel with the centres' chunks.
// Limited by the tensor cores from about 64 columns, and below that by ranking and by memory.
//
// It is compiled for one `Tiles` and one `Rings` of gpukm/backends/cuda/tiling.py, whose fields are
// macros here: the compiler overlaps products only in straight-line code.
#include "halves.cuh"
#include "hopper_ptx.cuh"
#include "shortlists.cuh"

constexpr int WARPS_A_TEAM = 4, TEAM = WARPS_A_TEAM * WARP;
constexpr int THREADS = (TEAMS + 1) * TEAM;
constexpr int FETCHER_REGISTERS = TEAMS == 2 ? 40 : 32;
constexpr int TEAM_REGISTERS = TEAMS == 2 ? 232 : TEAMS == 3 ? 160 : 112;
constexpr int GROUPS = TILE / (QUAD * POSITIONS);
constexpr int LAST_CHUNK = (PIECES - 1) / CHUNK * CHUNK;  // Its first piece.
constexpr int EVEN_PIECES = PIECES + PIECES % 2;          // Of a centre.
constexpr bool ROWS_STAY = SLABS > 0;

// A buffer is filled, read by every warp that needs it, and filled again.
struct Gate {
    ArrivalBarrier filled, read;
};

struct Shared {
    static constexpr int STAGE = CHUNK * (ROWS_STAY ? TILE : TILE + TEAMS * SLAB);

    uint4 buffers[STAGES * STAGE + SLABS * TEAMS * PIECES * SLAB];
    Gate stage_gates[STAGES], slab_gates[ROWS_STAY ? SLABS : 1][TEAMS];
    ArrivalBarrier turns[TEAMS];

    // Places in `buffers`.
    __device__ static int centres(int stage) { return stage * STAGE; }
    __device__ static int passing_rows(int stage, int team) {
        return stage * STAGE + CHUNK * (TILE + team * SLAB);
    }
    __device__ static int slab(int slot, int team) {
        return STAGES * STAGE + (slot * TEAMS + team) * PIECES * SLAB;
    }

    __device__ void set_up_gates() {
        const auto set_up = [](Gate& gate, int readers) {
            set_up_barrier(&gate.filled, 1);
            set_up_barrier(&gate.read, readers);
        };
        const int i = threadIdx.x;
        if (i < STAGES) set_up(stage_gates[i], TEAMS * WARPS_A_TEAM);
        if (i < SLABS * TEAMS) set_up(slab_gates[i / TEAMS][i % TEAMS], WARPS_A_TEAM);
        if (i < TEAMS) set_up_barrier(turns + i, WARPS_A_TEAM);
        publish_barriers();
        __syncthreads();
    }

    // Waits for the buffer's readers, and announces so many pieces.
    __device__ static void open(Gate& gate, int lap, int pieces) {
        await_phase(&gate.read, lap ^ 1);
        arrive_announcing(&gate.filled, pieces * sizeof(uint4));
    }

    __device__ void fill(Gate& gate, int place, const uint4* source, int pieces) {
        copy_bulk(buffers + place, source, pieces * sizeof(uint4), &gate.filled);
    }
};

template <int Size>
struct RingPlace {
    int slot = 0, lap = 0;

    __device__ void advance() {
        if (++slot == Size) slot = 0, lap ^= 1;
    }
};

// Calls visit(slab) with the first of each TEAMS slabs that fall to this block.
template <class Visitor>
__device__ __forceinline__ void each_round(const HalfMatrix& rows, Visitor visit) {
#pragma unroll 1
    for (int slab = blockIdx.x * TEAMS; slab < rows.tiles(); slab += gridDim.x * TEAMS) visit(slab);
}

__device__ __forceinline__ const uint4* run_of(const HalfMatrix& rows, int slab, int first) {
    return rows.run(min(slab, rows.tiles() - 1), first);  // A spare team repeats the last slab.
}

__device__ __forceinline__ void fetch_slabs(const HalfMatrix& rows, Shared& shared) {
    RingPlace<SLABS> at;
    each_round(rows, [&](int slab) {
#pragma unroll 1
        for (int team = 0; team < TEAMS; ++team) {
            Gate& gate = shared.slab_gates[at.slot][team];
            shared.open(gate, at.lap, PIECES * SLAB);
            shared.fill(gate, shared.slab(at.slot, team), run_of(rows, slab + team, 0),
                        PIECES * SLAB);
        }
        at.advance();
    });
}

__device__ __forceinline__ void fetch_stages(const HalfMatrix& rows, const HalfMatrix& centres,
                                             Shared& shared) {
    RingPlace<STAGES> at;
    each_round(rows, [&](int slab) {
#pragma unroll 1
        for (int tile = 0; tile < centres.tiles(); ++tile) {
#pragma unroll 1
            for (int first = 0; first < PIECES; first += CHUNK, at.advance()) {
                const int of_centres = min(CHUNK, EVEN_PIECES - first) * TILE;
                const int of_rows = ROWS_STAY ? 0 : min(CHUNK, PIECES - first) * SLAB;
                Gate& gate = shared.stage_gates[at.slot];
                shared.open(gate, at.lap, of_centres + TEAMS * of_rows);
                shared.fill(gate, shared.centres(at.slot), centres.run(tile, first), of_centres);
#pragma unroll 1
                for (int team = 0; team < (ROWS_STAY ? 0 : TEAMS); ++team) {
                    shared.fill(gate, shared.passing_rows(at.slot, team),
                                run_of(rows, slab + team, first), of_rows);
                }
            }
        }
    });
}

class Team {
  public:
    __device__ Team(Shared& shared, int number)
        : shared(shared), number(number), turn(number == 0) {}

    // Ranks every centre for the thread's two rows of the team's next slab.
    __device__ __forceinline__ void rank(int tiles, Leaders<float, POSITIONS> (&leaders)[2]) {
        Gate& rows_gate = shared.slab_gates[slab.slot][number];
        if (ROWS_STAY) await_phase(&rows_gate.filled, slab.lap);
#pragma unroll 1
        for (int tile = 0; tile < tiles; ++tile) {
            multiply();
            if (ROWS_STAY && tile == tiles - 1) signal(rows_gate.read);
#pragma unroll
            for (int group = 0; group < GROUPS; ++group) {
#pragma unroll
                for (int r = 0; r < 2; ++r) {
                    const int first = 2 * (group * POSITIONS + r);
                    leaders[r].offer([&](int i) { return sums[first + i / 2 * 4 + i % 2]; },
                                     tile * GROUPS + group);
                }
            }
        }
        if (ROWS_STAY) slab.advance();
    }

  private:
    Shared& shared;
    int number, turn;
    RingPlace<SLABS> slab;
    RingPlace<STAGES> stage;
    float sums[TILE / 2] = {};

    __device__ static void signal(ArrivalBarrier& barrier) {
        if (lane_id() == 0) arrive(&barrier);
    }

    __device__ __forceinline__ void multiply() {
        if (TAKES_TURNS) await_phase(shared.turns + number, turn), turn ^= 1;
        int in_use = 0;
        const auto leave_stage = [&](int first) {
            await_products<1>();
            if (first > 0) signal(shared.stage_gates[in_use].read);
            in_use = stage.slot;
            stage.advance();
        };
        pin(sums);
#pragma unroll 1
        for (int first = 0; first != LAST_CHUNK; first += CHUNK) {
            start_chunk<CHUNK>(first);
            leave_stage(first);
        }
        start_chunk<PIECES - LAST_CHUNK>(LAST_CHUNK);
        if (TAKES_TURNS) signal(shared.turns[number + 1 == TEAMS ? 0 : number + 1]);
        leave_stage(LAST_CHUNK);
        await_products<0>();
        pin(sums);
        signal(shared.stage_gates[in_use].read);
    }

    template <int Pieces>
    __device__ __forceinline__ void start_chunk(int first) {
        const unsigned origin = shared_address(shared.buffers) / sizeof(uint4);
        const unsigned a = origin + (ROWS_STAY ? shared.slab(slab.slot, number) + first * SLAB
                                               : shared.passing_rows(stage.slot, number));
        const unsigned b = origin + shared.centres(stage.slot);
        await_phase(&shared.stage_gates[stage.slot].filled, stage.lap);
        begin_products();
#pragma unroll
        for (int piece = 0; piece < Pieces; piece += 2) {
            // An odd last piece of the rows is read twice, the second time against zeros.
            start_product(sums, matrix_at(a + piece * SLAB, piece + 1 < Pieces ? SLAB : 0),
                          matrix_at(b + piece * TILE, TILE), piece > 0 || first > 0);
        }
        commit_products();
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    assign_hopper(HalfMatrix rows, const float* lengths, HalfMatrix centres, Bounds<float> bounds,
                  float noise, const bool* halt, int* labels, Shortlists shortlists) {
    DYNAMIC_SHARED(Shared, shared);
    if (halted(halt)) return;
    // As constants, they cost no division.
    rows.tile = SLAB, rows.width = PIECES, centres.tile = TILE, centres.width = EVEN_PIECES;
    shared->set_up_gates();
    // The shuffle shows the compiler that a warp's lanes agree.
    const int number = __shfl_sync(WHOLE_WARP, threadIdx.x / TEAM, 0), member = threadIdx.x % TEAM;
    if (number == TEAMS) {
        give_up_registers<FETCHER_REGISTERS>();
        if (member == 0) fetch_stages(rows, centres, *shared);
        if (member == WARP && ROWS_STAY) fetch_slabs(rows, *shared);
    } else {
        claim_registers<TEAM_REGISTERS>();
        Team team(*shared, number);
        each_round(rows, [&](int slab) {
            const int row = (slab + number) * SLAB + member / WARP * 16 + lane_id() / QUAD;
            const float length[2] = {lengths[min(row, rows.count - 1)],
                                     lengths[min(row + 8, rows.count - 1)]};
            Leaders<float, POSITIONS> leaders[2];
            team.rank(centres.tiles(), leaders);
#pragma unroll
            for (int r = 0; r < 2; ++r) {
                judge(leaders[r], bounds, length[r], noise, row + 8 * r, row + 8 * r < rows.count,
                      labels, shortlists.notes);
            }
        });
    }
}

// A warpgroup's products and its allowance of registers. Each warp computes its own 16 rows.
//
// A product is computed at the wait that retires it, once the other warps have got as far as they
// can. Its sums are poison until then, and so is any part of an operand that changed in between.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "hopper.h"

namespace emulator {
namespace {

constexpr int kGroupWarps = 4, kWarpRows = 16, kMaxColumns = 256;
constexpr unsigned kReservedShared = 1024;  // The system's part comes first in a block's addresses.
constexpr unsigned kRegisterFile = 1 << 16;
constexpr unsigned kPoisonedSum = kPoison * 0x10001u;

// Eight fp16 columns of one row: the unit that descriptors count in.
struct Chunk {
    unsigned short bits[8];
};

// Rows of a K-major matrix without swizzling.
class Operand {
public:
    Operand(Site site, unsigned long long descriptor, int first_row, int rows)
        : start(descriptor & 0x3FFF),
          leading_offset(descriptor >> 16 & 0x3FFF),
          stride_offset(descriptor >> 32 & 0x3FFF),
          first_row(first_row),
          at_start(2 * rows) {
        if (descriptor & ~0x3FFF3FFF3FFFull) {
            fail(site, "the descriptor has a swizzle, a base offset or a field that overflows");
        }
        const unsigned long end = (kReservedShared + dynamic_shared_bytes()) / sizeof(Chunk);
        for (int i = 0; i < 2 * rows; ++i) {
            const unsigned where = place(i / 2, i % 2);
            if (where < kReservedShared / sizeof(Chunk) || where >= end) {
                fail(site, "the operand is outside dynamic shared memory");
            }
            at_start[i] = at(where);
        }
    }

    // Writes the 16 values of a row, `step` apart.
    void read(int row, float* values, int step) const {
        for (int half = 0; half < 2; ++half) {
            Chunk chunk = at(place(row, half));
            if (std::memcmp(&chunk, &at_start[2 * row + half], sizeof chunk)) {
                poison(&chunk, sizeof chunk);
            }
            for (int k = 0; k < 8; ++k) values[(8 * half + k) * step] = half_value(chunk.bits[k]);
        }
    }

private:
    unsigned place(int row, int half) const {
        row += first_row;
        return start + row % 8 + row / 8 * stride_offset + half * leading_offset;
    }

    static const Chunk& at(unsigned place) {
        return static_cast<const Chunk*>(dynamic_shared())[place - kReservedShared / sizeof(Chunk)];
    }

    unsigned start, leading_offset, stride_offset;
    int first_row;
    std::vector<Chunk> at_start;
};

// The values of one array of sums, which the lanes' registers lack while products are in flight.
struct Sums {
    float* registers[kWarpSize];
    int count, in_flight;
    bool needs_fence;
    float tiles[kMaxColumns / 8][kWarpRows][8];

    template <class Visit>
    void for_each(Visit visit) {
        for (int lane = 0; lane < kWarpSize; ++lane) {
            for (int i = 0; i < count; ++i) {
                const int row = lane / 4 + i / 2 % 2 * 8, column = lane % 4 * 2 + i % 2;
                visit(registers[lane][i], tiles[i / 4][row][column]);
            }
        }
    }
};

struct Product {
    Site site;
    Sums* sums;
    Operand a, b;
    bool adds;
    int group;
};

struct Warp {
    std::map<float*, Sums> sums;  // By the first lane's array.
    std::deque<Product> products;
    bool has_fenced = false;
    int committed_groups = 0, registers = 0;
    Site last_instruction, last_claim;
    unsigned long long history = 0;  // A hash of what all warps of a warpgroup must do alike.

    void record(Site site, std::initializer_list<unsigned long long> operands) {
        last_instruction = site;
        for (const auto operand : operands) history = (history ^ operand) * 0x100000001B3 + 1;
    }
};

std::map<unsigned, Warp> warps;

Warp& own_warp() { return warps[threadIdx.x / kWarpSize]; }

unsigned bits_of(float value) { return __builtin_bit_cast(unsigned, value); }

struct Start {
    Site site;
    float* sums;
    int count;
    unsigned long long a, b;
    bool adds;
};

// Moves sums out of the registers. Only adding to what the last product left needs no new fence.
void take_sums(Sums& sums, const Start& start) {
    bool continues = start.adds;
    sums.for_each([&](float& held, float& value) {
        continues &= bits_of(held) == bits_of(value);
        value = held;
        held = __builtin_bit_cast(float, kPoisonedSum);
    });
    if (sums.needs_fence && !continues) fail(start.site, "the product needs begin_products first");
}

void resolve_start(void* const* requests) {
    const Start& start = *static_cast<Start*>(requests[0]);
    Warp& warp = own_warp();
    if (!warp.has_fenced) fail(start.site, "the product needs begin_products first");
    Sums& sums = warp.sums[start.sums];
    if (sums.in_flight && sums.count != start.count) fail(start.site, "the sums changed shape");
    sums.count = start.count;
    for (int lane = 0; lane < kWarpSize; ++lane) {
        const Start& own = *static_cast<Start*>(requests[lane]);
        if (own.a != start.a || own.b != start.b || own.adds != start.adds) {
            fail(start.site, "the lanes of a warp differ in their operands");
        }
        sums.registers[lane] = own.sums;
    }
    if (sums.in_flight++ == 0) take_sums(sums, start);
    const int first_row = threadIdx.x / kWarpSize % kGroupWarps * kWarpRows;
    warp.products.push_back({start.site, &sums, Operand(start.site, start.a, first_row, kWarpRows),
                             Operand(start.site, start.b, 0, 2 * start.count), start.adds,
                             warp.committed_groups});
    warp.record(start.site, {start.a, start.b, start.adds});
}

void compute(const Product& product) {
    float a[kWarpRows][16], b[16][8];
    for (int m = 0; m < kWarpRows; ++m) product.a.read(m, a[m], 1);
    for (int j = 0; j < product.sums->count / 4; ++j) {
        auto& tile = product.sums->tiles[j];
        if (!product.adds) std::memset(tile, 0, sizeof tile);
        for (int n = 0; n < 8; ++n) product.b.read(8 * j + n, &b[0][n], 8);
        for (int k = 0; k < 16; k += 8) {
            for (int m = 0; m < kWarpRows; ++m) add_truncating(tile[m], a[m] + k, b + k);
        }
    }
}

void resolve_wait(void* const* requests) {
    Warp& warp = own_warp();
    const int first_pending = warp.committed_groups - *static_cast<int*>(requests[0]);
    auto& products = warp.products;
    for (; !products.empty() && products.front().group < first_pending; products.pop_front()) {
        const Product& product = products.front();
        compute(product);
        if (--product.sums->in_flight) continue;
        product.sums->needs_fence = true;
        product.sums->for_each([&](float& held, float value) {
            if (bits_of(held) != kPoisonedSum) fail(product.site, "sums were written in flight");
            held = value;
        });
    }
}

void resolve_fence(void* const*) {
    Warp& warp = own_warp();
    warp.has_fenced = true;
    for (auto& entry : warp.sums) entry.second.needs_fence = false;
}

void resolve_commit(void* const*) { ++own_warp().committed_groups; }

// The most that each thread of this block can have started with.
int registers_at_launch() { return std::min(kRegisterFile / blockDim.x / 8 * 8, 256u); }

}  // namespace

void reset_warpgroups() { warps.clear(); }

void require_warpgroups_at_rest() {
    int surplus = 0;
    for (const auto& [index, warp] : warps) {
        threadIdx.x = index * kWarpSize;
        if (!warp.products.empty()) {
            fail(warp.products[0].site, "the block ended with this product in flight");
        }
        for (int i = 0; i < kGroupWarps && warp.history; ++i) {
            const auto other = warps.find(index / kGroupWarps * kGroupWarps + i);
            if (other == warps.end() || other->second.history != warp.history) {
                fail(warp.last_instruction, "the warps of a warpgroup did not all do the same");
            }
        }
        if (warp.registers) surplus += registers_at_launch() - warp.registers;
    }
    for (const auto& [index, warp] : warps) {
        if (surplus < 0 && warp.registers > registers_at_launch()) {
            threadIdx.x = index * kWarpSize;
            fail(warp.last_claim, "deadlock: more registers are claimed than were given up");
        }
    }
}

void set_registers(Site site, int registers, bool claims) {
    if (registers < 24 || registers > 256 || registers % 8) {
        fail(site, "an allowance of registers is a multiple of 8 from 24 to 256");
    }
    meet_warp(site, nullptr, nullptr);
    if (threadIdx.x % kWarpSize) return;
    Warp& warp = own_warp();
    warp.registers = registers;
    if (claims) warp.last_claim = site;
    warp.record(site, {static_cast<unsigned>(registers)});
}

void queue_product(Site site, float* sums, int count, unsigned long long a, unsigned long long b,
                   bool adds) {
    Start start{site, sums, count, a, b, adds};
    meet_warp(site, resolve_start, &start);
}

void retire_products(Site site, int pending_groups) {
    meet_warp_late(site, resolve_wait, &pending_groups);
}

}  // namespace emulator

using namespace emulator;

unsigned shared_address(const void* shared, Site site) {
    const unsigned long offset =
        static_cast<const char*>(shared) - static_cast<const char*>(dynamic_shared());
    if (offset > dynamic_shared_bytes()) fail(site, "the address is outside dynamic shared memory");
    return kReservedShared + offset;
}

void begin_products(Site site) { meet_warp(site, resolve_fence, nullptr); }

void commit_products(Site site) { meet_warp(site, resolve_commit, nullptr); }

// Switching between stacks. Define EMULATOR_PORTABLE_FIBERS to use ucontext on x86-64 too.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_FIBERS)

// swapcontext makes a system call to save the signal mask; the ABI asks only for six registers.
struct Fiber {
    void** stack_pointer;
};

extern "C" __attribute__((visibility("hidden"))) void switch_fiber(Fiber* from, Fiber* to);
asm(R"(
    .pushsection .text
    .type switch_fiber, @function
switch_fiber:
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    ret
    .popsection
)");

// `entry` must not return, and the stack must end at a multiple of 16 bytes.
inline void prepare_fiber(Fiber& fiber, char* stack, std::size_t bytes, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;  // Where a call would have left its return address.
    top[-2] = reinterpret_cast<void*>(entry);
    fiber.stack_pointer = top - 2 - 6;
}

#else

#include <ucontext.h>

using Fiber = ucontext_t;

inline void switch_fiber(Fiber* from, Fiber* to) { swapcontext(from, to); }

inline void prepare_fiber(Fiber& fiber, char* stack, std::size_t bytes, void (*entry)()) {
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = stack;
    fiber.uc_stack.ss_size = bytes;
    fiber.uc_link = nullptr;
    makecontext(&fiber, entry, 0);
}

#endif

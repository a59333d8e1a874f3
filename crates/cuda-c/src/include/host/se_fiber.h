// The state of the running thread, and how it hands the processor to another.
//
// The structs mirror those of `compile::host::abi`, which describes each field.
#pragma once

#include <se_checks.h>
#include <se_vectors.h>

// They are static and their addresses never escape, so the compiler knows that a kernel's stores
// leave them alone. That is what lets it keep them in registers, and vectorise.
static thread_local uint3 threadIdx;
static thread_local uint3 blockIdx;
static thread_local dim3 blockDim;
static thread_local dim3 gridDim;
constexpr int warpSize = 32;

// A launch reserves a stack for each thread only if its kernel can reach a use of this.
inline char stream_executor_waits;

namespace stream_executor {

// Copies field by field: to clang, a whole-struct copy or a reference is the address escaping.
#define SE_COPY_AXES(to, from) ((to).x = (from).x, (to).y = (from).y, (to).z = (from).z)

enum class Wait : unsigned { done, block, warp, converge, turn };

struct alignas(64) Fiber {
    void* stack_pointer;
    void* resume_at;
    void* frame_pointer;
    Fiber* next;
    unsigned long long value;
    uint3 thread;
    Wait wait;
    unsigned mask;
};

struct Fault {
    const char* what;
    const char* expression;
    const char* file;
    unsigned line;
    uint3 thread;
};

class Scope;

struct Launch {
    Fiber home;
    const void* const* params;
    void* dynamic_shared;
    const unsigned long long* offers;
    const Scope** scopes;
    unsigned long long blocks_left;
    Fault fault;
    uint3 grid;
    uint3 block;
    uint3 block_index;
    unsigned sweeping;
    unsigned irregular;
    unsigned votes[2];
    unsigned tally[2];
};

static_assert(sizeof(Fiber) == 64 && sizeof(Launch) == 256);

// A block's stacks outgrow the first cache and TLB, so each is fetched this many turns before its
// own. One turn is too late to help.
constexpr unsigned lookahead = 4;

static thread_local Launch* launch;
static thread_local Fiber* current;
// Whether the running thread has ever waited, which ends a sweep.
static thread_local bool has_waited;

static inline unsigned thread_rank() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// Suspends `from` and resumes `to`, or starts it with itself as the argument. Returns the record of
// this fiber once it is resumed: the block runner may have moved it.
//
// Every register is declared lost, so the compiler saves only those that are live.
[[gnu::always_inline]] inline Fiber* switch_fiber(Fiber* from, Fiber* to) {
#if defined(__x86_64__)
    asm volatile("leaq 1f(%%rip), %%rax\n\t"
                 "movq %%rsp, 0(%1)\n\t"
                 "movq %%rax, 8(%1)\n\t"
                 "movq %%rbp, 16(%1)\n\t"
                 "movq 0(%0), %%rsp\n\t"
                 "movq 16(%0), %%rbp\n\t"
                 "jmpq *8(%0)\n"
                 "1:"
                 : "+D"(to), "+S"(from)
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                   "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
#if defined(__AVX512F__)
                   "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24",
                   "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", "k1", "k2", "k3",
                   "k4", "k5", "k6", "k7",
#endif
                   "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)", "st(7)", "cc",
                   "memory");
    return to;
#elif defined(__aarch64__)
// Some versions of clang take "x30" and do not save it, and g++ has no other name.
#if defined(__clang__)
#define SE_LINK_REGISTER "lr"
#else
#define SE_LINK_REGISTER "x30"
#endif
    register Fiber* target asm("x0") = to;
    register Fiber* source asm("x1") = from;
    asm volatile("adr x3, 1f\n\t"
                 "mov x2, sp\n\t"
                 "stp x2, x3, [x1]\n\t"
                 "str x29, [x1, 16]\n\t"
                 "ldp x2, x16, [x0]\n\t"
                 "ldr x29, [x0, 16]\n\t"
                 "mov sp, x2\n\t"
                 "br x16\n"
                 "1: hint 36" // `bti j`, where branch targets are checked
                 : "+r"(target), "+r"(source)
                 :
                 : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13",
                   "x14", "x15", "x16", "x17",
#if !defined(__APPLE__)
                   "x18",
#endif
                   "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
                   SE_LINK_REGISTER, "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9",
                   "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20",
                   "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31",
                   "cc", "memory");
    return target;
#else
#error "CUDA C runs on the CPU only on x86-64 and AArch64"
#endif
}

// Lets other threads run until the block runner finds that `reason` is met.
[[gnu::always_inline]] static inline Fiber* wait_for(Wait reason) {
    const Unchecked unchecked;
    Fiber* self = current;
    self->wait = reason;
    if (reason != Wait::done) {
        asm volatile("" : : "r"(&stream_executor_waits));
    }
    // A fiber stays with the first thread that waits on it.
    if (!has_waited) {
        SE_COPY_AXES(self->thread, threadIdx);
    }
    if (reason != Wait::block) {
        launch->irregular = 1;
    }
    __builtin_prefetch(self[lookahead].stack_pointer);
    self = switch_fiber(self, self->next);
    current = self;
    SE_COPY_AXES(threadIdx, self->thread);
    has_waited = true;
    return self;
}

// The memory behind an `extern __shared__` variable, as the reference that replaces it.
template <class Reference> static Reference dynamic_shared() {
    const Unchecked unchecked;
    return *static_cast<std::remove_reference_t<Reference>*>(launch->dynamic_shared);
}

} // namespace stream_executor

extern "C" [[gnu::visibility("default"), gnu::used]] inline void
stream_executor_resume(stream_executor::Launch* launch, stream_executor::Fiber* first) {
    stream_executor::launch = launch;
    SE_COPY_AXES(blockIdx, launch->block_index);
    stream_executor::switch_fiber(&launch->home, first);
}

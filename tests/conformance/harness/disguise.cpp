// An OpenCL library that stands in front of the real one, and makes PoCL act as other drivers do.
// What it does not define is found in the real library, which it is linked against.
//
// A launch of a kernel named `fault` is always terminated, and later commands go on as if it had
// not been. The process always ends if two buffer objects that share bytes could be in use at once,
// with either one written: OpenCL leaves that undefined. The variable DISGUISE lists any further
// traits:
//
//   fpga, discrete   It is an FPGA's driver, or its devices have memories of their own.
//   untyped          It has no argument info.
//   aliasing         One launch may take sub-buffers that overlap.
//   late, refusing   It sends event callbacks late, or takes none.

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

using Object = void*;
using Callback = void (*)(Object, int, void*);

extern "C" {
int clGetEventInfo(Object, unsigned, size_t, void*, size_t*);
int clGetKernelInfo(Object, unsigned, size_t, void*, size_t*);
Object clCreateUserEvent(Object, int*);
int clSetUserEventStatus(Object, int);

// Counts the waits for an event that had not ended. Some drivers spin in those.
std::atomic<unsigned> spinning_waits;
// Counts the waits for an event that had ended, but whose late callback was still to come.
std::atomic<unsigned> waits_ahead_of_callbacks;
}

namespace {

constexpr unsigned PLATFORM_NAME = 0x0902;
constexpr unsigned DEVICE_HOST_UNIFIED_MEMORY = 0x1035;
constexpr unsigned KERNEL_FUNCTION_NAME = 0x1190;
constexpr unsigned KERNEL_NUM_ARGS = 0x1191;
constexpr unsigned KERNEL_CONTEXT = 0x1193;
constexpr unsigned EVENT_COMMAND_EXECUTION_STATUS = 0x11d3;
constexpr uint64_t MEM_READ_ONLY = 4;
constexpr int COMPLETE = 0;
constexpr int OUT_OF_RESOURCES = -5;
constexpr int KERNEL_ARG_INFO_NOT_AVAILABLE = -19;

constexpr std::chrono::milliseconds CALLBACK_DELAY(150);

bool is(const char* trait) {
    const char* traits = std::getenv("DISGUISE");
    return traits != nullptr && std::strstr(traits, trait) != nullptr;
}

template <class Result = int, class... Args> Result pass_on(const char* name, Args... args) {
    static void* const real = dlopen("libOpenCL.so.1", RTLD_NOW);
    return reinterpret_cast<Result (*)(Args...)>(dlsym(real, name))(args...);
}

template <class T> int answer(const T& value, void* to, size_t* size) {
    if (to != nullptr)
        std::memcpy(to, &value, sizeof value);
    if (size != nullptr)
        *size = sizeof value;
    return 0;
}

// How many commands of each queue are sure to have ended by some point. Only the order within a
// queue, wait lists and clWaitForEvents count, so the verdict does not depend on a race.
using Clock = std::map<Object, size_t>;

void advance(Clock& clock, const Clock& other) {
    for (const auto& [queue, count] : other)
        clock[queue] = std::max(clock[queue], count);
}

// The bytes of an allocation that a buffer object stands for.
struct Extent {
    size_t allocation, start, end;
    bool is_sub_buffer, is_read_only;
};

struct Access {
    Object buffer;
    bool is_written;
};

struct Use {
    Extent extent;
    bool is_written;
    Object queue;
    size_t command;
};

struct State {
    std::mutex mutex;
    size_t allocations = 0;
    std::map<Object, Extent> buffers;
    std::map<std::pair<Object, unsigned>, Object> arguments;
    Clock host;
    std::map<Object, Clock> queues, events;
    std::vector<Use> uses;
    std::multiset<Object> owed_callbacks;
};

// It is never destroyed, since other threads make calls while the process exits.
State& state = *new State;

void check_apart(const Use& a, const Use& b, const char* call) {
    const Extent &x = a.extent, &y = b.extent;
    if (x.allocation != y.allocation || std::max(x.start, y.start) >= std::min(x.end, y.end) ||
        !(a.is_written || b.is_written))
        return;
    const auto kind = [](const Extent& of) { return of.is_sub_buffer ? "sub-buffer" : "buffer"; };
    std::fprintf(stderr, "%s uses a %s of bytes %zu..%zu while a %s of bytes %zu..%zu is in use\n",
                 call, kind(x), x.start, x.end, kind(y), y.start, y.end);
    std::abort();
}

// Checks and records a command that `call` has queued, if its `status` says that it has.
int note(int status, const char* call, Object queue, const std::vector<Access>& accesses,
         unsigned waits, const Object* wait_list, const Object* event) {
    if (status != 0)
        return status;
    const std::lock_guard lock(state.mutex);
    Clock& clock = state.queues[queue];
    advance(clock, state.host);
    for (unsigned nth = 0; nth < waits; ++nth)
        advance(clock, state.events[wait_list[nth]]);
    const size_t command = ++clock[queue];
    const bool may_alias = is("aliasing") && std::strstr(call, "Kernel") != nullptr;
    for (auto access = accesses.begin(); access != accesses.end(); ++access) {
        const Use use = {state.buffers.at(access->buffer), access->is_written, queue, command};
        for (const Use& other : state.uses) {
            if (other.command > clock[other.queue])
                check_apart(use, other, call);
        }
        for (auto fellow = accesses.begin(); fellow != access; ++fellow) {
            const Use other = {state.buffers.at(fellow->buffer), fellow->is_written, queue,
                               command};
            const bool are_parts = use.extent.is_sub_buffer && other.extent.is_sub_buffer;
            if (fellow->buffer != access->buffer && !(may_alias && are_parts))
                check_apart(use, other, call);
        }
        state.uses.push_back(use);
    }
    if (event != nullptr)
        state.events[*event] = clock;
    return status;
}

// A kernel counts as writing each of its buffers that was not made read-only.
std::vector<Access> accesses_of(Object kernel) {
    unsigned count = 0;
    clGetKernelInfo(kernel, KERNEL_NUM_ARGS, sizeof count, &count, nullptr);
    const std::lock_guard lock(state.mutex);
    std::vector<Access> accesses;
    for (unsigned index = 0; index < count; ++index) {
        const auto found = state.buffers.find(state.arguments[{kernel, index}]);
        if (found != state.buffers.end())
            accesses.push_back({found->first, !found->second.is_read_only});
    }
    return accesses;
}

struct Owed {
    Callback callback;
    void* data;
    bool is_for_the_end;
};

void send_late(Object event, int status, void* boxed) {
    const Owed owed = *static_cast<Owed*>(boxed);
    delete static_cast<Owed*>(boxed);
    std::thread([=] {
        std::this_thread::sleep_for(CALLBACK_DELAY);
        if (owed.is_for_the_end) {
            const std::lock_guard lock(state.mutex);
            state.owed_callbacks.erase(state.owed_callbacks.find(event));
        }
        owed.callback(event, status, owed.data);
    }).detach();
}

} // namespace

extern "C" {

int clGetPlatformInfo(Object platform, unsigned which, size_t room, void* to, size_t* size) {
    if (is("fpga") && which == PLATFORM_NAME) {
        return answer("Intel(R) FPGA SDK for OpenCL(TM)", to, size);
    }
    return pass_on(__func__, platform, which, room, to, size);
}

int clGetDeviceInfo(Object device, unsigned which, size_t room, void* to, size_t* size) {
    if (is("discrete") && which == DEVICE_HOST_UNIFIED_MEMORY)
        return answer(0U, to, size);
    return pass_on(__func__, device, which, room, to, size);
}

int clGetKernelArgInfo(Object kernel, unsigned index, unsigned which, size_t room, void* to,
                       size_t* size) {
    if (is("untyped"))
        return KERNEL_ARG_INFO_NOT_AVAILABLE;
    return pass_on(__func__, kernel, index, which, room, to, size);
}

Object clCreateBuffer(Object context, uint64_t flags, size_t size, void* host, int* status) {
    const Object buffer = pass_on<Object>(__func__, context, flags, size, host, status);
    const std::lock_guard lock(state.mutex);
    if (buffer != nullptr)
        state.buffers[buffer] = {++state.allocations, 0, size, false, (flags & MEM_READ_ONLY) != 0};
    return buffer;
}

Object clCreateSubBuffer(Object parent, uint64_t flags, unsigned type, const size_t* region,
                         int* status) {
    const Object buffer = pass_on<Object>(__func__, parent, flags, type, region, status);
    const std::lock_guard lock(state.mutex);
    if (buffer != nullptr)
        state.buffers[buffer] = {state.buffers.at(parent).allocation, region[0],
                                 region[0] + region[1], true, (flags & MEM_READ_ONLY) != 0};
    return buffer;
}

int clSetKernelArg(Object kernel, unsigned index, size_t size, const void* value) {
    Object buffer = nullptr;
    if (size == sizeof buffer && value != nullptr)
        std::memcpy(&buffer, value, size);
    {
        const std::lock_guard lock(state.mutex);
        state.arguments[{kernel, index}] = buffer;
    }
    return pass_on(__func__, kernel, index, size, value);
}

// Every call that queues a command ends in the same three parameters.
#define ORDER unsigned waits, const Object *wait_list, Object *event
#define ENQUEUE(accesses, ...)                                                                     \
    note(pass_on(__func__, __VA_ARGS__, waits, wait_list, event), __func__, queue, accesses,       \
         waits, wait_list, event)

int clEnqueueReadBuffer(Object queue, Object buffer, unsigned blocks, size_t offset, size_t size,
                        void* to, ORDER) {
    const std::vector<Access> accesses = {{buffer, false}};
    return ENQUEUE(accesses, queue, buffer, blocks, offset, size, to);
}

int clEnqueueWriteBuffer(Object queue, Object buffer, unsigned blocks, size_t offset, size_t size,
                         const void* from, ORDER) {
    const std::vector<Access> accesses = {{buffer, true}};
    return ENQUEUE(accesses, queue, buffer, blocks, offset, size, from);
}

int clEnqueueFillBuffer(Object queue, Object buffer, const void* pattern, size_t width,
                        size_t offset, size_t size, ORDER) {
    const std::vector<Access> accesses = {{buffer, true}};
    return ENQUEUE(accesses, queue, buffer, pattern, width, offset, size);
}

int clEnqueueCopyBuffer(Object queue, Object src, Object dst, size_t from, size_t to, size_t size,
                        ORDER) {
    const std::vector<Access> accesses = {{src, false}, {dst, true}};
    return ENQUEUE(accesses, queue, src, dst, from, to, size);
}

int clEnqueueMarkerWithWaitList(Object queue, ORDER) { return ENQUEUE({}, queue); }

int clEnqueueBarrierWithWaitList(Object queue, ORDER) { return ENQUEUE({}, queue); }

int clEnqueueNDRangeKernel(Object queue, Object kernel, unsigned axes, const size_t* offset,
                           const size_t* global, const size_t* local, ORDER) {
    char name[64] = {};
    clGetKernelInfo(kernel, KERNEL_FUNCTION_NAME, sizeof name, name, nullptr);
    if (std::strcmp(name, "fault") != 0)
        return ENQUEUE(accesses_of(kernel), queue, kernel, axes, offset, global, local);
    Object context = nullptr;
    clGetKernelInfo(kernel, KERNEL_CONTEXT, sizeof context, &context, nullptr);
    *event = clCreateUserEvent(context, nullptr);
    const int status = clSetUserEventStatus(*event, OUT_OF_RESOURCES);
    return note(status, __func__, queue, {}, waits, wait_list, event);
}

int clSetEventCallback(Object event, int when, Callback callback, void* data) {
    if (is("refusing"))
        return OUT_OF_RESOURCES;
    if (!is("late"))
        return pass_on(__func__, event, when, callback, data);
    if (when == COMPLETE) {
        const std::lock_guard lock(state.mutex);
        state.owed_callbacks.insert(event);
    }
    return pass_on(__func__, event, when, send_late, new Owed{callback, data, when == COMPLETE});
}

int clWaitForEvents(unsigned count, const Object* events) {
    for (unsigned nth = 0; nth < count; ++nth) {
        int stage = COMPLETE;
        clGetEventInfo(events[nth], EVENT_COMMAND_EXECUTION_STATUS, sizeof stage, &stage, nullptr);
        const std::lock_guard lock(state.mutex);
        if (stage > COMPLETE)
            ++spinning_waits;
        else if (state.owed_callbacks.count(events[nth]) != 0)
            ++waits_ahead_of_callbacks;
    }
    const int status = pass_on(__func__, count, events);
    const std::lock_guard lock(state.mutex);
    for (unsigned nth = 0; nth < count; ++nth)
        advance(state.host, state.events[events[nth]]);
    const auto has_ended = [](const Use& use) { return use.command <= state.host[use.queue]; };
    auto& uses = state.uses;
    uses.erase(std::remove_if(uses.begin(), uses.end(), has_ended), uses.end());
    return status;
}
}

// An OpenCL library that stands in front of the real one, and makes PoCL act as other drivers do.
// What it does not define is found in the real library, which it is linked against.
//
// A launch of a kernel named `fault` is always terminated, and later commands go on as if it had
// not been. The variable DISGUISE lists any further traits.

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

using Object = void*;

extern "C" {
int clGetKernelInfo(Object, unsigned, size_t, void*, size_t*);
Object clCreateUserEvent(Object, int*);
int clSetUserEventStatus(Object, int);
}

namespace {

constexpr unsigned PLATFORM_NAME = 0x0902;
constexpr unsigned DEVICE_HOST_UNIFIED_MEMORY = 0x1035;
constexpr unsigned KERNEL_FUNCTION_NAME = 0x1190;
constexpr unsigned KERNEL_CONTEXT = 0x1193;
constexpr int OUT_OF_RESOURCES = -5;
constexpr int KERNEL_ARG_INFO_NOT_AVAILABLE = -19;

bool is(const char* trait) {
    const char* traits = std::getenv("DISGUISE");
    return traits != nullptr && std::strstr(traits, trait) != nullptr;
}

template <class... Args> int pass_on(const char* name, Args... args) {
    static void* const real = dlopen("libOpenCL.so.1", RTLD_NOW);
    return reinterpret_cast<int (*)(Args...)>(dlsym(real, name))(args...);
}

template <class T> int answer(const T& value, void* to, size_t* size) {
    if (to != nullptr)
        std::memcpy(to, &value, sizeof value);
    if (size != nullptr)
        *size = sizeof value;
    return 0;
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

int clEnqueueNDRangeKernel(Object queue, Object kernel, unsigned axes, const size_t* offset,
                           const size_t* global, const size_t* local, unsigned waits,
                           const Object* wait_list, Object* event) {
    char name[64] = {};
    clGetKernelInfo(kernel, KERNEL_FUNCTION_NAME, sizeof name, name, nullptr);
    if (std::strcmp(name, "fault") != 0) {
        return pass_on(__func__, queue, kernel, axes, offset, global, local, waits, wait_list,
                       event);
    }
    Object context = nullptr;
    clGetKernelInfo(kernel, KERNEL_CONTEXT, sizeof context, &context, nullptr);
    *event = clCreateUserEvent(context, nullptr);
    return clSetUserEventStatus(*event, OUT_OF_RESOURCES);
}
}

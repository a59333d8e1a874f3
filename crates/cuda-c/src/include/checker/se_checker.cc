// The checker, which is linked into each checked module.

#include <se_wrappers.h>

__thread Checker* stream_executor_checker;

// Returns the address of a thread-local, from which those of the module's others follow.
void* stream_executor_attach(Checker* checker) {
    stream_executor_checker = checker;
    return static_cast<void*>(&stream_executor_checker);
}

// A profiler that NVTX loads, as it loads Nsight. It notes each range as it begins, with the ranges
// around it, on a line of the file that RANGES names.

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

using Function = void (*)();

// `NvtxExportTableCallbacks`, and the numbers of `nvtxTypes.h`.
struct Callbacks {
    size_t size;
    int (*get_table)(int module, Function*** table, unsigned* size);
};
constexpr unsigned CALLBACKS = 1;
constexpr int CORE = 1;
constexpr unsigned RANGE_PUSH_A = 9;
constexpr unsigned RANGE_POP = 11;

thread_local std::vector<std::string> ranges;

int push(const char* name) {
    ranges.push_back(ranges.empty() ? name : ranges.back() + " > " + name);
    std::FILE* file = std::fopen(std::getenv("RANGES"), "a");
    std::fprintf(file, "%s\n", ranges.back().c_str());
    std::fclose(file);
    return static_cast<int>(ranges.size()) - 1;
}

int pop() {
    if (ranges.empty())
        std::abort();
    ranges.pop_back();
    return static_cast<int>(ranges.size());
}

} // namespace

extern "C" int InitializeInjectionNvtx2(const void* (*get_export_table)(unsigned)) {
    Function** table = nullptr;
    unsigned size = 0;
    static_cast<const Callbacks*>(get_export_table(CALLBACKS))->get_table(CORE, &table, &size);
    *table[RANGE_PUSH_A] = reinterpret_cast<Function>(push);
    *table[RANGE_POP] = reinterpret_cast<Function>(pop);
    return 1;
}

// The kernels of variables.cu in OpenCL C, whose variables the host cannot reach.

__constant uint factors[4] = {1, 2, 3, 4};

__kernel void apply(__global uint* data) {
    data[get_local_id(0)] *= factors[get_local_id(0)];
}

__kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void mirror(__global const float* from, __global float* to) {
    __local float held[64];
    held[get_local_id(0)] = from[get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    to[get_local_id(0)] = held[63 - get_local_id(0)];
}

__kernel void mirror_many(uint n, __global uint* data, __local uint* words) {
    for (uint i = get_local_id(0); i < n; i += get_local_size(0)) words[i] = data[i];
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (uint i = get_local_id(0); i < n; i += get_local_size(0)) data[i] = words[n - 1 - i];
}

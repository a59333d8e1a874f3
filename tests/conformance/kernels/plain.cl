// The kernels of plain.cu in OpenCL C. They take the same launches.

__kernel void nothing(void) {}

__kernel void saxpy(int n, float a, __global const float* x, __global float* y) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

__kernel void advance(uint n, uint salt, __global uint* data) {
    uint i = get_global_id(0);
    if (i < n) data[i] = data[i] * 31u + salt;
}

__kernel void blend(uint n, __global const uint* from, __global uint* to) {
    uint i = get_global_id(0);
    if (i < n) to[i] = to[i] * 31u + from[i];
}

__kernel void coordinates(__global uint* out) {
    uint block = 0, thread = 0, threads = 1, packed = 0;
    for (int axis = 2; axis >= 0; --axis) {
        block = block * get_num_groups(axis) + get_group_id(axis);
        thread = thread * get_local_size(axis) + get_local_id(axis);
        threads *= get_local_size(axis);
        packed = packed << 4 | get_group_id(axis) << 12 | get_local_id(axis);
    }
    out[block * threads + thread] = packed;
}

// A parameter cannot be `bool`, so `g` is a byte.
__kernel void widen(char a, double b, short c, long d, uchar e, float f, uchar g, ulong h, ushort i,
                    int j, __global double* out) {
    const double all[10] = {a, b, c, d, e, f, g, h, i, j};
    for (int at = 0; at < 10; ++at) out[at] = all[at];
}

__kernel void address_of(__global const void* pointer, __global ulong* out) {
    *out = (ulong)pointer;
}

// A parameter cannot hold pointers, so it holds what `address_of` gave.
struct Scaling {
    ulong from;
    ulong to;
    uint n;
    uint factor;
};

__kernel void scale(struct Scaling job) {
    uint i = get_global_id(0);
    if (i < job.n) ((__global uint*)job.to)[i] = ((__global const uint*)job.from)[i] * job.factor;
}

__kernel void share_block_id(uint base, __global uint* out) {
    __local uint id;
    if (get_local_id(0) == get_local_size(0) - 1) id = base + get_group_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = id;
}

__kernel void sum_blocks(__global const uint* in, __global uint* sums, __local uint* partial) {
    uint thread = get_local_id(0);
    partial[thread] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint reach = get_local_size(0) / 2; reach > 0; reach /= 2) {
        if (thread < reach) partial[thread] += partial[thread + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (thread == 0) sums[get_group_id(0)] = partial[0];
}

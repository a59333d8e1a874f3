// The sum of each block's elements, for blocks of up to 256 threads.
__kernel void reduce(int n, __global const float* values, __global float* sums) {
    __local float partial[256];
    const int thread = get_local_id(0);
    const int i = get_global_id(0);
    partial[thread] = i < n ? values[i] : 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = get_local_size(0) / 2; reach > 0; reach /= 2) {
        if (thread < reach) {
            partial[thread] += partial[thread + reach];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (thread == 0) {
        sums[get_group_id(0)] = partial[0];
    }
}

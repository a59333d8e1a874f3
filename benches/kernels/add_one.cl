// The kernel of add_one.cu in OpenCL C.
__kernel void add_one(__global const uint* from, __global uint* to) { *to = *from + 1; }

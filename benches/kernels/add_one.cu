// As little work as a kernel with an input and an output can do.
__global__ void add_one(const unsigned* from, unsigned* to) { *to = *from + 1; }

// Shares its name with a kernel of plain.cu.
__global__ void advance(unsigned* counter) { *counter += 1; }

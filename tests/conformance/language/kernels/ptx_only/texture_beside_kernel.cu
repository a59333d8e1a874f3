// grid 1, block 1; expected out[0..] = [1]
// A kernel that reads a texture does not keep the others in its file from running.
__global__ void other(float* o, cudaTextureObject_t t) { o[0] = tex2D<float>(t, 0.f, 0.f); }
__global__ void k(int* out) { out[0] = 1; }

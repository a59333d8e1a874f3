__global__ void greet(int number) { printf("hello %d\n", number); }

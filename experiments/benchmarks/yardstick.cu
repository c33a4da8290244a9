// Hand-written CUDA for two-action Bush-Mosteller learning: a thread a run, with the library's generator and draws.
__device__ inline void mix(unsigned &x, unsigned &y, int by) {
  x += y;
  y = __funnelshift_l(y, y, by) ^ x;
}

__device__ inline int draw(unsigned word, float first, float second) {
  int centred = (int)word;
  return centred * 0x1p-32f + 0x1p-33f >= (centred >= 0 ? first : -second);
}

__device__ inline void learn(float &first, float &second, int own, int other, float4 steps) {
  float step = own ? (other ? steps.w : steps.z) : (other ? steps.y : steps.x);
  float target = (step >= 0) != own;
  first += fabsf(step) * (target - first);
  second += fabsf(step) * (1 - target - second);
}

extern "C" __global__ void simulate(float *final, const float4 *table, unsigned key0, unsigned key1, unsigned runs,
                                    unsigned rounds) {
  const unsigned run = blockIdx.x * blockDim.x + threadIdx.x, keys[3] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDA};
  const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  const float4 steps = *table;
  if (run >= runs) return;
  float p0 = 0.5f, p1 = 0.5f, q0 = 0.5f, q1 = 0.5f;
#pragma unroll 4
  for (unsigned round = 1; round <= rounds; round++) {
    unsigned x = run + keys[0], y = round + keys[1];
#pragma unroll
    for (int i = 1; i <= 20; i++) {
      mix(x, y, rotations[(i - 1) % 8]);
      if (i % 4 == 0) x += keys[i / 4 % 3], y += keys[(i / 4 + 1) % 3] + i / 4;
    }
    int a = draw(x, p0, p1), b = draw(y, q0, q1);
    learn(p0, p1, a, b, steps);
    learn(q0, q1, b, a, steps);
  }
  final[run] = p0;
}

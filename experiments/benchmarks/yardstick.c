/* Hand-written SIMD C for two-action Bush-Mosteller learning in a symmetric game, with the library's generator.
   It does less than the library: one probability a player, and 24-bit draws. */
#include <math.h>
#include <stdint.h>

#define WIDTH 64

#define MIX(by) (x += y, y = (y << by | y >> (32 - by)) ^ x)
#define EVEN(add_x, add_y) (MIX(13), MIX(15), MIX(26), MIX(6), x += add_x, y += add_y)
#define ODD(add_x, add_y) (MIX(17), MIX(29), MIX(16), MIX(24), x += add_x, y += add_y)

static inline float learn(float p, int own, int other, float cc, float cd, float dc, float dd) {
  float cooperating = other ? cd : cc, defecting = other ? dd : dc;
  float step = own ? defecting : cooperating;
  return p + fabsf(step) * ((own ^ (step >= 0) ? 1.f : 0.f) - p);
}

/* Returns the first player's mean final probability of the first action. `runs` is a multiple of WIDTH. */
double simulate(const float *steps, uint32_t key0, uint32_t key1, int runs, int rounds) {
  const uint32_t key2 = key0 ^ key1 ^ 0x1BD11BDA;
  const float cc = steps[0], cd = steps[1], dc = steps[2], dd = steps[3];
  double total = 0;
#pragma omp parallel for reduction(+ : total)
  for (int tile = 0; tile < runs / WIDTH; tile++) {
    float row[WIDTH], column[WIDTH];
    for (int lane = 0; lane < WIDTH; lane++) row[lane] = column[lane] = 0.5f;
    for (int round = 1; round <= rounds; round++) {
#pragma omp simd
      for (int lane = 0; lane < WIDTH; lane++) {
        uint32_t x = tile * WIDTH + lane + key0, y = round + key1;
        EVEN(key1, key2 + 1);
        ODD(key2, key0 + 2);
        EVEN(key0, key1 + 3);
        ODD(key1, key2 + 4);
        EVEN(key2, key0 + 5);
        int a = (int)(x >> 8) * 0x1p-24f >= row[lane], b = (int)(y >> 8) * 0x1p-24f >= column[lane];
        row[lane] = learn(row[lane], a, b, cc, cd, dc, dd);
        column[lane] = learn(column[lane], b, a, cc, cd, dc, dd);
      }
    }
    for (int lane = 0; lane < WIDTH; lane++) total += row[lane];
  }
  return total / runs;
}

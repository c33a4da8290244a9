// Support code for generated kernels. It compiles with NVRTC and with a host C++17 compiler.
#ifndef __CUDACC__
#include <math.h>
#include <stdlib.h>
#include <string.h>
#define __device__
#endif

#ifdef CHECK_BOUNDS
#define CHECK_INDEX(index, size) if (index < 0 || index >= size) abort()
#else
#define CHECK_INDEX(index, size)
#endif

// Load from memory that no thread writes during the launch.
template <class T> __device__ inline T load(const T *address) {
#ifdef __CUDACC__
  return __ldg(address);
#else
  return *address;
#endif
}
__device__ inline bool load(const bool *address) { return load((const unsigned char *)address); }

__device__ inline void add_atomically(unsigned long long *address, unsigned long long amount) {
#ifdef __CUDACC__
  atomicAdd(address, amount);
#else
  *address += amount;  // The host runs a launch's threads one after another.
#endif
}

// A read-only array that all threads share.
template <class T, int Size> struct Constant {
  const T *data;
  __device__ T operator[](int index) const {
    CHECK_INDEX(index, Size);
    return load(data + index);
  }
};

// One thread's array in the workspace of its warp. Stride 32 interleaves the threads, which coalesces accesses at
// equal indices. Stride 1 keeps a thread's rows within few sectors, which suits indices that differ between threads.
template <class T, int Size, int Stride> struct Slot {
  T *data;
  __device__ Slot(char *warp_memory, int lane) : data((T *)warp_memory + (Stride == 1 ? (long long)Size : 1) * lane) {}
  __device__ T &operator[](int index) const {
    CHECK_INDEX(index, Size);
    return data[(long long)index * Stride];
  }
};

template <class To, class From> __device__ inline To bitcast(From x) {
  To result;
  memcpy(&result, &x, sizeof result);
  return result;
}

// XLA's maximum and minimum propagate NaN.
template <class T> __device__ inline T maximum(T x, T y) { return x > y || x != x ? x : y; }
template <class T> __device__ inline T minimum(T x, T y) { return x < y || x != x ? x : y; }
#if __CUDA_ARCH__ >= 800
__device__ inline float maximum(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
__device__ inline float minimum(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}
#endif

// An integer whose order is the IEEE 754 total order of x.
__device__ inline int order_key(float x) {
  int bits = bitcast<int>(x);
  return bits < 0 ? bits ^ 0x7fffffff : bits;
}
__device__ inline long long order_key(double x) {
  long long bits = bitcast<long long>(x);
  return bits < 0 ? bits ^ 0x7fffffffffffffffll : bits;
}

#ifndef __CUDACC__
template <class T> inline T rsqrt(T x) { return 1 / sqrt(x); }
#endif

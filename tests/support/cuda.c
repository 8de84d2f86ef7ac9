/* A stand-in for libcuda.so.1. What a process takes and does here shows in nvml.c. */
#include "driver.h"

enum { INVALID = 1, OUT_OF_MEMORY = 2, UNAVAILABLE = 46, NO_DEVICE = 100, NO_CONTEXT = 201 };
static Context *current;

int cuGetErrorName(int code, const char **name) { *name = "CUDA_ERROR"; return OK; }
int cuInit(unsigned flags) { return quirk("no-cuda") ? NO_DEVICE : OK; }
int cuDeviceGetCount(int *count) {
  char rest[256];
  for (*count = 0; line("card", *count, rest); ++*count) {}
  *count -= quirk("cuda-misses-one");
  return OK;
}
/* CUDA need not keep NVML's order, so this reverses it. */
int cuDeviceGet(int *handle, int ordinal) {
  cuDeviceGetCount(handle);
  *handle -= ordinal;
  return OK;
}
int cuDeviceGetName(char *out, int n, int handle) {
  CARD;
  strncpy(out, quirk("other-model") ? "GeForce 256" : c.model, n);
  return OK;
}
int cuDeviceGetUuid_v2(unsigned char *out, int handle) {
  CARD;
  for (char *digits = c.uuid + 3; *digits; digits += 2) {
    digits += *digits == '-';
    sscanf(digits, "%2hhx", out++);
  }
  return OK;
}
int cuDeviceTotalMem_v2(size_t *bytes, int handle) {
  CARD;
  *bytes = (c.total - c.reserved) << 20;
  return OK;
}
int cuDeviceGetAttribute(int *value, int attribute, int handle) {
  CARD;
  *value = IS("unified");
  return attribute == 18 ? OK : INVALID;
}

int cuDevicePrimaryCtxRetain(Context **out, int handle) {
  CARD;
  EACH_CONTEXT(other, handle) if (IS("exclusive") || quirk("no-sharing")) return UNAVAILABLE;
  for (*out = contexts(); !__sync_bool_compare_and_swap(&(*out)->pid, 0, getpid()); ++*out) {}
  (*out)->mib = CONTEXT_MIB;
  (*out)->handle = handle;
  return OK;
}
int cuCtxSetCurrent(Context *context) { current = context; return OK; }
int cuMemAlloc_v2(u64 *pointer, size_t bytes) {
  if (!current) return NO_CONTEXT;
  long handle = current->handle;
  CARD;
  u64 room = c.total - c.reserved - 500 * quirk("hidden-reserve");
  if (used_mib(handle) + (bytes >> 20) > room) return OUT_OF_MEMORY;
  current->mib += bytes >> 20;
  return OK;
}

int cuModuleLoadData(void **module, const char *ptx) {
  *module = strdup(ptx);
  return current ? OK : NO_CONTEXT;
}
int cuModuleGetFunction(void **kernel, char *module, const char *name) {
  return (*kernel = strstr(module, name)) ? OK : INVALID;
}
int cuLaunchKernel(char *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **parameters, void **extra) {
  if (quirk("kernel-hangs")) pause();
  if (quirk("kernel-crashes")) raise(SIGTERM);
  if (!*kernel || gx * gy * gz * bx * by * bz != 1 || shared || stream || extra) return INVALID;
  current->launched = microseconds();
  return OK;
}
int cuCtxSynchronize(void) { return usleep(2000); }

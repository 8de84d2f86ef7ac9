/* A stand-in for libnvidia-ml.so.1, under the real nvidia-ml-py. Each call rereads the file in
 * FAKE_NVML, whose lines are:
 *
 *   card UUID TOTAL_MIB RESERVED_MIB MODE MODEL
 *   xid INDEX CODE                                 delivered once
 *   process INDEX PID MIB                          a negative MIB is "not available"
 *
 * MODE is ok, mig, unified, old, lost, remap, spoiler, exclusive, prohibited or reset. INDEX counts
 * the card lines, and a card's minor number is INDEX ^ 1.
 *
 * Without FAKE_NVML it acts as in a container: it reads nvml.txt beside itself, needs
 * /dev/nvidiactl, and lists only the cards whose /dev/nvidiaMINOR exists.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, TOO_SMALL = 7, NO_DRIVER = 9, TIMEOUT = 10, NO_FUNCTION = 13, LOST = 15 };
enum { UNKNOWN = 999 };
typedef unsigned long long u64;
typedef struct { char uuid[96], mode[16], model[96]; u64 total, reserved; } Card;
typedef struct { unsigned pid; u64 used; unsigned instances[2]; } Process;
typedef struct { unsigned id, scope; u64 times[2]; unsigned type, status; u64 value; } Field;

static FILE *open_state(void) {
  char path[4096];
  Dl_info self;
  if (getenv("FAKE_NVML")) return fopen(getenv("FAKE_NVML"), "r");
  dladdr(open_state, &self);
  int folder = strrchr(self.dli_fname, '/') - self.dli_fname;
  snprintf(path, sizeof path, "%.*s/nvml.txt", folder, self.dli_fname);
  return fopen(path, "r");
}

/* What follows the first word of the nth line of this kind. */
static int line(const char *kind, long n, char rest[256]) {
  char word[16];
  int found = 0;
  FILE *file = open_state();
  if (!file) return 0;
  while (!found && fscanf(file, "%15s %255[^\n]", word, rest) == 2)
    found = !strcmp(word, kind) && n-- == 0;
  fclose(file);
  return found;
}

/* A handle is the card's INDEX plus one. */
static int load(long handle, Card *c) {
  char rest[256];
  if (!line("card", handle - 1, rest)) return LOST;
  sscanf(rest, "%95s %llu %llu %15s %95[^\n]", c->uuid, &c->total, &c->reserved, c->mode, c->model);
  return strcmp(c->mode, "lost") ? OK : LOST;
}
#define CARD Card c; if (load(handle, &c)) return LOST
#define IS(wanted) !strcmp(c.mode, wanted)

static int reachable(const char *device) { return getenv("FAKE_NVML") || !access(device, F_OK); }

/* The handle of the nth card that this process may see, or 0. */
static long visible(unsigned n) {
  char rest[256], device[32];
  for (long index = 0; line("card", index, rest); index++) {
    snprintf(device, sizeof device, "/dev/nvidia%ld", index ^ 1);
    if (reachable(device) && n-- == 0) return index + 1;
  }
  return 0;
}

int nvmlInitWithFlags(unsigned flags) { return reachable("/dev/nvidiactl") ? OK : NO_DRIVER; }
int nvmlDeviceGetCount_v2(unsigned *count) {
  for (*count = 0; visible(*count); ++*count) {}
  return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
  return (*handle = visible(index)) ? OK : LOST;
}
int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) {
  CARD;
  *minor = (handle - 1) ^ 1;
  return IS("unified") ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetComputeMode(long handle, unsigned *mode) {
  CARD;
  *mode = IS("exclusive") ? 3 : IS("prohibited") ? 2 : 0;
  return OK;
}
/* Knows only the recovery action. A field that fails holds rubbish, as NVML allows. */
int nvmlDeviceGetFieldValues(long handle, int count, Field *fields) {
  CARD;
  for (Field *field = fields; field < fields + count; field++) {
    field->type = 1;
    field->status = field->id == 230 && !IS("old") ? OK : NOT_SUPPORTED;
    field->value = field->status || IS("reset");
  }
  return OK;
}
int nvmlDeviceGetUUID(long handle, char *out, unsigned n) { CARD; strncpy(out, c.uuid, n); return OK; }
int nvmlDeviceGetName(long handle, char *out, unsigned n) { CARD; strncpy(out, c.model, n); return OK; }
int nvmlDeviceGetMigMode(long handle, unsigned *now, unsigned *next) {
  CARD;
  *now = *next = 1;
  return IS("mig") ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetMemoryInfo(long handle, u64 *memory) {
  CARD;
  memory[0] = c.total << 20;
  return IS("unified") ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetMemoryInfo_v2(long handle, u64 *memory) {
  CARD;
  memory[1] = c.total << 20;
  memory[2] = c.reserved << 20;
  return IS("unified") ? NOT_SUPPORTED : IS("old") ? NO_FUNCTION : OK;
}
int nvmlDeviceGetRemappedRows(long handle, unsigned *a, unsigned *b, unsigned *pending, unsigned *d) {
  CARD;
  *pending = IS("remap");
  return OK;
}

int nvmlEventSetCreate(long *set) { *set = 1; return OK; }
static u64 registered;
int nvmlEventSetFree(long set) { registered = 0; return OK; }
int nvmlDeviceRegisterEvents(long handle, u64 kinds, long set) {
  CARD;
  if (IS("spoiler")) { registered = 0; return UNKNOWN; }
  registered |= (kinds >> 3 & 1) << handle;
  return OK;
}
int nvmlEventSetWait_v2(long set, u64 *event, unsigned timeout) {
  static long delivered;
  char rest[256];
  if (!line("xid", delivered, rest)) return TIMEOUT;
  sscanf(rest, "%llu %llu", &event[0], &event[2]);
  event[1] = 8;
  delivered++;
  return registered >> ++event[0] & 1 ? OK : TIMEOUT;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, Process *out) {
  char rest[256];
  unsigned room = *count, pid;
  long index, mib;
  *count = 0;
  for (long n = 0; line("process", n, rest); n++) {
    sscanf(rest, "%ld %u %ld", &index, &pid, &mib);
    if (index + 1 == handle && ++*count <= room)
      out[*count - 1] = (Process){pid, mib < 0 ? -1ULL : (u64)mib << 20};
  }
  return *count > room ? TOO_SMALL : OK;
}

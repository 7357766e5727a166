/* A strict stand-in for libcuda.so.1, on which the real cuda-bindings and pycuda run. It is no GPU.
 *
 * - Work on a stream takes effect only when the stream is synchronised.
 * - Device addresses mean nothing to the host and are never reused, so freed or foreign memory is an error.
 * - Every call needs a current context, and a capture allows only what a graph can hold.
 * - Each call first asks `standin_hook`, which can make it fail.
 * - Time is made up: like a real stream, it starts no work before the host has queued that.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    OK = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_PTX = 218,
    INVALID_HANDLE = 400, ILLEGAL_STATE = 401, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700,
    CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901,
};
enum { DEVICES = 2, MAJOR = 75, MINOR = 76, MOST_BUFFERS = 64, MOST_HANDLES = 1 << 16 };

typedef uint64_t Address;
typedef enum { FREE, MEMORY, STREAM, EVENT, GRAPH, EXECUTABLE, MODULE, FUNCTION } Kind;

typedef struct Work {
    enum { UPLOAD, DOWNLOAD, RECORD, KERNEL } kind;
    Address buffers[MOST_BUFFERS];
    int buffer_count;
    void *host; /* for a record, the event */
    size_t size;
    double milliseconds, ends_at;
    void (*compute)(void);
    struct Work *next;
} Work;

typedef struct {
    Kind kind;
    char *bytes; /* of memory */
    size_t size;
    Work *first, *last; /* of a stream or a graph */
    double time;        /* of an event; negative until it has happened */
} Thing;

int standin_arch = 89, standin_version = 13000;
int standin_violations; /* calls that broke a rule, also where the caller hid the error */
double standin_call_ms = 0.01, standin_host_ms;
int (*standin_hook)(const char *name);

static Thing things[MOST_HANDLES];
static int used, is_initialized, sticky_error, is_capture_broken;
static __thread int context_depth;
static int primary_context;
static double idle_at;
static Thing *capturing_stream, *captured;

static int violation(int error) {
    standin_violations++;
    return error;
}

static Thing *new_thing(Kind kind) {
    if (used + 1 == MOST_HANDLES) abort();
    things[++used] = (Thing){.kind = kind, .time = -1};
    return &things[used];
}

static int is(const void *handle, Kind kind) {
    const Thing *thing = handle;
    return thing > things && thing <= things + used && thing->kind == kind;
}

static char *bytes_at(Address address, size_t size) {
    Thing *memory = things + (address >> 32 & (MOST_HANDLES - 1));
    size_t offset = (uint32_t)address;
    return address >> 48 == 0x7d && is(memory, MEMORY) && offset + size <= memory->size ? memory->bytes + offset : NULL;
}

static void clear(Thing *queue) {
    for (Work *work = queue->first, *next; work; work = next) next = work->next, free(work);
    queue->first = queue->last = NULL;
}

static void append(Thing *queue, Work work) {
    Work *added = malloc(sizeof work);
    *added = work;
    added->next = NULL;
    *(queue->last ? &queue->last->next : &queue->first) = added;
    queue->last = added;
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

/* The host's delay is real too, since trtlab measures it. */
static void spend_a_call(void) {
    for (double until = now_ms() + standin_call_ms; now_ms() < until;) {}
    standin_host_ms += standin_call_ms;
}

static void schedule(Thing *stream, Work work) {
    idle_at = work.ends_at = (idle_at > standin_host_ms ? idle_at : standin_host_ms) + work.milliseconds;
    append(stream, work);
}

static int enqueue(void *stream, Work work) {
    if (!is(stream, STREAM)) return violation(INVALID_HANDLE);
    if (stream == capturing_stream) return append(captured, work), OK;
    spend_a_call();
    schedule(stream, work);
    return OK;
}

static void perform(Work *work) {
    for (int buffer = 0; buffer < work->buffer_count && !sticky_error; buffer++)
        if (!bytes_at(work->buffers[buffer], work->size)) sticky_error = violation(ILLEGAL_ADDRESS);
    if (sticky_error) return;
    if (work->kind == UPLOAD) memcpy(bytes_at(work->buffers[0], work->size), work->host, work->size);
    if (work->kind == DOWNLOAD) memcpy(work->host, bytes_at(work->buffers[0], work->size), work->size);
    if (work->kind == RECORD) ((Thing *)work->host)->time = work->ends_at;
    if (work->compute) work->compute();
}

static int entered(const char *name, int needs_a_context, int may_be_captured) {
    int error = standin_hook ? standin_hook(name) : OK;
    if (error) return error;
    if (!is_initialized) return violation(NOT_INITIALIZED);
    if (needs_a_context && !context_depth) return violation(INVALID_CONTEXT);
    if (needs_a_context && sticky_error) return sticky_error;
    if (capturing_stream && !may_be_captured) return is_capture_broken = 1, violation(CAPTURE_UNSUPPORTED);
    return OK;
}

#define ENTER(needs_a_context, may_be_captured) \
    for (int error = entered(__func__, needs_a_context, may_be_captured); error;) return error
#define ANYWHERE ENTER(0, 1)
#define OUTSIDE_A_CAPTURE ENTER(1, 0)
#define ALSO_IN_A_CAPTURE ENTER(1, 1)
#define REQUIRE(holds, error) if (!(holds)) return violation(error)

/* What the tests and the double of an engine call. */

void standin_reset(void) {
    for (Thing *thing = things + 1; thing <= things + used; thing++) {
        clear(thing);
        if (thing->kind == MEMORY) free(thing->bytes);
        if (thing->kind == MEMORY || thing->kind == GRAPH || thing->kind == EXECUTABLE) thing->kind = FREE;
    }
    standin_violations = sticky_error = is_capture_broken = 0;
    capturing_stream = captured = NULL;
}

int standin_leaks(void) {
    int count = capturing_stream != NULL;
    for (Thing *thing = things + 1; thing <= things + used; thing++) count += thing->kind == MEMORY || thing->kind == GRAPH;
    return count;
}

char *standin_bytes(Address address, size_t size) { return bytes_at(address, size); }

/* What the memory will hold once its upload is done. An engine would know its outputs' shapes without it. */
char *standin_coming(Address address, size_t size) {
    char *found = bytes_at(address, size);
    for (Thing *thing = things + 1; thing <= things + used; thing++)
        for (Work *work = thing->kind == STREAM ? thing->first : NULL; work; work = work->next)
            if (work->kind == UPLOAD && work->buffers[0] == address) found = work->host;
    return found;
}

int standin_kernel(void *stream, double milliseconds, void (*compute)(void), Address *buffers, int count) {
    ALSO_IN_A_CAPTURE;
    Work work = {KERNEL, .buffer_count = count, .milliseconds = milliseconds, .compute = compute};
    REQUIRE(count <= MOST_BUFFERS, INVALID_VALUE);
    memcpy(work.buffers, buffers, count * sizeof *buffers);
    return enqueue(stream, work);
}

/* The driver API. */

int cuInit(unsigned flags) {
    is_initialized = 1;
    ANYWHERE;
    return flags ? INVALID_VALUE : OK;
}

int cuDriverGetVersion(int *version) {
    *version = standin_version;
    return standin_hook ? standin_hook(__func__) : OK;
}

int cuGetErrorString(int error, const char **words) {
    *words = error == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "an error of the stand-in";
    return OK;
}

int cuDeviceGetCount(int *count) {
    ANYWHERE;
    return *count = DEVICES, OK;
}

int cuDeviceGet(int *device, int index) {
    ANYWHERE;
    REQUIRE(index >= 0 && index < DEVICES, INVALID_DEVICE);
    return *device = index, OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    ANYWHERE;
    REQUIRE(attribute == MAJOR || attribute == MINOR, INVALID_VALUE);
    return *value = attribute == MAJOR ? standin_arch / 10 : standin_arch % 10, OK;
}

int cuDeviceComputeCapability(int *major, int *minor, int device) {
    ANYWHERE;
    return *major = standin_arch / 10, *minor = standin_arch % 10, OK;
}

int cuDeviceGetName(char *name, int length, int device) {
    ANYWHERE;
    return snprintf(name, length, "Double"), OK;
}

int cuDeviceGetPCIBusId(char *bus, int length, int device) {
    ANYWHERE;
    return snprintf(bus, length, "double:%d", device), OK;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    ANYWHERE;
    return *context = &primary_context, OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) { return OK; }

int cuCtxDetach(void *context) { return OK; }

int cuCtxSetCurrent(void *context) {
    ANYWHERE;
    REQUIRE(context == &primary_context, INVALID_CONTEXT);
    context_depth += !context_depth;
    return OK;
}

int cuCtxPushCurrent_v2(void *context) {
    ANYWHERE;
    REQUIRE(context == &primary_context, INVALID_CONTEXT);
    return context_depth++, OK;
}

int cuCtxPopCurrent_v2(void **context) {
    REQUIRE(context_depth, INVALID_CONTEXT);
    if (context) *context = &primary_context;
    return context_depth--, OK;
}

int cuStreamCreate(void **stream, unsigned flags) {
    OUTSIDE_A_CAPTURE;
    return *stream = new_thing(STREAM), OK;
}

int cuStreamDestroy_v2(void *stream) { return OK; }

int cuStreamSynchronize(Thing *stream) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(stream, STREAM), INVALID_HANDLE);
    for (Work *work = stream->first; work; work = work->next) perform(work);
    clear(stream);
    if (idle_at > standin_host_ms) standin_host_ms = idle_at;
    return sticky_error;
}

int cuMemAlloc_v2(Address *address, size_t size) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(size, INVALID_VALUE);
    Thing *memory = new_thing(MEMORY);
    memory->bytes = memset(malloc(size), 0x5a, memory->size = size);
    return *address = (Address)0x7d << 48 | (Address)(memory - things) << 32, OK;
}

int cuMemFree_v2(Address address) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(bytes_at(address, 0) && !(uint32_t)address, INVALID_VALUE);
    Thing *memory = things + (address >> 32 & (MOST_HANDLES - 1));
    free(memory->bytes);
    return memory->kind = FREE, OK;
}

int cuMemcpyHtoDAsync_v2(Address target, void *source, size_t size, void *stream) {
    OUTSIDE_A_CAPTURE; /* a graph can't hold a copy of pageable memory */
    REQUIRE(bytes_at(target, size), INVALID_VALUE);
    return enqueue(stream, (Work){UPLOAD, {target}, 1, source, size});
}

int cuMemcpyDtoHAsync_v2(void *target, Address source, size_t size, void *stream) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(bytes_at(source, size), INVALID_VALUE);
    return enqueue(stream, (Work){DOWNLOAD, {source}, 1, target, size});
}

int cuEventCreate(void **event, unsigned flags) {
    OUTSIDE_A_CAPTURE;
    return *event = new_thing(EVENT), OK;
}

int cuEventDestroy_v2(void *event) { return OK; }

int cuEventRecord(Thing *event, void *stream) {
    OUTSIDE_A_CAPTURE; /* a captured event keeps no time */
    REQUIRE(is(event, EVENT), INVALID_HANDLE);
    event->time = -1;
    return enqueue(stream, (Work){RECORD, .host = event});
}

int cuEventElapsedTime(float *milliseconds, Thing *start, Thing *end) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(start, EVENT) && is(end, EVENT), INVALID_HANDLE);
    REQUIRE(start->time >= 0 && end->time >= 0, NOT_READY);
    return *milliseconds = end->time - start->time, OK;
}

int cuModuleLoadData(void **module, const char *source) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(strstr(source, ".entry spin"), INVALID_PTX);
    return *module = new_thing(MODULE), OK;
}

int cuModuleLoadDataEx(void **module, const char *source, unsigned count, int *options, void **values) {
    for (unsigned option = 0; option < count; option++)
        if (options[option] == 4 || options[option] == 6) values[option] = 0; /* the sizes of its two logs */
    return cuModuleLoadData(module, source);
}

int cuModuleUnload(Thing *module) { return module->kind = FREE, OK; }

int cuModuleGetFunction(Thing **function, void *module, const char *name) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(module, MODULE), INVALID_HANDLE);
    REQUIRE(!strcmp(name, "spin"), NOT_FOUND);
    *function = new_thing(FUNCTION);
    return (*function)->bytes = module, OK;
}

int cuFuncSetBlockShape(void *function, int x, int y, int z) { return OK; }

/* The one kernel waits for so many nanoseconds. Its argument comes by pointer, or packed among the extras. */
int cuLaunchKernel(Thing *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared, void *stream, void **arguments, void **extras) {
    ALSO_IN_A_CAPTURE;
    REQUIRE(is(function, FUNCTION) && is(function->bytes, MODULE), INVALID_HANDLE);
    REQUIRE(grid_x * grid_y * grid_z * block_x * block_y * block_z == 1 && !arguments != !extras, INVALID_VALUE);
    uint64_t nanoseconds = *(uint64_t *)(arguments ? arguments[0] : extras[1]);
    return enqueue(stream, (Work){KERNEL, .milliseconds = nanoseconds / 1e6});
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(stream, STREAM), INVALID_HANDLE);
    capturing_stream = stream, captured = new_thing(GRAPH), is_capture_broken = 0;
    return OK;
}

/* Also when it fails, the capture is over. */
int cuStreamEndCapture(void *stream, Thing **graph) {
    REQUIRE(stream == capturing_stream, ILLEGAL_STATE);
    capturing_stream = *graph = NULL;
    int error = entered(__func__, 1, 1);
    if (!error && !is_capture_broken) return *graph = captured, OK;
    clear(captured);
    captured->kind = FREE;
    return error ? error : CAPTURE_INVALIDATED;
}

int cuGraphInstantiateWithFlags(Thing **executable, Thing *graph, unsigned long long flags) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(graph, GRAPH), INVALID_HANDLE);
    *executable = new_thing(EXECUTABLE);
    for (Work *work = graph->first; work; work = work->next) append(*executable, *work);
    return OK;
}

int cuGraphDestroy(Thing *graph) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(graph, GRAPH), INVALID_HANDLE);
    return clear(graph), graph->kind = FREE, OK;
}

int cuGraphExecDestroy(Thing *executable) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(executable, EXECUTABLE), INVALID_HANDLE);
    return clear(executable), executable->kind = FREE, OK;
}

int cuGraphLaunch(Thing *executable, void *stream) {
    OUTSIDE_A_CAPTURE;
    REQUIRE(is(executable, EXECUTABLE) && is(stream, STREAM), INVALID_HANDLE);
    spend_a_call();
    for (Work *work = executable->first; work; work = work->next) schedule(stream, *work);
    return OK;
}

/* cuda-bindings finds each function through this. A driver lacks the forms that came after it. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    char versioned[200];
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    *function = dlsym(self, versioned) ?: dlsym(self, name);
    if (version > standin_version) *function = NULL;
    if (status) *status = !*function;
    return OK;
}

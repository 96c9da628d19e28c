// A driver API program. Usage: client IMAGE SCENE [DUMP]. Each scene prints what the test compares.
#include <cuda.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define OK(call) \
    if (CUresult code = (call)) printf("line %d gave %d\n", __LINE__, code), exit(2)

static const char* image;
static CUmodule module;

struct Shape {
    unsigned blocks = 1, threads = 1;
    CUstream stream = nullptr;
};

static CUfunction function(const char* name) {
    CUfunction found;
    OK(cuModuleGetFunction(&found, module, name));
    return found;
}

// Every parameter of these kernels is eight bytes.
static void launch(const char* name, Shape shape, std::vector<long long> arguments = {}) {
    std::vector<void*> pointers;
    for (auto& argument : arguments) pointers.push_back(&argument);
    OK(cuLaunchKernel(function(name), shape.blocks, 1, 1, shape.threads, 1, 1, 0, shape.stream, pointers.data(), 0));
}

static long long zeroed(size_t bytes = 4) {
    CUdeviceptr address;
    OK(cuMemAlloc(&address, bytes));
    OK(cuMemsetD8(address, 0, bytes));
    OK(cuCtxSynchronize());
    return address;
}

static volatile int* pinned() {
    void* address;
    OK(cuMemAllocHost(&address, 4));
    return (int*)memset(address, 0, 4);
}

static int fetch(CUdeviceptr address) {
    int value;
    OK(cuMemcpyDtoH(&value, address, 4));
    return value;
}

static CUstream stream() {
    CUstream made;
    OK(cuStreamCreate(&made, CU_STREAM_NON_BLOCKING));
    return made;
}

static CUcontext use_device(int device) {
    CUcontext context;
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoad(&module, image));
    return context;
}

// Prints the first wait's code, a later call's, and whether work queued after the launch ran.
static void outcome(const char* name, Shape shape, std::vector<long long> arguments) {
    volatile int* later = pinned();
    CUstream gate = stream();
    volatile int* open = pinned();
    OK(cuStreamWaitValue32(gate, (CUdeviceptr)open, 1, CU_STREAM_WAIT_VALUE_EQ));
    launch(name, {shape.blocks, shape.threads, gate}, arguments);
    launch("add", {1, 1, gate}, {(long long)later, 1});
    *open = 1;
    CUresult first = cuStreamSynchronize(gate);
    CUdeviceptr address;
    printf("%d %d %d", first, cuMemAlloc(&address, 4), *later);
}

static void store(long long array, long long index) { outcome("store", {3, 40}, {array, index, 1}); }

static void variables() {
    CUdeviceptr counter, factors, total;
    size_t bytes;
    OK(cuModuleGetGlobal(&counter, nullptr, module, "counter"));
    OK(cuModuleGetGlobal(&factors, &bytes, module, "factors"));
    OK(cuModuleGetGlobal(&total, nullptr, module, "total"));
    OK(cuMemsetD32(factors, 10, 1));
    launch("use_variables", {});
    int count = fetch(counter);
    printf("%d %zu %d", count, bytes, *(int*)total);

    // Two devices each have a library's ordinary variables, and share its managed ones.
    CUlibrary library;
    CUkernel kernel;
    OK(cuLibraryLoadFromFile(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetKernel(&kernel, library, "use_variables"));
    for (int device : {0, 1}) {
        use_device(device);
        OK(cuLaunchKernel((CUfunction)kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
        OK(cuLibraryGetGlobal(&counter, nullptr, library, "counter"));
        OK(cuLibraryGetManaged(&total, nullptr, library, "total"));
        count = fetch(counter);
        printf(", %d %d", count, *(int*)total);
    }
}

static void streams() {
    CUstream first = stream(), second = stream(), third = stream();
    volatile int *from_host = pinned(), *seen = pinned();
    long long from_stream = zeroed(), done = zeroed();
    CUevent event;
    OK(cuEventCreate(&event, 0));
    launch("await_flag", {1, 1, first}, {from_stream, done});
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(third, event, 0));
    OK(cuMemcpyDtoHAsync((void*)seen, done, 4, third));
    OK(cuLaunchHostFunc(third, [](void* seen) { *(int*)seen += 1; }, (void*)seen));
    OK(cuStreamAddCallback(third, [](CUstream, CUresult, void* seen) { *(int*)seen *= 2; }, (void*)seen, 0));
    launch("await_flag", {1, 1, second}, {(long long)from_host, from_stream});
    usleep(20000);
    printf("%d %d %d", cuEventQuery(event), cuStreamQuery(third), *seen);
    *from_host = 5;
    OK(cuStreamSynchronize(third));
    printf(" %d", *seen);
}

static void endless() {
    long long flag = zeroed(8);
    launch("await_flag", {}, {flag, flag});
    CUdeviceptr more;
    CUmodule another;
    OK(cuMemAlloc(&more, 4));
    OK(cuMemcpyDtoD(more, flag, 4));
    OK(cuModuleLoad(&another, image));
    printf("%d", cuStreamQuery(nullptr));
}

static void printing() {
    launch("say", {}, {1});
    usleep(20000);
    puts("before the wait");
    OK(cuCtxSynchronize());
    puts("after the wait");
    launch("say", {}, {2});
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    OK(cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, 20));
    launch("say", {1, 32}, {3});
    OK(cuCtxSynchronize());
    launch("say", {}, {4});
}

static void heap() {
    long long successes = zeroed();
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 20 << 20));
    launch("grab", {1, 32}, {successes, 3 << 20});
    int count = fetch(successes);
    printf("%d %d", count, cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 40 << 20));
}

static void cooperative() {
    long long count = zeroed(), least = zeroed();
    OK(cuMemsetD32(least, 1 << 30, 1));
    void* arguments[] = {&count, &least};
    OK(cuLaunchCooperativeKernel(function("count_together"), 50, 1, 1, 64, 1, 1, 0, nullptr, arguments));
    int shared, blocks;
    OK(cuFuncGetAttribute(&shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function("index_shared")));
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function("index_shared"), 32, 40 << 10));
    printf("%d %d %d", fetch(least), shared, blocks);
}

static void graph() {
    CUstream main = stream(), side = stream();
    volatile int* result = pinned();
    CUevent fork, join, finished;
    for (CUevent* event : {&fork, &join, &finished}) OK(cuEventCreate(event, 0));
    CUdeviceptr sum;
    CUgraph captured, parent, clone;
    OK(cuStreamBeginCapture(main, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&sum, 4, main));
    OK(cuMemsetD32Async(sum, 100, 1, main));
    OK(cuEventRecord(fork, main));
    OK(cuStreamWaitEvent(side, fork, 0));
    launch("add", {1, 1, main}, {(long long)sum, 1});
    launch("add", {1, 1, side}, {(long long)sum, 10});
    OK(cuEventRecord(join, side));
    OK(cuStreamWaitEvent(main, join, 0));
    OK(cuMemcpyDtoHAsync((void*)result, sum, 4, main));
    OK(cuMemFreeAsync(sum, main));
    OK(cuEventRecordWithFlags(finished, main, CU_EVENT_RECORD_EXTERNAL));
    OK(cuStreamEndCapture(main, &captured));
    CUgraphExec executable;
    OK(cuGraphInstantiate(&executable, captured, 0));
    OK(cuGraphDestroy(captured));
    for (int round = 0; round < 2; round++) {
        *result = 0;
        OK(cuGraphLaunch(executable, main));
        OK(cuEventSynchronize(finished));
        printf("%d ", *result);
    }

    long long target = (long long)result, amount = 3;
    void* arguments[] = {&target, &amount};
    CUgraphNode kernel, child, host, twin;
    CUgraphNodeParams adding = {};
    adding.type = CU_GRAPH_NODE_TYPE_KERNEL;
    adding.kernel = {function("add"), 1, 1, 1, 1, 1, 1, 0, arguments};
    OK(cuGraphCreate(&captured, 0));
    OK(cuGraphAddNode(&kernel, captured, nullptr, nullptr, 0, &adding));
    CUDA_HOST_NODE_PARAMS doubling = {[](void* value) { *(int*)value *= 2; }, (void*)result};
    OK(cuGraphCreate(&parent, 0));
    OK(cuGraphAddHostNode(&host, parent, nullptr, 0, &doubling));
    OK(cuGraphAddChildGraphNode(&child, parent, nullptr, 0, captured));
    OK(cuGraphAddDependencies(parent, &child, &host, nullptr, 1));
    OK(cuGraphClone(&clone, parent));
    OK(cuGraphInstantiate(&executable, clone, 0));
    OK(cuGraphNodeFindInClone(&twin, child, clone));
    for (int round = 0; round < 2; round++) {
        *result = 1;
        OK(cuGraphLaunch(executable, main));
        OK(cuStreamSynchronize(main));
        printf("%d ", *result);
        amount = 20;
        OK(cuGraphNodeSetParams(kernel, &adding));
        OK(cuGraphExecChildGraphNodeSetParams(executable, twin, captured));
    }
}

static void linking() {
    const char* header = ".version 8.0\n.target sm_80\n.address_size 64\n";
    std::string caller = header + std::string(R"(
        .extern .func (.param .b32 value) answer();
        .visible .entry ask(.param .u64 out) {
            .reg .b64 %address;
            .reg .b32 %value;
            .param .b32 returned;
            call (returned), answer, ();
            ld.param.b32 %value, [returned];
            ld.param.u64 %address, [out];
            st.u32 [%address], %value;
            ret;
        })");
    std::string callee = header + std::string(R"(
        .visible .func (.param .b32 value) answer() { st.param.b32 [value], 42; ret; })");
    CUlinkState linker;
    void* linked;
    OK(cuLinkCreate(0, nullptr, nullptr, &linker));
    for (std::string* text : {&caller, &callee})
        OK(cuLinkAddData(linker, CU_JIT_INPUT_PTX, text->data(), text->size() + 1, "text", 0, nullptr, nullptr));
    OK(cuLinkAddFile(linker, CU_JIT_INPUT_FATBINARY, image, 0, nullptr, nullptr));
    OK(cuLinkComplete(linker, &linked, nullptr));
    OK(cuModuleLoadData(&module, linked));
    OK(cuLinkDestroy(linker));
    long long out = zeroed();
    launch("ask", {}, {out});
    launch("add", {}, {out, 1});

    char log[200];
    CUjit_option keys[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void* values[] = {log, (void*)sizeof log};
    CUresult code = cuModuleLoadDataEx(&module, (header + std::string(".entry (")).c_str(), 2, keys, values);
    printf("%d %d %d", fetch(out), code, log[0] != 0);
}

static long long freed(size_t bytes) {
    long long address = zeroed(bytes);
    OK(cuMemFree(address));
    return address;
}

static void peer(bool enabled) {
    long long far = zeroed();
    CUcontext owner;
    OK(cuCtxGetCurrent(&owner));
    use_device(1);
    if (enabled) OK(cuCtxEnablePeerAccess(owner, 0));
    store(far, 0);
}

static void deep(size_t stack) {
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, stack));
    outcome("recurse", {}, {zeroed(), 200});
}

static void callback_after_fault() {
    static volatile int status = -1;
    volatile int* open = pinned();
    OK(cuStreamWaitValue32(nullptr, (CUdeviceptr)open, 1, CU_STREAM_WAIT_VALUE_EQ));
    launch("stop", {});
    OK(cuStreamAddCallback(nullptr, [](CUstream, CUresult code, void*) { status = code; }, nullptr, 0));
    *open = 1;
    while (status < 0) usleep(100);
    printf("%d", status);
}

static void fault_without_a_wait() {
    launch("stop", {});
    CUresult code;
    for (CUdeviceptr address; !(code = cuMemAlloc(&address, 4));) usleep(1000);
    printf("%d", code);
}

static int on_host;

static const std::map<std::string, void (*)()> SCENES = {
    {"variables", variables},
    {"streams", streams},
    {"endless", endless},
    {"printing", printing},
    {"heap", heap},
    {"cooperative", cooperative},
    {"graph", graph},
    {"link", linking},
    {"past-end", [] { store(zeroed(4000), 1000); }},
    {"freed-small", [] { zeroed(), store(freed(4000), 0); }},
    {"peer", [] { peer(true); }},
    {"big-stack", [] { deep(64 << 10); }},
    {"wild", [] { long long first = zeroed(); zeroed(64 << 20), store(first, 1 << 20); }},
    {"before", [] { store(zeroed(), -1); }},
    {"null", [] { store(0, 0); }},
    {"host", [] { store((long long)&on_host, 0); }},
    {"freed-large", [] { zeroed(), store(freed(4 << 20), 0); }},
    {"no-peer", [] { peer(false); }},
    {"misaligned", [] { store(zeroed(8) + 2, 0); }},
    {"small-stack", [] { deep(1024); }},
    {"shared", [] { outcome("index_shared", {1, 32}, {zeroed(), 100000}); }},
    {"assert", [] { outcome("require_first", {1, 8}, {5}); }},
    {"trap", [] { outcome("stop", {}, {}); }},
    {"deadlock", [] { outcome("wait_apart", {1, 64}, {}); }},
    {"callback-after-fault", callback_after_fault},
    {"fault-without-a-wait", fault_without_a_wait},
    {"nothing", [] { printf("%d", function("add") != nullptr); }},
    {"texture", [] { printf("so far"), outcome("sample", {}, {zeroed(), 0}); }},
    {"array", [] { CUarray array; cuArrayGetPlane(&array, nullptr, 0); }},
    {"export-table", [] { const void* table; CUuuid id = {}; cuGetExportTable(&table, &id); }},
};

int main(int count, char** arguments) {
    image = arguments[1];
    if (CUresult code = cuInit(0)) return printf("%d", code), 0;
    if (count > 3) {
        bool enabled = true;
        unsigned flags = CU_COREDUMP_SKIP_ABORT;
        size_t sizes[] = {sizeof enabled, sizeof flags, strlen(arguments[3]) + 1};
        OK(cuCoredumpSetAttributeGlobal(CU_COREDUMP_ENABLE_ON_EXCEPTION, &enabled, &sizes[0]));
        OK(cuCoredumpSetAttributeGlobal(CU_COREDUMP_GENERATION_FLAGS, &flags, &sizes[1]));
        OK(cuCoredumpSetAttributeGlobal(CU_COREDUMP_FILE, arguments[3], &sizes[2]));
    }
    use_device(0);
    SCENES.at(arguments[2])();
}

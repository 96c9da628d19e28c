"""Asks NVML about the cards before it starts CUDA, as pynvml does, and again afterwards."""

import json
import os
import uuid
from ctypes import CDLL, RTLD_GLOBAL, byref, c_uint, c_uint64, c_void_p, create_string_buffer

nvml = CDLL("libnvidia-ml.so.1", RTLD_GLOBAL)


def numbers(call, *arguments, kind=c_uint, count=1):
    out = (kind * count)()
    assert call(*arguments, out) == 0
    return list(out)


def text(call, *arguments):
    out = create_string_buffer(96)
    assert call(*arguments, out, len(out)) == 0
    return out.value.decode()


def handle(call, key):
    return c_void_p(*numbers(call, key, kind=c_uint64))


def usage(card):
    count, processes = c_uint(1), (c_uint64 * 3)()
    assert nvml.nvmlDeviceGetComputeRunningProcesses_v3(card, byref(count), processes) == 0
    return {
        "memory": numbers(nvml.nvmlDeviceGetMemoryInfo, card, kind=c_uint64, count=3),
        "process": [processes[0] == os.getpid(), processes[1]] if count.value else None,
        "utilisation": numbers(nvml.nvmlDeviceGetUtilizationRates, card, count=2),
    }


seen = {"too early": nvml.nvmlDeviceGetCount_v2(byref(c_uint()))}
assert nvml.nvmlInit_v2() == 0
cards = [handle(nvml.nvmlDeviceGetHandleByIndex_v2, index) for index in range(*numbers(nvml.nvmlDeviceGetCount_v2))]
major, minor = c_uint(), c_uint()
assert nvml.nvmlDeviceGetCudaComputeCapability(cards[0], byref(major), byref(minor)) == 0
seen |= {
    "names": [text(nvml.nvmlDeviceGetName, card) for card in cards],
    "capability": [major.value, minor.value],
    "versions": [text(nvml.nvmlSystemGetDriverVersion), *numbers(nvml.nvmlSystemGetCudaDriverVersion_v2)],
    "past the last": nvml.nvmlDeviceGetHandleByIndex_v2(len(cards), byref(c_void_p())),
    "no room": nvml.nvmlDeviceGetName(cards[0], create_string_buffer(4), 4),
    "temperature": nvml.nvmlDeviceGetTemperature(cards[0], 0, byref(c_uint())),
    "before": [usage(card) for card in cards],
}

from driver import allocate, cuda, new_context, ok  # noqa: E402

new_context()
memory = allocate(4 << 20)
identity, bus = create_string_buffer(16), create_string_buffer(32)
ok(cuda.cuDeviceGetUuid(identity, 0))
ok(cuda.cuDeviceGetPCIBusId(bus, len(bus), 0))
same = [
    handle(nvml.nvmlDeviceGetHandleByUUID, f"GPU-{uuid.UUID(bytes=identity.raw)}".encode()),
    handle(nvml.nvmlDeviceGetHandleByPciBusId_v2, bus),
]
seen["device 0"] = [numbers(nvml.nvmlDeviceGetIndex, card)[0] for card in same]
seen["after"] = [usage(card) for card in cards]
print(json.dumps(seen))
# A mistake, which shows that the calls are still recorded.
cuda.cuMemFree_v2(c_uint64(memory.value + 4))

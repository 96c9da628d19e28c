"""Opens NVRTC by its path, as `cuda.core` does: `nvrtc_by_path.py LIBRARY fault|log`."""

import sys
from ctypes import CDLL, addressof, byref, c_char_p, c_size_t, c_void_p, create_string_buffer

nvrtc = CDLL(sys.argv[1])
COUNT = b"""extern "C" __global__ void count(int* crowd) {
    crowd[threadIdx.x] += 1;
}
"""


def compile_for(part, text):
    program, size = c_void_p(), c_size_t()
    assert nvrtc.nvrtcCreateProgram(byref(program), text, b"cells.cu", 0, None, None) == 0
    nvrtc.nvrtcCompileProgram(program, 1, (c_char_p * 1)(b"-arch=sm_90"))
    assert getattr(nvrtc, f"nvrtcGet{part}Size")(program, byref(size)) == 0
    out = create_string_buffer(size.value)
    assert getattr(nvrtc, f"nvrtcGet{part}")(program, out) == 0
    return out.raw


if sys.argv[2] == "log":
    print([compile_for("ProgramLog", text) for text in [b"first", b"second"]])
else:
    from driver import allocate, cuda, made, new_context, ok

    cubin = compile_for("CUBIN", COUNT)
    print(cubin[1:4].decode(), flush=True)
    new_context()
    kernel = made(cuda.cuLibraryGetKernel, made(cuda.cuLibraryLoadData, cubin, None, None, 0, None, None, 0), b"count")
    crowd = allocate(64)
    ok(cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, (c_void_p * 1)(addressof(crowd)), None))
    cuda.cuCtxSynchronize()

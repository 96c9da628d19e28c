"""The driver through ctypes, as a Python binding calls it."""

from ctypes import CDLL, byref, c_uint64

cuda = CDLL("libcuda.so.1")


def ok(code):
    assert code == 0, code


def made(call, *arguments):
    """The handle or address that a call gives through its first argument."""
    out = c_uint64()
    ok(call(byref(out), *arguments))
    return out


def new_context():
    ok(cuda.cuInit(0))
    return made(cuda.cuCtxCreate_v2, 0, 0)


def allocate(size):
    return made(cuda.cuMemAlloc_v2, c_uint64(size))

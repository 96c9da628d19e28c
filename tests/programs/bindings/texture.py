"""Makes a texture of floats: `texture.py OFFSET BYTES` or `texture.py OFFSET WIDTH HEIGHT PITCH [FILTER]`."""

import struct
import sys
from ctypes import byref, c_uint64

from driver import allocate, cuda, new_context

LINEAR, PITCHED, FLOAT = 2, 3, 0x20
offset, *sizes = map(int, sys.argv[1:])
width, height, pitch, filtering = [*sizes, 0, 0, 0][:4]
new_context()
kind, address = LINEAR if len(sizes) == 1 else PITCHED, allocate(4 << 20).value + offset
resource = struct.pack("IQIIQQQ96x", kind, address, FLOAT, 1, width, height, pitch)
print(cuda.cuTexObjectCreate(byref(c_uint64()), resource, struct.pack("12xI88x", filtering), None))

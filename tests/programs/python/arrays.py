"""Arrays in all sorts of variables, and then a fault. The argument says what the program is doing when it comes."""

import collections
import os
import struct
import sys
import time

import gpu_culprit
import minigpu
from minigpu import Tensor

minigpu.register()


def numbers(first, count=12):
    return Tensor(struct.pack(f"{count}f", *range(first, first + count)), "float32", 4, [count])  # @allocated


def forbidden(*_):
    os._exit(99)


class Guarded(type):
    __hash__ = __eq__ = forbidden


class Hostile(list, metaclass=Guarded):
    __getattribute__ = __iter__ = __repr__ = __len__ = __bool__ = __getitem__ = forbidden
    __class__ = lazy = property(forbidden)


class Layer:
    __slots__ = ("weight", "unset")


class Model:
    def __init__(self):
        self.embed, self.itself = Layer(), self
        self.embed.weight = numbers(100)

    def forward(self, batch):
        labels = numbers(200)
        labels.poke(1 << 40)  # @launch
        if sys.argv[1] == "holding":
            minigpu.holding.cuCtxSynchronize()
        elif sys.argv[1] == "waiting":
            minigpu.driver.cuCtxSynchronize()
        while sys.argv[1] == "launching" and minigpu.holding.cuStreamQuery(None) in (0, 600):
            pass
        while sys.argv[1] == "loading" and minigpu.load_again() == 0 and not os.path.exists("case/arrays/labels.npy"):
            pass
        while sys.argv[1] == "computing" and not os.path.exists("case/arrays/labels.npy"):
            time.process_time()
        return labels


class Foreign:
    def __init__(self, tensor):
        self.__cuda_array_interface__ = {"typestr": "<f4", "shape": (2, 6), "data": (tensor.address, False)}


model = Model()
hostile = Hostile([numbers(300)])
hostile.hidden = numbers(400)
state = {"pair": collections.namedtuple("Pair", "left right")(numbers(500), 1)}
base = numbers(600)
transposed = Tensor(base, "float32", 4, [4, 3], [4, 16])
backwards = Tensor(base, "float32", 4, [3], [-8], offset=44)
repeated = Tensor(base, "float32", 4, [2, 2], [0, 4])
brain = Tensor(bytes([0x80, 0x3F, 0x20, 0xC0]), "bfloat16", 2, [2])
tiny = Tensor(bytes([0x38, 0xFE]), "float8_e4m3fn", 1, [2])
odd = Tensor(bytes(range(6)), "float24", 3, [2])
unlabelled = gpu_culprit.name(numbers(700), "by hand")
gpu_culprit.name(Foreign(numbers(800)), "foreign")
gpu_culprit.name([1, 2], "no array")
labels = model.forward(None)

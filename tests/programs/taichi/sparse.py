"""Pointer, bitmasked and dynamic fields on Taichi's CUDA backend, checked against Python's sets."""

import numpy as np
import taichi as ti

ti.init(arch=ti.cuda, enable_fallback=False, offline_cache=False)

SIDE = 128
TILE = 8
POINTS = 500
LISTS = 7

hits = ti.field(ti.i32)
tiles = ti.root.pointer(ti.ij, SIDE // TILE)
tiles.bitmasked(ti.ij, TILE).place(hits)

members = ti.field(ti.i32)
ti.root.dense(ti.i, LISTS).dynamic(ti.j, POINTS, chunk_size=16).place(members)
lengths = ti.field(ti.i32, shape=LISTS)


@ti.kernel
def scatter(points: ti.types.ndarray(dtype=ti.i32, ndim=2)):
    for p in range(POINTS):
        hits[points[p, 0], points[p, 1]] += 1


@ti.kernel
def totals() -> ti.types.vector(3, ti.i32):
    active_tiles, active_cells, total = 0, 0, 0
    for _i, _j in tiles:
        active_tiles += 1
    for i, j in hits:
        active_cells += 1
        total += hits[i, j]
    return ti.Vector([active_tiles, active_cells, total])


@ti.kernel
def drop_left_half():
    for i, j in tiles:
        if i < SIDE // TILE // 2:
            ti.deactivate(tiles, [i, j])


@ti.kernel
def deal():
    for p in range(POINTS):
        members[p % LISTS].append(p)
    for i in lengths:
        lengths[i] = members[i].length()


def expect_totals(points: np.ndarray) -> None:
    cells = {(x, y) for x, y in points.tolist()}
    expected = [len({(x // TILE, y // TILE) for x, y in cells}), len(cells), len(points)]
    np.testing.assert_array_equal(totals().to_numpy(), expected)
    counts = np.zeros((SIDE, SIDE), np.int32)
    np.add.at(counts, (points[:, 0], points[:, 1]), 1)
    np.testing.assert_array_equal(hits.to_numpy(), counts)


def check_tiles() -> None:
    points = np.random.default_rng(3).integers(20, 100, (POINTS, 2), dtype=np.int32)
    scatter(points)
    expect_totals(points)
    drop_left_half()
    kept = points[points[:, 0] >= SIDE // 2]
    expect_totals(kept)
    # The freed tiles are used again, and must come back empty.
    scatter(points)
    expect_totals(np.concatenate([kept, points]))


def check_lists() -> None:
    deal()
    for i, (row, length) in enumerate(zip(members.to_numpy(), lengths.to_numpy())):
        np.testing.assert_array_equal(np.sort(row[:length]), np.arange(i, POINTS, LISTS))


check_tiles()
check_lists()
print("ok")

"""Particles on springs, from rest. With "stiff", one spring gets too stiff for the time step at step 100."""

import sys

import taichi as ti

ti.init(arch=ti.cuda, default_fp=ti.f64)
N, STEP = 500, 0.1
Particle = ti.types.struct(kind=int, x=ti.math.vec2, v=ti.math.vec2, stiffness=float)
particles, crowd, visits = Particle.field(shape=N), ti.field(int, (16, 16)), ti.field(int, 16)


@ti.kernel
def start():
    for p in particles:
        particles[p].x, particles[p].stiffness = [p / (2 * N), 0.25], 1


@ti.kernel
def pull(extra: float):
    for p in particles:
        particles[p].v -= STEP * (particles[p].stiffness + (extra if p == 321 else 0)) * particles[p].x


@ti.kernel
def move():
    for p in particles:
        particles[p].x += STEP * particles[p].v


@ti.func
def enter(cell):
    crowd[cell] += 1


@ti.func
def visit(p):
    enter(int(particles[p].x * 8 + 8))


@ti.kernel
def count():
    for p in particles:
        if ti.static("assert" in sys.argv):
            assert -1 < particles[p].x[0] < 1 and -1 < particles[p].x[1] < 1, f"it is at {particles[p].x[0]}"
        visit(p)


@ti.kernel
def count_columns():
    for p in particles:
        visits[int(particles[p].x[0] * 8 + 8)] += 1


@ti.kernel
def look_right():
    for column in visits:
        visits[column] = visits[column + 1]


def simulate():
    for step in range(1, 131):
        if step == 100 and "assign" in sys.argv:
            particles[7].stiffness = 1e5
        pull(1e4 if step >= 100 and "stiff" in sys.argv else 0)
        move()
        if "count" in sys.argv and step % 3 == 0:
            count()
            count_columns()


start()
simulate()
if "look" in sys.argv:
    look_right()
ti.sync()

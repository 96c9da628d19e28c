"""What the adapters need to know of the operating system."""

LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")


def library_file(name: str) -> str:
    return f"lib{name}.so"


def is_loaded(name: str) -> bool:
    with open("/proc/self/maps", errors="replace") as maps:
        return any(f"/{library_file(name)}" in line for line in maps)

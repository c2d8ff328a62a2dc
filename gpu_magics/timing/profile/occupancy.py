"""Theoretical occupancy: the share of an SM's threads that a kernel's launch shape lets it fill."""

from math import ceil

from gpu_magics.cuda.hardware import Hardware

_REGISTER_UNIT = 256  # a warp's registers come in multiples of this


def occupancy(gpu: Hardware, threads: int, registers: int, shared: int) -> float:
    """`threads` and `shared` bytes are per block, and `registers` is per thread."""
    warps = ceil(threads / gpu.warp_size)
    limits = [gpu.blocks_per_sm, gpu.threads_per_sm // gpu.warp_size // warps]
    if registers:
        partitions = 2 if gpu.capability == (6, 0) else 4  # all registers of a warp are in one partition
        per_warp = ceil(registers * gpu.warp_size / _REGISTER_UNIT) * _REGISTER_UNIT
        limits.append(gpu.registers_per_sm // partitions // per_warp * partitions // warps)
    if per_block := shared + gpu.reserved_shared_per_block:
        unit = 128 if gpu.capability >= (8, 0) else 256
        limits.append(gpu.shared_per_sm // (ceil(per_block / unit) * unit))
    return min(limits) * warps * gpu.warp_size / gpu.threads_per_sm

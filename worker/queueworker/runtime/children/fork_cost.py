"""Arranging the template's memory so that a fork has less to copy."""

import ctypes
import mmap
from pathlib import Path

from queueworker.units import MIB

_SMALLEST_BLOCK = 32
_MOST_TO_FILL = 4 * MIB  # the smallest holes are filled first, and large ones do no harm

_HUGE_PAGE = mmap.PAGESIZE * (mmap.PAGESIZE // 8)  # what one page of 8-byte entries maps: usually 2 MiB
_MADV_COLLAPSE = 25
_LEAST_IN_USE = 0.9  # a huge page takes its whole size, however little of it is used
_LARGEST_REGION = 2**34  # anything larger is address space that an allocator has only reserved

_libc = ctypes.CDLL(None)


class _Figures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("others", ctypes.c_size_t * 8), ("free", ctypes.c_size_t), ("free_at_the_end", ctypes.c_size_t))


def fill_heap_holes() -> None:
    """An import leaves thousands of small holes in malloc's heap, each on another page. It needs glibc 2.33.

    malloc uses those first, and a fork that writes into one has to copy its whole page. That made a job's first
    connection to PostgreSQL copy 1,400 pages. With the holes filled, a fork's allocations lie side by side.
    """
    if read_figures := getattr(_libc, "mallinfo2", None):
        read_figures.restype = _Figures
        figures = read_figures()
        for _ in range(min(figures.free - figures.free_at_the_end, _MOST_TO_FILL) // _SMALLEST_BLOCK):
            _libc.malloc(ctypes.c_size_t(1))


def gather_into_huge_pages() -> None:
    """A fork copies a table entry for each page, and a huge page needs one entry in place of 512.

    A child that writes to one still copies only a small page. Linux before 6.1 refuses, which does no harm.
    """
    pages = ctypes.create_string_buffer(_HUGE_PAGE // mmap.PAGESIZE)
    size = ctypes.c_size_t(_HUGE_PAGE)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, inode, *_ = line.split()
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if permissions != b"rw-p" or inode != b"0" or end - start > _LARGEST_REGION:
            continue
        for address in map(ctypes.c_void_p, range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE)):
            if _libc.mincore(address, size, pages) == 0 and pages.raw.count(1) >= _LEAST_IN_USE * len(pages):
                _libc.madvise(address, size, _MADV_COLLAPSE)

"""One-line last words of the C and C++ runtimes, allocators and loaders, as a table."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ....evidence import Evidence
from ...log import Block
from ...pieces import Opener, Piece, Role, opens
from ...wording import PATH


@dataclass(frozen=True)
class Message:
    kind: str
    cues: str
    #: The match is the message, or its group `text` where there is one.
    pattern: str
    role: Role = Role.MESSAGE

    def read(self, match: re.Match[str], block: Block) -> Piece:
        return Piece(self.role, Evidence(kind=self.kind, message=match.groupdict().get("text") or match[0]))


_ALLOCATOR = (
    r"(?:free|malloc|realloc|calloc|munmap_chunk|mremap_chunk|malloc_consolidate"
    r"|_?int_\w{1,20}|tcache_\w{1,20})"
)

MESSAGES = (
    # assert() in glibc, musl and macOS; then libstdc++, libc++, GLib, Arrow and protobuf
    Message("heap-corruption", "malloc", r"malloc\.c:\d+:? (?:\(\w+\)|\w+): [Aa]ssertion .*"),
    Message("heap-corruption", "glibc", r"Fatal glibc error: malloc.*"),
    Message("check-failed", "glibc", r"Fatal glibc error: .*"),
    Message("check-failed", "Assertion", rf"{PATH}:\d+: (?:.{{0,1000}}?: )?Assertion [`'‘].*"),
    Message("check-failed", "Assertion", r"Assertion failed: .{1,2000}(?:, line \d+\.|: \d+\))$"),
    Message("check-failed", "assertion", rf"{PATH}:\d+: (?:libc\+\+ Hardening )?assertion .{{1,1000}} failed.*"),
    Message("check-failed", "assertion", r"ERROR:\S{1,500}:\d+:\w{1,200}: assertion failed.*"),
    Message("check-failed", "Check", rf"{PATH}\.(?:cc|cpp|cu|h):\d+: +Check failed: .*"),
    Message("check-failed", "libprotobuf", r"\[libprotobuf FATAL \S{1,500}\] (?P<text>.+)"),
    Message("pure-virtual", "virtual", r"pure virtual method called|Pure virtual function called!?"),
    Message("pure-virtual", "virtual", r"deleted virtual method called|Deleted virtual function called!?"),
    Message("abort", "terminate", r"terminate called (?:without an active exception|recursively)", Role.AFTERWORD),
    Message("abort", "terminating", r"libc\+\+abi(?:\.dylib)?: terminating$", Role.AFTERWORD),
    Message("abort", "rethrown", r"FATAL: exception not rethrown"),
    # Allocators: glibc before and since 2.26, macOS, tcmalloc, jemalloc
    Message("heap-corruption", "Error", r"Error in [`'][^']{0,500}': (?P<text>.{1,200}?)(?:: 0x\w+)? \*\*\*"),
    Message("heap-corruption", "glibc", r"glibc detected \*\*\* (?:\S{1,500}: )??(?P<text>\w+[( ].{1,200}?): 0x"),
    Message("heap-corruption", "corruption", r"double free or corruption \([\w! ]{1,20}\)"),
    Message("heap-corruption", "corrupted", r"corrupted (?:double-linked list|size vs\. prev_size).{0,40}$"),
    Message(
        "heap-corruption",
        "invalid corrupted corruption unaligned double mismatching smallbin largebin chunks",
        rf"\b{_ALLOCATOR}\(\): (?:invalid|corrupt|memory corr|unaligned|double free|mismatching"
        r"|too many chunks|smallbin|largebin|unsorted).{0,80}$",
    ),
    Message(
        "heap-corruption",
        "malloc",
        r"malloc: (?:\*\*\* )?(?P<text>(?:error for object|Incorrect checksum|Heap corruption|[Dd]ouble free"
        r"|Corruption (?:of|at)|Non-aligned pointer).*)",
    ),
    Message("heap-corruption", "Attempt", r"Attempt to (?:free|realloc) invalid pointer:? 0x\w+"),
    Message("abort", "detected", r"\*\*\* (?:stack smashing|buffer overflow) detected \*\*\*(?:: .{0,300})?"),
    Message("abort", "longjmp", r"\*\*\* longjmp causes uninitialized stack frame \*\*\*"),
    Message("abort", "LLVM", r"LLVM ERROR: .+"),
    Message("abort", "Qt", r"This application failed to start because .{0,40}Qt platform plugin[^.]{0,100}"),
    Message("out-of-memory", "Killed", r"[Oo]ut of memory: Killed process \d+ \([^)]{0,100}\)"),
    # The dynamic loader, when it ends a process
    Message("load-error", "loading", r"error while loading shared libraries: (?P<text>.+)"),
    Message("load-error", "lookup relocation", r"(?:symbol lookup|relocation) error: (?P<text>\S{1,500}: .+)"),
    Message("load-error", "required", rf"{PATH}: version [`'][\w.]{{1,50}}' not found \(required by .*"),
    Message("load-error", "dyld", r"dyld(?:\[\d+\])?: (?P<text>(?:Library not loaded|Symbol not found): .+)"),
    Message("load-error", "ld", r"Inconsistency detected by ld\.so: .+"),
    Message("load-error", "MKL", r"(?i:Intel (?:one)?MKL) FATAL ERROR: Cannot load .+"),
    # Libraries that call exit()
    Message("exit", "libgomp", r"libgomp: (?:Thread creation failed|Out of memory).*"),
)


@opens("implemented", r"Class \S{1,200} is implemented in both (/.{1,1000}?)(?: \(0x\w+\))? and (/\S{1,1000})")
def _objc_clash(match: re.Match[str], block: Block) -> Piece:
    pair = (match[1], match[2].rstrip("."))
    return Piece(Role.CONTEXT, Evidence(clashes=(pair,), libraries=pair))


@opens("OMP", r"OMP: Error #15: Initializing (\S{1,300}), but found (\S{1,300}) already initialized\.?")
def _openmp_clash(match: re.Match[str], block: Block) -> Piece:
    return Piece(Role.MESSAGE, Evidence(kind="abort", message=match[0], clashes=((match[1], match[2]),)))


OPENERS = (
    *(Opener(message.cues, re.compile(message.pattern), message.read) for message in MESSAGES),
    _objc_clash,
    _openmp_clash,
)

"""The platforms that have packages, and which of them an executable is for."""

import struct
import sys
from dataclasses import dataclass
from pathlib import Path

PT_INTERP = 3


@dataclass(frozen=True)
class Platform:
    rust_target: str
    # The end of the archive's name, which the metadata for `cargo binstall` repeats.
    archive: str
    wheel_tags: tuple[str, ...]
    npm_os: str
    npm_cpu: str

    @property
    def is_windows(self) -> bool:
        return self.npm_os == "win32"

    @property
    def executable_name(self) -> str:
        return "tenure.exe" if self.is_windows else "tenure"

    @property
    def npm_package(self) -> str:
        return f"tenure-{self.npm_os}-{self.npm_cpu}"


def linux(machine: str, npm_cpu: str) -> Platform:
    tags = (f"manylinux_2_17_{machine}", f"musllinux_1_1_{machine}")
    return Platform(f"{machine}-unknown-linux-musl", f"{machine}-linux", tags, "linux", npm_cpu)


# By the machine number in an ELF header.
LINUX = {62: linux("x86_64", "x64"), 183: linux("aarch64", "arm64")}
MACOS = Platform("aarch64-apple-darwin", "aarch64-macos", ("macosx_11_0_arm64",), "darwin", "arm64")
WINDOWS = Platform("x86_64-pc-windows-gnu", "x86_64-windows", ("win_amd64",), "win32", "x64")


def platform_of(path: Path) -> Platform:
    content = path.read_bytes()
    if content.startswith(b"\x7fELF\x02\x01") and number_at(content, 18, 2) in LINUX:
        require_static_musl(path, content)
        return LINUX[number_at(content, 18, 2)]
    # The magic number of a 64-bit Mach-O file, and the CPU type of arm64.
    if content.startswith(b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01"):
        return MACOS
    # The DOS header points to the signature of a PE file, which the machine number of x86-64 follows.
    if content.startswith(b"MZ") and content.startswith(b"PE\0\0\x64\x86", number_at(content, 60, 4)):
        return WINDOWS
    sys.exit(f"{path} is no executable for a platform that has packages: build it with scripts/build-release")


def number_at(content: bytes, offset: int, size: int) -> int:
    return int.from_bytes(content[offset : offset + size], "little")


def require_static_musl(path: Path, elf: bytes) -> None:
    """The packages promise to run with any C library, so this refuses an executable that needs one."""
    (table,), (size, count) = struct.unpack_from("<Q", elf, 32), struct.unpack_from("<HH", elf, 54)
    if any(number_at(elf, table + size * index, 4) == PT_INTERP for index in range(count)):
        sys.exit(f"{path} is linked dynamically: build it with scripts/build-release")
    # Only glibc's start-up code has this section. The notices do not cover glibc, which is under the LGPL.
    if b".note.ABI-tag\0" in elf:
        sys.exit(f"{path} contains glibc: build it with scripts/build-release")

#!/usr/bin/env python3
"""Looks into each package that packaging/build has made, without running it.

    inspect_packages.py DIST

The executables for macOS and Windows take llvm-objdump.
"""

import hashlib
import json
import re
import struct
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# By the end of an archive's name: Rust's target, the end of the wheel's name, and npm's names.
PLATFORMS = {
    "x86_64-linux": ("x86_64-unknown-linux-musl", "musllinux_1_1_x86_64", "linux", "x64"),
    "aarch64-linux": ("aarch64-unknown-linux-musl", "musllinux_1_1_aarch64", "linux", "arm64"),
    "aarch64-macos": ("aarch64-apple-darwin", "macosx_11_0_arm64", "darwin", "arm64"),
    "x86_64-windows": ("x86_64-pc-windows-gnu", "win_amd64", "win32", "x64"),
}
NOTICE_WORDS = ["The Rust Project Developers", "Permission is hereby granted, free of charge", "TERMS AND CONDITIONS"]
RUNTIME_WORDS = {"linux": ["Rich Felker", "LLVM Exceptions to the Apache 2.0"], "macos": [], "windows": ["mingw-w64"]}
# Every Windows 10 has these, and the sets named api-ms-win-*.
WINDOWS_LIBRARIES = {"advapi32", "bcryptprimitives", "iphlpapi", "kernel32", "msvcrt", "ntdll", "userenv", "ws2_32"}

# The mode and the content of each file.
Files = dict[str, tuple[int, bytes]]


def require(holds: object, problem: str) -> None:
    if not holds:
        sys.exit(f"inspect_packages: {problem}")


def files_of(package: Path) -> Files:
    if package.suffix in (".zip", ".whl"):
        with zipfile.ZipFile(package) as zipped:
            return {it.filename: (it.external_attr >> 16, zipped.read(it)) for it in zipped.infolist()}
    with tarfile.open(package) as tar:
        return {it.name: (it.mode, file.read()) for it in tar if (file := tar.extractfile(it))}


def only(files: Files, ending: str) -> tuple[int, bytes]:
    found = [file for name, file in files.items() if name.endswith(ending)]
    require(len(found) == 1, f"there are {len(found)} files named *{ending}")
    return found[0]


def check_notices(notices: str, target: str, system: str) -> None:
    tree = ["cargo", "tree", "--quiet", "--locked", "--package=tenure", "--edges=normal,no-proc-macro", "--prefix=none"]
    for line in subprocess.check_output([*tree, f"--target={target}"], cwd=ROOT, text=True).splitlines():
        name, version = line.split()[:2]
        require(name.startswith("tenure") or f"\n{name} {version[1:]} (" in notices, f"the notices leave out {name}")
    for words in NOTICE_WORDS + RUNTIME_WORDS[system]:
        require(words in notices, f"the notices lack the words '{words}'")


def headers_of(executable: bytes, *options: str) -> str:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(executable)
        return subprocess.check_output(["llvm-objdump", "--private-headers", *options, file.name], text=True)


def check_elf(elf: bytes, machine: str) -> None:
    """An AArch64 kernel may have pages of 64 KiB, and can't map a segment that is aligned to less."""
    (table,), (size, count) = struct.unpack_from("<Q", elf, 32), struct.unpack_from("<HH", elf, 54)
    for index in range(count):
        kind, *_, alignment = struct.unpack_from("<IIQQQQQQ", elf, table + size * index)
        require(kind != 1 or alignment >= (65536 if machine == "aarch64" else 4096), "a segment is badly aligned")


def check_macho(macho: bytes) -> None:
    headers = headers_of(macho, "--macho")
    require(re.search(r"minos 11\.0\b", headers), "it is not for macOS 11, as the wheel's name says")
    require(re.search(r"__mod_init_func|__init_offsets", headers), "it has no constructor, so no guard can start")
    for library in re.findall(r"^ +name (\S+)", headers, re.MULTILINE):
        require(library.startswith(("/usr/lib/", "/System/Library/")), f"it needs {library}")
    signature = re.search(r"LC_CODE_SIGNATURE\n.*\n +dataoff (\d+)", headers)
    require(signature, "it is not signed")
    check_signature(macho, int(signature[1]) if signature else 0)


def check_signature(macho: bytes, start: int) -> None:
    """Apple silicon kills a program with a page that does not fit its signature, as after a careless strip."""
    directory = macho[macho.index(b"\xfa\xde\x0c\x02", start) :]
    hashes_at, _, _, pages, limit, _, _, _, page_bits = struct.unpack_from(">IIIIIBBBB", directory, 16)
    require(limit == start and pages << page_bits >= limit, "the signature does not cover the whole file")
    for page in range(pages):
        content = macho[page << page_bits : min((page + 1) << page_bits, limit)]
        require(directory.startswith(hashlib.sha256(content).digest(), hashes_at + 32 * page), "a page is not signed")


def check_pe(pe: bytes) -> None:
    libraries = re.findall(r"dll name: (\S+)\.dll", headers_of(pe).lower())
    require(libraries, "no library was found")
    for library in libraries:
        require(library in WINDOWS_LIBRARIES or library.startswith("api-ms-win-"), f"it needs {library}.dll")


def path_for_binstall(archive: Path, version: str, machine: str, system: str) -> str:
    """Returns where `cargo binstall` looks for the executable, if it would fetch this archive."""
    manifest = tomllib.loads((ROOT / "crates/tenure/Cargo.toml").read_text())
    templates = manifest["package"]["metadata"]["binstall"]["overrides"][f'cfg(target_os = "{system}")']
    url, path = (
        str(templates[key]).replace("{ version }", version).replace("{ target-arch }", machine)
        for key in ("pkg-url", "bin-dir")
    )
    require(url.endswith(f"/{archive.name}"), f"cargo binstall would fetch {url}")
    return path


def inspect(dist: Path, archive: Path, version: str, platform: str) -> str:
    """Returns the name of the platform's npm package."""
    target, wheel_tag, npm_os, npm_cpu = PLATFORMS[platform]
    machine, system = platform.split("-")
    name, npm_name = "tenure.exe" if system == "windows" else "tenure", f"tenure-{npm_os}-{npm_cpu}"
    in_archive, in_npm = files_of(archive), files_of(dist / f"{npm_name}-{version}.tgz")
    [wheel] = dist.glob(f"*{wheel_tag}.whl")
    _, executable = only(in_archive, path_for_binstall(archive, version, machine, system))
    for files, folder in [(in_archive, "bin"), (files_of(wheel), "scripts"), (in_npm, "bin")]:
        mode, content = only(files, f"/{folder}/{name}")
        require(content == executable and mode & 0o777 == 0o755, "the packages do not carry the same executable")
        check_notices(only(files, "/THIRD-PARTY-NOTICES")[1].decode(), target, system)
    manifest = json.loads(only(in_npm, "/package.json")[1])
    require((manifest["os"], manifest["cpu"]) == ([npm_os], [npm_cpu]), f"{npm_name} is for another platform")
    if system == "linux":
        check_elf(executable, machine)
    elif system == "macos":
        check_macho(executable)
    else:
        check_pe(executable)
    print(f"{platform}: inspected, {len(executable) / 1e6:.1f} MB")
    return npm_name


def main() -> None:
    dist = Path(sys.argv[1])
    [main_package] = dist.glob("tenure-[0-9]*.tgz")
    manifest = json.loads(files_of(main_package)["package/package.json"][1])
    version, expected = manifest["version"], {}
    for platform in PLATFORMS:
        for archive in dist.glob(f"tenure-{version}-{platform}.*"):
            expected[inspect(dist, archive, version, platform)] = version
    require(expected and manifest["optionalDependencies"] == expected, "the main npm package names other platforms")


if __name__ == "__main__":
    main()

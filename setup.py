"""The one thing that setup.cfg cannot say: no environment marker tells musl from glibc."""

import configparser
import platform
import sys

from setuptools import setup


def requirements_on_musl() -> list[str]:
    """pystack has no wheel for musl on AArch64, and building it takes a compiler and elfutils."""
    config = configparser.ConfigParser()
    config.read("setup.cfg", encoding="utf-8")
    lines = config["options"]["install_requires"].strip().splitlines()
    return [f'{line} and platform_machine != "aarch64"' if line.startswith("pystack") else line for line in lines]


if sys.platform == "linux" and platform.libc_ver()[0] != "glibc":
    setup(install_requires=requirements_on_musl())
else:
    setup()

"""Which releases are installed, since `make test-old` runs tests on old ones."""

from importlib import metadata

import pytest
from packaging.version import Version


def has(package, version="0"):
    try:
        return Version(metadata.version(package)).release >= Version(version).release
    except metadata.PackageNotFoundError:
        return False


def needs(package, version="0"):
    return pytest.mark.skipif(not has(package, version), reason=f"needs {package} {version}")

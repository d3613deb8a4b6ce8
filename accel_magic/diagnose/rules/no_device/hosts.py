"""What hosts, containers and the system's tools print when they have no GPU to give."""

from __future__ import annotations

from functools import partial

from accel_magic.diagnose.findings import install
from accel_magic.diagnose.needs import own_linux, own_machine
from accel_magic.diagnose.rule import Rank, Sign
from accel_magic.diagnose.rules.no_device.drivers import ATTACH

_colab = partial(
    Sign,
    title="Colab has no GPU to give this session for now",
    fixes=("try again some hours later", "until then, connect without a GPU and use the CPU"),
    source="Colab's dialogs, public reports",
)
_module = partial(Sign, source="modprobe, public reports")
_unlisted = partial(
    Sign,
    rank=Rank.WEAK,
    title="the NVIDIA driver lists no GPU",
    fixes=(
        own_machine("on a cluster, ask for a GPU in the job, such as with Slurm's `--gres=gpu:1`"),
        ATTACH,
        own_linux(
            "on your own machine, look for the driver's reason with `sudo dmesg | grep NVRM`"
        ),
    ),
)

SIGNS = (
    Sign(
        "could not select device driver",
        then=r".{0,40}gpu",
        title="Docker cannot give the container a GPU",
        fixes=(
            own_machine(
                install("install the NVIDIA Container Toolkit on the host, and restart Docker")
            ),
            "check that `nvidia-smi` works on the host",
        ),
        example='could not select device driver "" with capabilities: [[gpu]].',
        source="Docker, public bug reports",
    ),
    *(
        Sign(
            anchor,
            before=r"from daemon: ",
            title="Docker does not know NVIDIA's runtime, so the container gets no GPU",
            fixes=(
                own_machine(
                    install("install the NVIDIA Container Toolkit on the host, and restart Docker")
                ),
                own_machine("if it is installed, pass `--gpus all` in place of `--runtime=nvidia`"),
            ),
            example=f"docker: Error response from daemon: {anchor}.",
            source="Docker, public bug reports",
        )
        for anchor in (
            "unknown or invalid runtime name: nvidia",
            "Unknown runtime specified nvidia",
        )
    ),
    _colab(
        "connect to a GPU due to usage limits",
        before=r"You cannot currently ",
        example="You cannot currently connect to a GPU due to usage limits in Colab.",
    ),
    _colab(
        "No backend with GPU available",
        before=r"""(?<!["'`])""",
        example="Failed to assign a backend\nNo backend with GPU available.",
    ),
    _module(
        "could not insert 'nvidia",
        then=r"(?:_\d+)?': (?:Key was rejected by service|Required key not available)",
        rank=Rank.ROOT,
        title="Secure Boot refused the NVIDIA driver, whose signature it does not trust",
        fixes=(
            own_machine(
                install("enrol the driver's signing key with `mokutil`, or install a signed driver")
            ),
        ),
        example="modprobe: ERROR: could not insert 'nvidia': Key was rejected by service",
    ),
    _module(
        "could not insert 'nvidia",
        then=r"(?:_\d+)?': No such device",
        title="the NVIDIA driver found no card that it can drive",
        fixes=(
            own_linux("check that `lspci` lists an NVIDIA card, and that this driver supports it"),
            own_machine("if the driver was just installed, reboot"),
        ),
        example="modprobe: ERROR: could not insert 'nvidia': No such device",
    ),
    _module(
        "FATAL: Module nvidia not found",
        title="the NVIDIA driver is not installed for the running Linux kernel",
        fixes=(
            own_machine(install("install this kernel's headers, reinstall the driver, and reboot")),
            ATTACH,
        ),
        example="modprobe: FATAL: Module nvidia not found in directory /lib/modules/6.8.0",
    ),
    Sign(
        "initialize NVML: Insufficient Permissions",
        title="this user may not open the GPU",
        fixes=(
            own_linux("join the group that `ls -l /dev/nvidia*` shows, and log in again"),
            own_linux(
                "in a container under SELinux, have the host turn on `container_use_devices`"
            ),
        ),
        example="Failed to initialize NVML: Insufficient Permissions",
        source="nvidia-smi, public reports",
    ),
    _unlisted(
        "No devices were found",
        line="No devices were found",
        example="No devices were found",
        source="nvidia-smi, public bug reports",
    ),
    _unlisted(
        "base 10: 'No devices were found'",
        example="ValueError: invalid literal for int() with base 10: 'No devices were found'",
        source="GPUtil, public bug reports",
    ),
)

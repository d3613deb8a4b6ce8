"""Runs tests/guest in a Linux guest under qemu: `make test-guest`. Arguments go to pytest.

The guest has Debian's kernel, no network card, and a scratch disk as /tmp. It sees this Python and
this checkout read-only, at their usual paths. Nothing here needs root or KVM.
"""

import compileall
import lzma
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache/guest"
QEMU = "qemu-system-x86_64"
MARK = "accel_magic_guest"  # on the kernel's command line, where the tests look for it
MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "crc32c_generic", "ext4")
DISK_BYTES = 2 << 30  # sparse
TIMEOUT_S = 1200

# The serial ports carry the kernel's log, pytest's output and pytest's exit status.
INIT = """\
#!/boot/busybox sh
set -e
/boot/busybox --install -s /boot
export PATH=/boot
mkdir -p /proc /sys /dev /tmp /etc
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t devpts devpts /dev/pts
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory > /sys/fs/cgroup/cgroup.subtree_control
echo root:x:0:0::/tmp:/bin/sh > /etc/passwd
ip link set lo up
for module in /boot/modules/*; do insmod "$module"; done
mke2fs -b 4096 -i 262144 /dev/vda
mount -t ext4 /dev/vda /tmp
{layout}
stty -F /dev/ttyS1 -onlcr
status=0
{command} < /dev/null > /dev/ttyS1 2>&1 || status=$?
echo $status > /dev/ttyS2
poweroff -f -n
"""


def fetch():
    """Fill the cache with Debian's kernel, the modules that we load, and busybox."""
    print(f"Fetching a kernel into {CACHE}", flush=True)
    CACHE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE.parent) as name:
        work = Path(name)
        # Our own package lists: the system's may be stale, and only root can update them.
        (work / "lists/partial").mkdir(parents=True)
        options = [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
        options.append("-oAPT::Sandbox::User=root")  # apt's own user cannot enter this folder

        def apt(program, *words):
            return subprocess.check_output([program, *options, *words], cwd=work, text=True)

        apt("apt-get", "-qq", "update")
        image = re.search(r"linux-image-\d\S+", apt("apt-cache", "depends", "linux-image-amd64"))
        if not image:
            sys.exit("apt has no linux-image-amd64: the guest's kernel comes from Debian")
        apt("apt-get", "-qq", "download", image[0], "busybox-static")
        tree, boot = work / "tree", work / "ready/boot"
        for package in work.glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, tree], check=True)
        (boot / "modules").mkdir(parents=True)
        shutil.copy(next(tree.glob("**/bin/busybox")), boot)
        shutil.copy(next(tree.glob("boot/vmlinuz-*")), boot.with_name("vmlinuz"))
        for number, (module, code) in enumerate(modules_in_order(tree).items()):
            (boot / f"modules/{number:02}-{module}.ko").write_bytes(code)
        boot.parent.rename(CACHE)


def modules_in_order(tree):
    """The contents of `MODULES` by name, each after those that it depends on."""
    files = {path.name.partition(".")[0]: path for path in tree.rglob("*.ko*")}
    found = {}

    def add(name):
        if name in found or name not in files:  # one without a file is built in
            return
        code = files[name].read_bytes()
        code = lzma.decompress(code) if files[name].suffix == ".xz" else code
        for needed in re.search(rb"\0depends=([^\0]*)", code)[1].decode().split(","):
            add(needed)
        found[name] = code

    for name in MODULES:
        add(name)
    return found


def links_on_the_way(path):
    """Every symbolic link that is followed to reach `path`."""
    for step in [*path.parents, path]:
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            yield link
            yield from links_on_the_way(link.parent / link.readlink())


def host_files():
    """The folders that the guest shares, and the links outside them that lead into them."""
    names = ("/usr", "/bin", "/lib", "/lib64", ROOT, sys.prefix, sys.base_prefix)
    paths = [Path(name) for name in names if os.path.exists(name)]
    folders = {path.resolve() for path in paths}
    links = {link for path in [*paths, Path(sys.executable)] for link in links_on_the_way(path)}
    return [sorted(p for p in found if folders.isdisjoint(p.parents)) for found in (folders, links)]


def init_script(shares, links, arguments):
    layout = [["mkdir", "-p", *shares, *(link.parent for link in links)]]
    layout += [["ln", "-s", link.readlink(), link] for link in links]
    options = "ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose"
    for number, folder in enumerate(shares):
        layout.append(["mount", "-t", "9p", "-o", options, f"share{number}", folder])
    layout.append(["cd", ROOT])
    variables = {
        "PATH": "/usr/bin:/bin:/boot",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "PY_COLORS": str(int(sys.stdout.isatty())),
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = ["env", *(f"{name}={value}" for name, value in variables.items()), sys.executable]
    # Imports are slow under emulation, so other plugins and tests/conftest.py are left out.
    command += ["-m", "pytest", "-p", "pytest_timeout", "-p", "no:cacheprovider", "-v"]
    command += ["--confcutdir=tests/guest", "-o", "testpaths=tests/guest", *arguments]
    *lines, last = (shlex.join(map(str, words)) for words in [*layout, command])
    return INIT.format(layout="\n".join(lines), command=last)


def write_initramfs(path, init):
    tree = path.with_name("tree")
    shutil.copytree(CACHE / "boot", tree / "boot")
    (tree / "etc").mkdir()
    shutil.copy("/etc/ld.so.cache", tree / "etc")  # for a libpython in /usr/local
    (tree / "init").write_text(init)
    (tree / "init").chmod(0o755)
    names = b"\n".join(bytes(file.relative_to(tree)) for file in sorted(tree.rglob("*")))
    cpio = [CACHE / "boot/busybox", "cpio", "-o", "-H", "newc"]
    path.write_bytes(subprocess.check_output(cpio, input=names, cwd=tree))


def boot(work, arguments):
    """Run pytest in a new guest, and give its exit status, or None if it did not finish."""
    shares, links = host_files()
    write_initramfs(work / "initramfs", init_script(shares, links, arguments))
    with (work / "disk").open("wb") as disk:
        disk.truncate(DISK_BYTES)
    command = [QEMU, "-nodefaults", "-no-reboot", "-display", "none", "-nic", "none"]
    # Nehalem is the least that NumPy runs on, and newer instructions are slow to emulate.
    command += ["-accel", "tcg", "-cpu", "Nehalem", "-m", "2048"]
    # The guest's clock counts instructions, so deadlines there hold however slow the host is.
    command += ["-icount", "shift=0"]
    command += ["-kernel", CACHE / "vmlinuz", "-initrd", "initramfs"]
    # norandmaps lets qemu reuse the code that it translated for an earlier process.
    command += ["-append", f"console=ttyS0 panic=-1 mitigations=off norandmaps {MARK}"]
    command += ["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]
    command += ["-serial", "file:console", "-serial", "stdio", "-serial", "file:status"]
    for number, folder in enumerate(shares):
        share = f"local,path={str(folder).replace(',', ',,')},mount_tag=share{number}"
        command += ["-virtfs", f"{share},security_model=none,readonly=on,multidevs=remap"]
    try:
        subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, timeout=TIMEOUT_S, check=True)
    except subprocess.TimeoutExpired:
        return None
    status = (work / "status").read_text().strip()
    return int(status) if status.isdigit() else None


def main(arguments):
    if platform.machine() != "x86_64" or not all(map(shutil.which, (QEMU, "apt-get"))):
        sys.exit("The guest needs Debian on x86-64, with the package qemu-system-x86")
    if not CACHE.exists():
        fetch()
    # The guest cannot save bytecode, so each of its processes would compile this again.
    for folder in ("accel_magic", "tests/support"):
        compileall.compile_dir(ROOT / folder, quiet=1)
    with tempfile.TemporaryDirectory() as work:
        status = boot(Path(work), arguments)
        if status is None:
            console = Path(work, "console").read_text(errors="replace").splitlines()
            sys.exit(
                "\n".join([*console[-60:], "The guest did not finish. Its log ends as above."])
            )
    sys.exit(status)


if __name__ == "__main__":
    main(sys.argv[1:])

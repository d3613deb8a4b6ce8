"""Code for a cell that makes the extension look at it, and goes on only once it has."""

LOOKS = """
import glob, json, os, sys, time
ballast = []
def spin(seconds):
    end = time.time() + seconds
    while time.time() < end: sum(range(1000))
def recorded():
    for path in glob.glob(os.environ["ACCEL_MAGIC_STATE_DIR"] + "/*/record.json"):
        with open(path) as file: record = json.load(file)
        if record["processes"]["kernel"]["pid"] == os.getpid():
            return {holder["name"]: holder["bytes"] for holder in record["holders"]}
    return {}
def grow():
    ballast.append(b"x" * (90 << 20))
def look():
    grow()
    if "accel_magic" in sys.modules:
        end = time.time() + 30
        while recorded().get("ballast", 0) < len(ballast) * (90 << 20):
            assert time.time() < end, "no look came"
            spin(0.02)
"""
LIMIT = '%config Accel.host_limit = "1200MiB"'  # so that 90 MiB is worth a look

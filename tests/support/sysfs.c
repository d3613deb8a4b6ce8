/* Preloaded into a kernel, this shows it the tree under FAKE_SYS wherever that has a /sys path's
   subsystem, and the "dev" beside it for AMD's device files. FAKE_SYS ends in "/sys". The real /sys
   is never written to. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

static const char *const MOVED[] = {
    "/sys/fs/cgroup", "/sys/bus/pci", "/sys/class/kfd", "/sys/class/drm", "/dev/kfd", "/dev/dri"};

static const char *moved(const char *path, char *buffer) {
    const char *root = getenv("FAKE_SYS");
    for (size_t n = 0; root && path && n < sizeof MOVED / sizeof *MOVED; n++)
        if (!strncmp(path, MOVED[n], strlen(MOVED[n]))) {
            snprintf(buffer, 4096, "%.*s%s", (int)strlen(root) - 4, root, path);
            return buffer;
        }
    return path;
}

/* A descriptor of a stand-in device file links to the real file's path. */
ssize_t readlink(const char *path, char *out, size_t size) {
    ssize_t length = ((ssize_t (*)(const char *, char *, size_t))dlsym(RTLD_NEXT, "readlink"))(path, out, size);
    const char *root = getenv("FAKE_SYS");
    ssize_t skip = root ? strlen(root) - 4 : 0;
    if (!root || length < skip + 5 || strncmp(out, root, skip) || strncmp(out + skip, "/dev/", 5))
        return length;
    memmove(out, out + skip, length - skip);
    return length - skip;
}

#define REDIRECT(result, name, parameters, ...) result name parameters { \
    char buffer[4096]; \
    path = moved(path, buffer); \
    return ((result (*) parameters)dlsym(RTLD_NEXT, #name))(__VA_ARGS__); }

REDIRECT(int, open64, (const char *path, int flags, int mode), path, flags, mode)
REDIRECT(int, stat64, (const char *path, void *out), path, out)
REDIRECT(int, lstat64, (const char *path, void *out), path, out)
REDIRECT(int, access, (const char *path, int mode), path, mode)
REDIRECT(void *, opendir, (const char *path), path)

/* A stand-in for two calls of macOS's libSystem, with the layout of xnu's bsd/sys/resource.h.
   A process's footprint is its resident memory, and as much again that is "compressed". */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct rusage_info_v4 {
    uint8_t uuid[16];
    uint64_t user_time, system_time, pkg_idle_wkups, interrupt_wkups, pageins, wired_size,
        resident_size, phys_footprint, proc_start_abstime, proc_exit_abstime, child_user_time,
        child_system_time, child_pkg_idle_wkups, child_interrupt_wkups, child_pageins,
        child_elapsed_abstime, diskio_bytesread, diskio_byteswritten, cpu_time_qos[7],
        billed_system_time, serviced_system_time, logical_writes, lifetime_max_phys_footprint,
        instructions, cycles, billed_energy, serviced_energy, interval_max_phys_footprint,
        runnable_time;
};

int pressure_level = 1;

int proc_pid_rusage(int pid, int flavor, struct rusage_info_v4 *info) {
    char line[256];
    unsigned long resident = 0, peak = 0;
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = flavor == 4 ? fopen(line, "r") : NULL;
    if (!status) return errno = ESRCH, -1;
    while (fgets(line, sizeof line, status)) {
        sscanf(line, "VmRSS: %lu", &resident);
        sscanf(line, "VmHWM: %lu", &peak);
    }
    fclose(status);
    memset(info, 0, sizeof *info);
    info->resident_size = resident << 10;
    info->phys_footprint = 2 * resident << 10;
    info->lifetime_max_phys_footprint = 2 * peak << 10;
    return 0;
}

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size) {
    if (strcmp(name, "kern.memorystatus_vm_pressure_level") || *size != sizeof(int) || new_value)
        return errno = ENOENT, -1;
    *(int *)value = pressure_level;
    return 0;
}

#include "backends/linux/child/explain.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"
#include "base/text.h"

#define SHIPPED_PROFILE "/etc/apparmor.d/sealcell"
#define APPARMOR_CAUSE "AppArmor restricts user namespaces: "
#define PLAIN_IN_A_PROFILE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+- "

enum {
    MAX_QUOTED_PATH_LENGTH = 400
};

static bool setting_is(const char *path, const char *value)
{
    char text[32];
    return file_read_small(AT_FDCWD, path, text, sizeof text) == 0 && text_equal(text, value);
}

static void explain_count(struct error *err)
{
    static const char *const kinds[] = {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char path[64];
        snprintf(path, sizeof path, "/proc/sys/user/max_%s_namespaces", kinds[i]);
        if (setting_is(path, "0\n")) {
            error_remedy(err, "%s namespaces are off: sudo sysctl -w user.max_%s_namespaces=15000",
                         kinds[i], kinds[i]);
            return;
        }
    }
    error_remedy(err, "namespaces are used up, or off outside this container: raise the host's "
                      "user.max_user_namespaces, or its like, with sysctl");
}

/* The kernel rejects these flags with EINVAL, so any other errno comes from a seccomp filter. */
static bool seccomp_forbids_namespaces(void)
{
    return syscall(SYS_clone, CLONE_NEWUSER | CLONE_FS, NULL, NULL, NULL, NULL) < 0 &&
           errno != EINVAL;
}

/*
 * Some kernels let only root read this setting. A container can see it, but runs under its
 * runtime's profile.
 */
static bool apparmor_restricts_namespaces(void)
{
    const char *setting = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    char label[256];
    file_read_small(AT_FDCWD, "/proc/self/attr/apparmor/current", label, sizeof label);
    return access(setting, F_OK) == 0 && !setting_is(setting, "0\n") &&
           (!strstr(label, "(enforce)") || strstr(label, "unprivileged_userns"));
}

static bool shipped_profile_names(const char *program)
{
    char profile[4096];
    char quoted[MAX_QUOTED_PATH_LENGTH + 3];
    snprintf(quoted, sizeof quoted, "\"%s\"", program);
    return file_read_small(AT_FDCWD, SHIPPED_PROFILE, profile, sizeof profile) == 0 &&
           strstr(profile, quoted);
}

/* A profile is tied to a path, so the shipped one does nothing for a program elsewhere. */
static void explain_apparmor(struct error *err)
{
    char program[MAX_QUOTED_PATH_LENGTH + 1] = "";
    ssize_t length = readlink("/proc/self/exe", program, MAX_QUOTED_PATH_LENGTH);
    if (length <= 0 || length == MAX_QUOTED_PATH_LENGTH ||
        program[strspn(program, PLAIN_IN_A_PROFILE)])
        error_remedy(err, APPARMOR_CAUSE "install sealcell, then: sudo apparmor_parser -r %s",
                     SHIPPED_PROFILE);
    else if (shipped_profile_names(program))
        error_remedy(err, APPARMOR_CAUSE "sudo apparmor_parser -r %s", SHIPPED_PROFILE);
    else
        error_remedy(err,
                     APPARMOR_CAUSE "echo 'abi <abi/4.0>, profile sealcell-local \"%s\" "
                                    "flags=(unconfined) { userns, }' | sudo tee %s-local | sudo "
                                    "apparmor_parser -r",
                     program, SHIPPED_PROFILE);
}

int namespaces_explain(struct error *err)
{
    if (err->errnum == ENOSPC)
        explain_count(err);
    else if (err->errnum == EINVAL && access("/proc/self/ns/user", F_OK) < 0)
        error_remedy(err, "this kernel has no user namespaces: use one with CONFIG_USER_NS");
    else if (err->errnum != EPERM && err->errnum != EACCES && err->errnum != ENOSYS)
        return -1;
    else if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0\n"))
        error_remedy(err,
                     "user namespaces are off: sudo sysctl -w kernel.unprivileged_userns_clone=1");
    else if (seccomp_forbids_namespaces())
        error_remedy(err, "a seccomp filter forbids namespaces: in a container, run with "
                          "--security-opt seccomp=unconfined");
    else if (apparmor_restricts_namespaces())
        explain_apparmor(err);
    else
        error_remedy(err, "a security profile or a chroot forbids it: in a container, run with "
                          "--security-opt seccomp=unconfined --security-opt apparmor=unconfined");
    return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
}

int fresh_proc_explain(struct error *err)
{
    if (err->errnum != EPERM)
        return -1;
    error_remedy(err, "parts of this /proc are masked: run the container with --security-opt "
                      "systempaths=unconfined (Podman: unmask=/proc/*; Kubernetes: procMount: "
                      "Unmasked)");
    return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
}

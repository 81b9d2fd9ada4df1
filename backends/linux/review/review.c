#include "backends/linux/review/review.h"

#include <linux/audit.h>
#include <sys/ioctl.h>

#ifdef __x86_64__
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#else
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#endif

bool review_is_foreign(const struct seccomp_notif *call)
{
    return call->data.arch != NATIVE_ARCH || syscall_is_foreign(call->data.nr);
}

bool review_is_waiting(int listener, const struct seccomp_notif *call)
{
    return ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
}

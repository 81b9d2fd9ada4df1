/* Remedies that a refusal and `sealcell doctor` both give. */
#pragma once

#define REMEDY_LANDLOCK                                                                            \
    "boot Linux 5.13 or later with 'landlock' in its lsm= list (a container's seccomp profile "    \
    "must allow it too)"
#define REMEDY_SECCOMP "use a kernel with CONFIG_SECCOMP_FILTER, outside any filter that forbids it"
#define REMEDY_SWAP_ACCOUNTING "boot with swapaccount=1"
#define REMEDY_CORE_HANDLER                                                                        \
    "raise the hard limit (ulimit -Hc) above 0, with a kernel.core_pattern that is not a socket"
#define REMEDY_IDMAP                                                                               \
    "grant a folder on a file system such as ext4, or run sealcell as an ordinary user"

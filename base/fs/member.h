/* Opening a folder's member, and nothing that it leads to. */
#pragma once

/*
 * A link is ELOOP or ENOTDIR, but O_PATH opens the link itself. A mount point is EXDEV. It also
 * works under a filter that denies openat2, if `name` has no slash. Returns -1 and sets errno.
 */
int member_open(int dir, const char *name, int flags);

/* Which user is at the other end of a TCP connection on the loopback. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/*
 * Asks the kernel for the owner of the socket that is connected to `fd`. For a listener, that is
 * the listener's own. Sets errno; ENOENT means that no process holds the other end any more.
 */
int peer_owner(int fd, uid_t *owner);
/* Whether it is this user, root, or the user who ran sudo. False if nobody can be named. */
bool peer_is_own_user(int fd);

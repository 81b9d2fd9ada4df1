/* Descriptors and whole files. Everything opened here is close-on-exec. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* Closes a descriptor when it leaves its scope; -1 means none. errno is kept. */
#define AUTO_FD __attribute__((cleanup(fd_close)))
void fd_close(int *fd);
/* Closes a TCP socket so that its peer sees a reset, not an end. Unsent bytes are dropped. */
void fd_reset(int *fd);
/* Moves a descriptor out of its owner, leaving -1. */
int fd_take(int *fd);

/* The functions without a struct error return -1 and set errno. */
int fd_write_all(int fd, const void *bytes, size_t length);
/* Appends up to the end of the file. More than `cap` bytes is EFBIG. */
int fd_read_all(int fd, size_t cap, struct buffer *out);
int fd_set_nonblocking(int fd);
int fd_socket_pair(int type, int *ours, int *theirs);
/* Waits until `fd` has one of `events`: 1, or 0 once clock_now_ms() reaches the deadline. */
int fd_wait(int fd, short events, uint64_t deadline_ms);
/* Opens a folder for listing. Its last name may not be a link. */
int fd_open_dir(int parent, const char *name);
/* openat2(2), which glibc does not wrap. */
int fd_open_resolving(int dir, const char *path, int flags, mode_t mode, uint64_t resolve);

/* fd_read_all with a message. `fd` may be the -1 of a failed open. */
int fd_read_named(int fd, const char *name, size_t cap, struct buffer *out, struct error *err);
int file_read(int dir, const char *path, size_t cap, struct buffer *out, struct error *err);
/* For the kernel's small files: one read into `text`, NUL-terminated; one write. */
int file_read_small(int dir, const char *path, char *text, size_t size);
int file_write_small(int dir, const char *path, const char *text);

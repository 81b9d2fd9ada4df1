/* The certificate of a task's proxy in a trust store, which is a PEM bundle or a Java store. */
#pragma once

/* So that no image keeps one. Returns 1, 0, or -1 with errno. */
int trust_store_has_task_authority(int file);

/*
 * Gives a store that an earlier sandbox changed the certificate that is in `generated`, this
 * sandbox's version of it, and drops the earlier one. Both files are open to read. It keeps the
 * mode and times. Returns -1 with errno, which is EMEDIUMTYPE for a Java store that has another
 * format or password.
 */
int trust_store_renew_task_authority(int file, int generated);

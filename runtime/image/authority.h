/* Finds the certificate of a task's proxy in a trust store, so that no image keeps one. */
#pragma once

/* Reads a PEM bundle or a Java store. Returns 1, 0, or -1 with errno. */
int trust_store_has_task_authority(int file);

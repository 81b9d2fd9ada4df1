/*
 * Signals for a terminal's foreground job, where the kernel raises none for a key or a resize, as
 * on gVisor. Only a process in the terminal's session may ask which job that is, so a helper stays
 * there for as long as the command runs.
 */
#pragma once

/*
 * For the command's own process, before its exec, with the terminal as stdin and all signals
 * blocked. The helper reads signals from the pipe, a byte each, until that ends. Sets errno.
 */
int foreground_start_helper(int pipe);

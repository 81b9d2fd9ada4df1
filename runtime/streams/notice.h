/* A message of sealcell's own on the terminal of a task that is still running. */
#pragma once

#include "runtime/streams/streams.h"

/*
 * Queues one line of ASCII among the task's output, with the bell. It does not count as output.
 * Returns false, having done nothing, while that output is within a sequence or a character.
 */
bool notice_show(struct streams *streams, const char *text);

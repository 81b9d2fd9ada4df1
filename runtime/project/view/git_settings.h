/*
 * The settings that git has in a project's task. They take the place of the system's, which they
 * include, so the repository's own still win. They give the user's name and address, and keep git
 * from taking a hidden file for an empty one.
 */
#pragma once

#include "runtime/project/project.h"

/* Writes them to the workspace's `copies`. */
int git_settings_write(struct arena *arena, const struct project *project,
                       const struct workspace *workspace, struct error *err);

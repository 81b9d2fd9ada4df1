/* The executor's jobs on files. */
#pragma once

#include "programs/executor/jobs.h"

/* Writes the files that the frame brings. Returns false if it has failed the job. */
bool job_write_files(struct active_job *job, const struct executor_job *frame);

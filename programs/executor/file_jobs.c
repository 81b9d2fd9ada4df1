#include "programs/executor/file_jobs.h"

bool job_write_files(struct active_job *job, const struct executor_job *frame)
{
    for (size_t i = 0; i < frame->files.count; i++) {
        if (workspace_write(job->root, &frame->files.items[i]) < 0) {
            job_reply_file_error(job, i);
            return false;
        }
    }
    return true;
}

static void start_write(struct active_job *job, const struct executor_job *first)
{
    if (job_write_files(job, first))
        job_reply(job, (struct reply){REPLY_DONE});
}

static void start_read(struct active_job *job, const struct executor_job *first)
{
    AUTO_BUFFER struct buffer content = {0};
    if (workspace_read(job->root, first->path, &content) < 0)
        job_reply_file_error(job, 0);
    else
        job_reply(job,
                  (struct reply){REPLY_CONTENT, .bytes = content.data, .length = content.length});
}

static void start_list(struct active_job *job, const struct executor_job *first)
{
    AUTO_ARENA struct arena arena = {0};
    struct reply listing = {REPLY_LISTING};
    if (workspace_list(job->root, &arena, first->path, &listing) < 0)
        job_reply_file_error(job, 0);
    else
        job_reply(job, listing);
}

const struct job_type read_job = {.start = start_read};
const struct job_type write_job = {.start = start_write};
const struct job_type list_job = {.start = start_list};

#include "runtime/service/delivery.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "runtime/service/spool.h"

#define PARTIAL_RESULT "result.part"

enum {
    SMALL_OUTPUT = 16 * 1024,
    LARGE_RESULT = 2 * 1024 * 1024 /* stored only if it leaves room for the log */
};

/* While the task runs, its supervisor must never wait for the frontend. */
static void on_admission(void *context)
{
    const struct delivery *delivery = context;
    ipc_msg_send(delivery->worker->socket, IPC_MSG_ADMITTED, NULL, 0, NULL);
    fd_set_nonblocking(delivery->worker->socket);
}

/* The folder is made on first use, so that no task's start waits for it. */
static int spool_dir(struct delivery *delivery)
{
    if (delivery->dir < 0)
        delivery->dir = spool_make(delivery->path);
    return delivery->dir;
}

static int create_file(struct delivery *delivery, const char *name)
{
    return spool_dir(delivery) < 0 ? -1 : spool_create_file(delivery->dir, name);
}

/* The frontend reads the file itself, so a notice that does not fit in the socket loses nothing. */
static void announce(struct delivery *delivery, int stream)
{
    const char number = (char)stream;
    const int fds[] = {delivery->was_announced[stream] ? -1 : delivery->streams[stream], -1};
    if (ipc_msg_send(delivery->worker->socket, IPC_MSG_OUTPUT, &number, 1, fds) == 0)
        delivery->was_announced[stream] = true;
}

static int on_output(void *context, int stream, const char *bytes, size_t length)
{
    struct delivery *delivery = context;
    int *file = &delivery->streams[stream];
    if ((*file < 0 && (*file = create_file(delivery, spool_streams[stream])) < 0) ||
        fd_write_all(*file, bytes, length) < 0)
        return -1;
    announce(delivery, stream);
    return 0;
}

static void on_cut(void *context, int stream, size_t length)
{
    const struct delivery *delivery = context;
    (void)!ftruncate(delivery->streams[stream], (off_t)length);
}

/* Should this supervisor be killed, an earlier sandbox's result and proof would pass for its own.
 */
static void replace_earlier_sandbox(void *delivery, const char *task)
{
    AUTO_FD int file = create_file(delivery, SPOOL_SANDBOX);
    if (file >= 0)
        fd_write_all(file, task, strlen(task));
}

void delivery_begin(struct delivery *delivery, const struct worker *worker, struct request *request)
{
    /* A cell's result is that of its newest sandbox. */
    const char *id = request->pausing ? request->pausing->cell.id : request->task_id;
    *delivery = (struct delivery){
        worker,
        spool_path(worker->arena, worker->state_dir, worker->tenant, id),
        .dir = -1,
        .lock = -1,
        .streams = {-1, -1},
        .watcher = {on_admission, on_output, on_cut, delivery},
    };
    if (request->pausing) {
        request->pausing->on_resume = replace_earlier_sandbox;
        request->pausing->context = delivery;
    }
    if (request->artifacts.patterns.count > 0)
        delivery->lock = spool_lock(delivery->path);
    request->artifacts.output = path_join(worker->arena, delivery->path, SPOOL_ARTIFACTS);
}

static bool print_result(const struct task *task, int file)
{
    FILE *out = file < 0 ? NULL : fdopen(fcntl(file, F_DUPFD_CLOEXEC, 0), "w");
    if (!out)
        return false;
    task_print_result(task, out);
    bool is_whole = !ferror(out);
    return fclose(out) == 0 && is_whole;
}

/* Leaves `file` ready to commit, or with no descriptor. */
static void write_result(struct delivery *delivery, const struct task *task,
                         struct pending_file *file)
{
    if (spool_dir(delivery) < 0 ||
        publish_begin(file, delivery->dir, SPOOL_RESULT,
                      (struct publish_options){.temp_name = PARTIAL_RESULT}) < 0 ||
        !print_result(task, file->fd) ||
        (lseek(file->fd, 0, SEEK_CUR) > LARGE_RESULT && !streams_have_room(&task->streams, 0)))
        publish_abort(file);
}

static json_t *summarise(const struct task *task, int result)
{
    struct stat status = {0};
    fstat(result, &status);
    json_int_t stored = 2 * status.st_size;
    const json_t *artifacts = json_object_get(task->observed, "artifacts");
    for (size_t i = 0; i < json_array_size(artifacts); i++)
        stored += json_get_integer(json_array_get(artifacts, i), "size");
    struct error err;
    return json_pack("{s:o*, s:s, s:s, s:O?, s:I, s:b}", "error",
                     task_failure(task, &err) ? json_from_error(&err) : NULL, "reason",
                     reason_name(task->outcome.reason), "state", state_name(task->journal.state),
                     "usage", json_object_get(task->observed, "usage"), "stored_bytes", stored,
                     "unsaved", outputs_are_unsaved(&task->outputs));
}

static void commit_result(const struct delivery *delivery, struct pending_file *result)
{
    const char *digest = json_get_string(delivery->worker->assignment, "digest");
    AUTO_FD int file = digest ? spool_create_file(delivery->dir, SPOOL_DIGEST) : -1;
    if (file >= 0)
        fd_write_all(file, digest, strlen(digest));
    publish_commit(result);
}

void delivery_finish(struct delivery *delivery, const struct task *task)
{
    int socket = delivery->worker->socket;
    fcntl(socket, F_SETFL, 0);
    for (int stream = 0; stream < 2; stream++)
        if (delivery->streams[stream] >= 0 && !delivery->was_announced[stream])
            announce(delivery, stream);
    json_object_del(task->observed, "artifacts_folder");
    /* A small result need not wait for the disk, and a full disk need not lose a large one. */
    bool is_small = task->streams.total <= SMALL_OUTPUT;
    AUTO_PENDING_FILE struct pending_file stored = PENDING_FILE_NONE;
    if (!is_small)
        write_result(delivery, task, &stored);
    AUTO_FD int in_memory = stored.fd < 0 ? memfd_create("result", MFD_CLOEXEC) : -1;
    int result = print_result(task, in_memory) ? in_memory : stored.fd;
    if (result >= 0)
        ipc_msg_send_json(socket, IPC_MSG_RESULT, summarise(task, result), (int[]){result, -1});
    if (is_small)
        write_result(delivery, task, &stored);
    if (stored.fd >= 0)
        commit_result(delivery, &stored);
}

bool delivery_repeat(const struct worker *worker, const char *task)
{
    const char *asked = json_get_string(worker->assignment, "digest");
    if (!asked)
        return false;
    const char *path = spool_path(worker->arena, worker->state_dir, worker->tenant, task);
    AUTO_BUFFER struct buffer digest = {0};
    AUTO_FD int file = spool_open_file(path, SPOOL_DIGEST);
    AUTO_FD int result = spool_open_file(path, SPOOL_RESULT);
    if (file < 0 || result < 0 || fd_read_all(file, SHA256_HEX_SIZE, &digest) < 0 ||
        !text_equal(digest.data, asked))
        return false;
    ipc_msg_send(worker->socket, IPC_MSG_RESULT, NULL, 0, NULL);
    return true;
}

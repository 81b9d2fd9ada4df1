#include "runtime/shipping/shipping.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "audit/store/store.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/ipc/spawn.h"
#include "base/text.h"
#include "runtime/shipping/ship_command.h"
#include "runtime/shipping/witnesses.h"
#include "runtime/state/state_dir.h"

static const struct {
    const char *variable, *subcommand;
    const char *status_file;
    const char *lock_file; /* its time is that of the last attempt; it is empty before */
    const char *advice;    /* where the setting is missing */
    enum error_code failure;
    int (*deliver)(const struct shipping *shipping, struct shipment *shipment, struct error *err);
} destinations[] = {
    [DESTINATION_COMMAND] = {SHIP_COMMAND_VARIABLE, "ship", "shipping.json", "shipping.lock",
                             "set " SHIP_COMMAND_VARIABLE
                             " to a shell line that reads one on stdin",
                             ERROR_SHIPPING_FAILED, ship_command_run},
    [DESTINATION_WITNESSES] = {WITNESSES_VARIABLE, "witness", "witnessing.json", "witnessing.lock",
                               "pass --trust FILE, or set " WITNESSES_VARIABLE " to that file",
                               ERROR_NO_QUORUM, witnesses_cosign},
};

enum {
    STATUS_VERSION = 1,
    DEFAULT_INTERVAL_S = 10,
    DEFAULT_TIMEOUT_S = 30,
    MAX_SECONDS = 3600
};

/* Bytes of the lock file. */
enum turn {
    TURN_WAITING, /* its holder has yet to read the checkpoint, so it covers every commit so far */
    TURN_RUNNING
};

bool shipping_is_configured(enum destination destination)
{
    const char *setting = getenv(destinations[destination].variable);
    return setting && *setting;
}

static int read_seconds(const char *variable, uint64_t usual, uint64_t *ms, struct error *err)
{
    const char *text = getenv(variable);
    uint64_t seconds = usual;
    if (text && *text)
        seconds = text[strspn(text, "0123456789")] ? 0 : strtoull(text, NULL, 10);
    *ms = seconds * 1000;
    if (seconds < 1 || seconds > MAX_SECONDS)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "%s is '%s'; use a whole number of seconds from 1 to %d", variable, text,
                           MAX_SECONDS);
    return 0;
}

int shipping_configure(struct arena *arena, enum destination destination, const char *setting,
                       struct shipping *out, struct error *err)
{
    setting = setting ? setting : getenv(destinations[destination].variable);
    *out = (struct shipping){.arena = arena, .destination = destination, .setting = setting};
    if (!setting || !*setting)
        return error_coded(err, ERROR_INVALID_USAGE, "nothing says where checkpoints go; %s",
                           destinations[destination].advice);
    if (destination == DESTINATION_WITNESSES)
        out->setting = path_from_here(arena, setting);
    if (read_seconds("SEALCELL_SHIP_INTERVAL", DEFAULT_INTERVAL_S, &out->interval_ms, err) < 0 ||
        read_seconds("SEALCELL_SHIP_TIMEOUT", DEFAULT_TIMEOUT_S, &out->timeout_ms, err) < 0 ||
        state_dir_path(arena, &out->state_dir, err) < 0)
        return -1;
    out->state_dir = path_from_here(arena, out->state_dir);
    return 0;
}

int shipping_check_settings(struct arena *arena, struct error *err)
{
    for (enum destination to = 0; to < DESTINATION_COUNT; to++) {
        struct shipping shipping;
        if (shipping_is_configured(to) &&
            (shipping_configure(arena, to, NULL, &shipping, err) < 0 ||
             (to == DESTINATION_WITNESSES &&
              witnesses_read(&shipping, &(struct trust_policy){0}, err) < 0)))
            return -1;
    }
    return 0;
}

static const char *status_path(const struct shipping *shipping)
{
    return path_join(shipping->arena, shipping->state_dir,
                     destinations[shipping->destination].status_file);
}

static const char *kept_text(struct arena *arena, const json_t *status, const char *key)
{
    const char *text = json_get_string(status, key);
    return text ? arena_strdup(arena, text) : NULL;
}

/* A note that cannot be read only makes us ship again. */
struct shipment shipping_last(const struct shipping *shipping)
{
    AUTO_JSON *status = json_load_file(status_path(shipping), 0, NULL);
    if (json_get_integer(status, "v") != STATUS_VERSION)
        return (struct shipment){0};
    return (struct shipment){.checkpoint = kept_text(shipping->arena, status, "checkpoint"),
                             .time = kept_text(shipping->arena, status, "time"),
                             .size = (uint64_t)json_get_integer(status, "size"),
                             .failure = kept_text(shipping->arena, status, "failure"),
                             .warning = kept_text(shipping->arena, status, "warning")};
}

/* On a full disk the old note stays, and `doctor` still shows how far it is behind the log. */
static void note_attempt(const struct shipping *shipping, const struct shipment *shipment)
{
    AUTO_JSON *status =
        json_pack("{s:i, s:o, s:o, s:I, s:o}", "v", STATUS_VERSION, "checkpoint",
                  json_message(shipment->checkpoint), "time", json_message(shipment->time), "size",
                  (json_int_t)shipment->size, "failure", json_message(shipment->failure));
    if (shipment->warning)
        json_object_set_new(status, "warning", json_message(shipment->warning));
    const char *draft =
        arena_printf(shipping->arena, "%s.new", destinations[shipping->destination].status_file);
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, AT_FDCWD, status_path(shipping),
                      (struct publish_options){.temp_name = draft}) == 0 &&
        json_dumpfd(status, file.fd, 0) == 0)
        publish_commit(&file);
}

static int read_newest(const struct shipping *shipping, struct shipment *out, struct error *err)
{
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer note = {0};
    struct checkpoint checkpoint;
    if (store_open_for_reading(&store, shipping->state_dir, err) < 0 ||
        store_newest_checkpoint(&store, &out->size, &note, err) < 0)
        return -1;
    if (checkpoint_verify(buffer_text(&note), &store.key, &checkpoint, err) < 0) {
        error_context(err, "the newest checkpoint is damaged");
        return error_classify(err, ERROR_AUDIT_DAMAGED);
    }
    out->checkpoint = arena_strdup(shipping->arena, note.data);
    return 0;
}

static int open_lock(const struct shipping *shipping, struct error *err)
{
    const char *path = path_join(shipping->arena, shipping->state_dir,
                                 destinations[shipping->destination].lock_file);
    int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (lock < 0 && errno == ENOENT)
        return error_coded(err, ERROR_NO_AUDIT_LOG,
                           "there is no audit log in %s; the first task creates it",
                           shipping->state_dir);
    return lock < 0 ? error_errno(err, "cannot write %s", path) : lock;
}

static int set_turn(int lock, int operation, short type, enum turn turn)
{
    const struct flock byte = {.l_type = type, .l_start = turn, .l_len = 1};
    return (int)TEMP_FAILURE_RETRY(fcntl(lock, operation, &byte));
}

static int await_turn(int lock, struct error *err)
{
    return set_turn(lock, F_SETLKW, F_WRLCK, TURN_RUNNING) < 0
               ? error_errno(err, "cannot take the shippers' lock")
               : 0;
}

static int attempt(const struct shipping *shipping, int lock, bool may_repeat, struct shipment *out,
                   struct error *err)
{
    struct shipment newest = {0};
    *out = shipping_last(shipping);
    int result = read_newest(shipping, &newest, err);
    if (result < 0 && err->code == ERROR_NO_AUDIT_LOG)
        return -1;
    if (result == 0 && !may_repeat && !out->failure &&
        text_equal(newest.checkpoint, out->checkpoint))
        return 0;
    if (result == 0)
        result = destinations[shipping->destination].deliver(shipping, &newest, err);
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    newest.time = arena_strdup(shipping->arena, now);
    if (result == 0)
        *out = newest;
    else
        out->failure = arena_strdup(shipping->arena, err->message);
    note_attempt(shipping, out);
    /* Neither needs free space, so a full disk does not lift the limit on the rate. */
    if (ftruncate(lock, 1) == 0)
        futimens(lock, NULL);
    return result < 0 ? error_classify(err, destinations[shipping->destination].failure) : 0;
}

int shipping_run(const struct shipping *shipping, struct shipment *out, struct error *err)
{
    AUTO_FD int lock = open_lock(shipping, err);
    return lock < 0 || await_turn(lock, err) < 0 ? -1 : attempt(shipping, lock, true, out, err);
}

int shipping_run_if_new(const struct shipping *shipping, struct shipment *out, struct error *err)
{
    AUTO_FD int lock = open_lock(shipping, err);
    return lock < 0 || await_turn(lock, err) < 0 ? -1 : attempt(shipping, lock, false, out, err);
}

/* Never more than the interval, wherever the clock has been set since. */
static int pause_needed_ms(int lock, uint64_t interval_ms)
{
    struct stat status;
    struct timespec now;
    if (fstat(lock, &status) < 0 || status.st_size == 0 || clock_gettime(CLOCK_REALTIME, &now) < 0)
        return 0;
    int64_t passed = (now.tv_sec - status.st_mtim.tv_sec) * 1000 +
                     (now.tv_nsec - status.st_mtim.tv_nsec) / 1000000;
    if (passed >= (int64_t)interval_ms)
        return 0;
    return (int)((int64_t)interval_ms - (passed > 0 ? passed : 0));
}

int shipping_run_paced(const struct shipping *shipping, struct shipment *out, struct error *err)
{
    AUTO_FD int lock = open_lock(shipping, err);
    *out = shipping_last(shipping);
    if (lock < 0)
        return -1;
    if (set_turn(lock, F_SETLK, F_WRLCK, TURN_WAITING) < 0)
        return errno == EAGAIN || errno == EACCES
                   ? 0
                   : error_errno(err, "cannot take the shippers' lock");
    if (await_turn(lock, err) < 0)
        return -1;
    int pause_ms = pause_needed_ms(lock, shipping->interval_ms);
    /* An unpaced shipper may go ahead meanwhile. */
    set_turn(lock, F_SETLK, F_UNLCK, TURN_RUNNING);
    poll(NULL, 0, pause_ms);
    if (await_turn(lock, err) < 0)
        return -1;
    set_turn(lock, F_SETLK, F_UNLCK, TURN_WAITING);
    return attempt(shipping, lock, false, out, err);
}

static int start_shipper(const struct shipping *shipping, struct error *err)
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return error_errno(err, "cannot find this program");
    /* An upgrade may have replaced the file while the task ran. */
    const char *words[] = {access(self, X_OK) == 0 ? self : "/proc/self/exe", "audit",
                           destinations[shipping->destination].subcommand, "--paced"};
    const char *variables[] = {
        arena_printf(shipping->arena, "SEALCELL_STATE=%s", shipping->state_dir),
        arena_printf(shipping->arena, "%s=%s", destinations[shipping->destination].variable,
                     shipping->setting)};
    const struct spawn spawn = {.argv = {words, COUNT_OF(words)},
                                .variables = {variables, COUNT_OF(variables)},
                                .inherits_environment = true,
                                .dir = "/"};
    return spawn_start(&spawn, true, err) < 0 ? -1 : 0;
}

int shipping_request(const struct shipping *shipping, struct error *err)
{
    struct flock waiter = {.l_type = F_WRLCK, .l_start = TURN_WAITING, .l_len = 1};
    AUTO_FD int lock = open_lock(shipping, err);
    if (lock < 0)
        return err->code == ERROR_NO_AUDIT_LOG ? 0 : -1;
    if (fcntl(lock, F_GETLK, &waiter) == 0 && waiter.l_type != F_UNLCK)
        return 0;
    return start_shipper(shipping, err);
}

/* These start one child, and exit when it does. */
static bool is_child_of_a_minimal_init(void)
{
    static const char *const inits[] = {"tini",        "tini-static", "docker-init",
                                        "podman-init", "catatonit",   "dumb-init"};
    char name[32] = "";
    if (getppid() != 1 || file_read_small(AT_FDCWD, "/proc/1/comm", name, sizeof name) < 0)
        return false;
    name[strcspn(name, "\n")] = '\0';
    for (size_t i = 0; i < COUNT_OF(inits); i++)
        if (text_equal(name, inits[i]))
            return true;
    return false;
}

bool shipping_would_die_with_us(void)
{
    const char *of_service = getenv("SYSTEMD_EXEC_PID");
    return getpid() == 1 || is_child_of_a_minimal_init() ||
           (of_service && strtol(of_service, NULL, 10) == getpid());
}

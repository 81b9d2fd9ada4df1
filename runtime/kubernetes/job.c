#include "runtime/kubernetes/job.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "backends/backend.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

#define TASK_DIR "/etc/sealcell"
#define ARTIFACTS_DIR "/var/lib/artifacts"
#define LABEL_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

enum {
    /* kubectl keeps a copy of what it applies in an annotation, and those hold 256 KiB. */
    MAX_OBJECT_SIZE = 250 * 1024,
    MAX_LABEL_LENGTH = 63,
    RANDOM_HEX_SIZE = 17,
    MAX_NAME_STEM_LENGTH = 40,
    OWN_MEMORY_BYTES = 128 * 1024 * 1024,
    UNLIMITED_CPUS_REQUEST = 100,
    STARTING_SECONDS = 300,
    TEARDOWN_SECONDS = 30,
};

/* The part of the pod that is the same for every task. */
extern const char job_pod_json[];
__asm__(".pushsection .rodata\n"
        ".hidden job_pod_json\n"
        "job_pod_json: .incbin \"runtime/kubernetes/pod.json\"\n"
        ".byte 0\n"
        ".popsection");

struct job_draft {
    struct arena *arena;
    const struct kubernetes_job *job;
    const char *task_id, *secret_name;
    json_t *contents; /* the Secret's */
    json_t *files, *args;
};

static json_int_t seconds(uint64_t milliseconds)
{
    return (json_int_t)((milliseconds + 999) / 1000);
}

static bool is_label(const char *text, const char *letters, size_t longest)
{
    size_t length = strlen(text);
    return length > 0 && length <= longest && strspn(text, letters) == length &&
           isalnum((unsigned char)text[0]) && isalnum((unsigned char)text[length - 1]);
}

/* One id always gives one name, so that applying a manifest twice makes one Job. */
static const char *name_for(struct arena *arena, const char *task_id)
{
    if (is_label(task_id, LABEL_LETTERS, MAX_NAME_STEM_LENGTH))
        return arena_printf(arena, "task-%s", task_id);
    char sha256[SHA256_HEX_SIZE];
    char *stem = arena_strndup(arena, task_id, strnlen(task_id, MAX_NAME_STEM_LENGTH));
    sha256_hex(task_id, strlen(task_id), sha256);
    for (char *at = stem; *at; at++)
        *at = isalnum((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '-';
    return arena_printf(arena, "task-%s-%.16s", stem, sha256);
}

static int check_job(const struct kubernetes_job *job, struct error *err)
{
    const struct backend *backend =
        backend_find(job->backend ? job->backend : isolation_name(job->policy->isolation), err);
    if (!backend)
        return -1;
    if (backend->isolation < job->policy->isolation)
        return error_coded(err, ERROR_CANNOT_ENFORCE,
                           "the %s backend is weaker than 'isolation %s'", job->backend,
                           isolation_name(job->policy->isolation));
    if (backend->needs_kvm)
        return error_coded(err, ERROR_UNSUPPORTED, "a Job has no /dev/kvm, which %s needs",
                           isolation_name(backend->isolation));
    if (!job->limits[LIMIT_WALL].set)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "a Job needs a deadline; set 'wall' in the policy, or "
                           "limits.wall_time_seconds in the request");
    if (job->policy->is_tied_to_host)
        return error_coded(err, ERROR_INVALID_POLICY,
                           "the policy cannot be copied into a Job; make it a file that names "
                           "each other one by a relative path");
    if (job->request->artifacts.patterns.count > 0 && !job->artifacts_claim)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the request's artifacts would be lost with the pod; name a "
                           "PersistentVolumeClaim for them with --artifacts-claim");
    if (!is_label(job->namespace, LABEL_LETTERS, MAX_LABEL_LENGTH))
        return error_coded(err, ERROR_INVALID_USAGE, "'%.80s' cannot be the name of a namespace",
                           job->namespace);
    return 0;
}

/* Kubernetes would replace $(NAME) in an argument. */
static void add_argument(const struct job_draft *draft, const char *word)
{
    AUTO_BUFFER struct buffer escaped = {0};
    for (const char *at = word; *at; at++)
        buffer_append(&escaped, *at == '$' ? "$$" : at, *at == '$' ? 2 : 1);
    json_array_append_new(draft->args, json_text(buffer_text(&escaped)));
}

static void add_option(const struct job_draft *draft, const char *name, const char *value)
{
    if (value)
        add_argument(draft, arena_printf(draft->arena, "--%s=%s", name, value));
}

static void add_file(const struct job_draft *draft, const char *key, const char *path,
                     const char *text)
{
    json_object_set_new(draft->contents, key, json_text(text));
    json_array_append_new(draft->files,
                          json_pack("{s:s, s:o}", "key", key, "path", json_text(path)));
}

/* By its spelling: the copy has no links. */
static const char *without_dots(struct arena *arena, const char *path)
{
    const char *clean = "/";
    char *rest = arena_strdup(arena, path_from_here(arena, path));
    for (const char *name; (name = strsep(&rest, "/"));)
        if (text_equal(name, ".."))
            clean = path_parent(arena, clean);
        else if (*name && !text_equal(name, "."))
            clean = path_join(arena, clean, name);
    return clean;
}

/* The files keep their places relative to one another, so that `extends` finds them. */
static int add_policy(const struct job_draft *draft, struct error *err)
{
    struct arena *arena = draft->arena;
    const string_list files = draft->job->policy->files;
    const char *top = files.count ? path_parent(arena, without_dots(arena, files.items[0])) : "/";
    LIST_EACH (file, files)
        while (!path_is_within(without_dots(arena, *file), top))
            top = path_parent(arena, top);
    const char *reference = draft->job->policy_reference;
    AUTO_JSON *copied = json_object();
    LIST_EACH (file, files) {
        AUTO_BUFFER struct buffer text = {0};
        const char *below = without_dots(arena, *file) + strlen(top);
        const char *path = path_join(arena, "policy", below + (*below == '/'));
        if (file == files.items)
            reference = path_join(arena, TASK_DIR, path);
        if (json_object_get(copied, path))
            continue;
        if (file_read(AT_FDCWD, *file, MAX_POLICY_BYTES, &text, err) < 0)
            return error_classify(err, ERROR_INVALID_POLICY);
        json_object_set_new_nocheck(copied, path, json_true());
        add_file(draft, arena_printf(arena, "policy-%zu", json_object_size(copied)), path,
                 buffer_text(&text));
    }
    add_option(draft, "policy", reference);
    LIST_EACH (line, draft->job->with)
        add_option(draft, "with", *line);
    add_option(draft, "policy-sha256", draft->job->policy->sha256);
    return 0;
}

static int add_task(const struct job_draft *draft, struct error *err)
{
    const struct kubernetes_job *job = draft->job;
    const struct limit *output = &job->limits[LIMIT_OUTPUT];
    add_file(draft, "request", "request.json", job->request_text);
    add_argument(draft, "run");
    add_argument(draft, "--receipt");
    add_option(draft, "request", TASK_DIR "/request.json");
    add_option(draft, "task-id", job->request->task_id ? NULL : draft->task_id);
    add_option(draft, "backend", job->backend);
    /* The result is one line of the pod's log, and the kubelet keeps 10 MiB of that. */
    add_option(draft, "output-limit", output->set && output->value <= 1 << 20 ? NULL : "1MiB");
    if (job->artifacts_claim)
        add_option(draft, "output",
                   arena_printf(draft->arena, ARTIFACTS_DIR "/%s",
                                name_for(draft->arena, draft->task_id)));
    return add_policy(draft, err);
}

/* The pod's limit lies above the task's, so that the supervisor lives to report a task's end. */
static json_t *resources_for(const struct limit limits[LIMIT_COUNT])
{
    const struct limit *cpus = &limits[LIMIT_CPUS];
    const struct limit *memory = &limits[LIMIT_MEMORY];
    uint64_t bytes = (memory->set ? memory->value : 0) + OWN_MEMORY_BYTES;
    json_t *size = json_sprintf("%" PRIu64 "Mi", (bytes + (1 << 20) - 1) >> 20);
    return json_pack("{s:{s:o, s:o}, s:o*}", "requests", "cpu",
                     json_sprintf("%" PRIu64 "m", cpus->set ? cpus->value : UNLIMITED_CPUS_REQUEST),
                     "memory", size, "limits",
                     memory->set ? json_pack("{s:O}", "memory", size) : NULL);
}

static json_t *pod_for(const struct job_draft *draft)
{
    const struct kubernetes_job *job = draft->job;
    json_t *pod = json_loads(job_pod_json, 0, NULL);
    json_t *container = json_array_get(json_object_get(pod, "containers"), 0);
    json_t *volumes = json_object_get(pod, "volumes");
    json_int_t stopping = seconds(job->limits[LIMIT_GRACE].value) + TEARDOWN_SECONDS;
    json_object_set_new(pod, "terminationGracePeriodSeconds", json_integer(stopping));
    json_object_set_new(
        pod, "activeDeadlineSeconds",
        json_integer(STARTING_SECONDS + seconds(job->limits[LIMIT_WALL].value) + stopping));
    json_object_update_new(container,
                           json_pack("{s:o, s:O, s:o}", "image", json_text(job->image), "args",
                                     draft->args, "resources", resources_for(job->limits)));
    json_array_append_new(volumes, json_pack("{s:s, s:{s:s, s:i, s:O}}", "name", "task", "secret",
                                             "secretName", draft->secret_name, "defaultMode", 0400,
                                             "items", draft->files));
    if (!job->artifacts_claim)
        return pod;
    json_array_append_new(volumes,
                          json_pack("{s:s, s:{s:o}}", "name", "artifacts", "persistentVolumeClaim",
                                    "claimName", json_text(job->artifacts_claim)));
    json_array_append_new(json_object_get(container, "volumeMounts"),
                          json_pack("{s:s, s:s}", "name", "artifacts", "mountPath", ARTIFACTS_DIR));
    return pod;
}

static json_t *task_labels(void)
{
    return json_pack("{s:s, s:s}", "app.kubernetes.io/name", "sealcell",
                     "app.kubernetes.io/component", "task");
}

static json_t *metadata_for(const struct job_draft *draft, const char *name)
{
    return json_pack("{s:s, s:s, s:o, s:{s:s}}", "name", name, "namespace", draft->job->namespace,
                     "labels", task_labels(), "annotations", "sealcell/task-id", draft->task_id);
}

/* With no retry, and no new pod while the old one stops, a task that has started runs once. */
static json_t *wrap_in_job(const struct job_draft *draft, json_t *pod)
{
    const struct kubernetes_job *job = draft->job;
    json_t *spec = json_pack("{s:i, s:s, s:I, s:I, s:{s:{s:o, s:{s:s}}, s:o}}", "backoffLimit", 0,
                             "podReplacementPolicy", "Failed", "activeDeadlineSeconds",
                             seconds(job->wait_ms) + json_get_integer(pod, "activeDeadlineSeconds"),
                             "ttlSecondsAfterFinished", seconds(job->keep_ms), "template",
                             "metadata", "labels", task_labels(), "annotations",
                             "kubectl.kubernetes.io/default-container", "sealcell", "spec", pod);
    return json_pack("{s:s, s:s, s:o, s:o}", "apiVersion", "batch/v1", "kind", "Job", "metadata",
                     metadata_for(draft, name_for(draft->arena, draft->task_id)), "spec", spec);
}

/* Far more people may read pods than Secrets, and a request has variables and stdin. */
static json_t *secret_for(const struct job_draft *draft)
{
    return json_pack("{s:s, s:s, s:o, s:O}", "apiVersion", "v1", "kind", "Secret", "metadata",
                     metadata_for(draft, draft->secret_name), "stringData", draft->contents);
}

/* As Go writes it, which spends six bytes on each of these. */
static size_t applied_size(const char *text)
{
    size_t size = 0;
    for (const char *at = text; *at; at++)
        size += strchr("<>&", *at) ? 6 : 1;
    return size;
}

static int check_object(const json_t *object, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, object);
    /* A quote within a string is escaped, so this is json_text's form for other bytes. */
    if (strstr(text.data, "{\"base64\":"))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "a Job's options and file names must be UTF-8");
    if (applied_size(text.data) <= MAX_OBJECT_SIZE)
        return 0;
    error_coded(err, ERROR_INVALID_REQUEST, "the Job would take %zu bytes, past the cap of 250 KiB",
                applied_size(text.data));
    return error_remedy(err, "send a request this large to the service");
}

static const char *with_random_end(struct arena *arena, const char *start)
{
    char random[RANDOM_HEX_SIZE];
    random_hex(random, sizeof random);
    return arena_printf(arena, "%s-%s", start, random);
}

json_t *job_manifest(struct arena *arena, const struct kubernetes_job *job, struct error *err)
{
    AUTO_JSON *contents = json_object();
    AUTO_JSON *files = json_array();
    AUTO_JSON *args = json_array();
    const char *task_id =
        job->request->task_id ? job->request->task_id : with_random_end(arena, "t");
    /*
     * If the id alone named the Secret, a second request with that id could replace the first, or
     * pass for it. A digest would let anyone who can read pods confirm a guess of the request.
     */
    const char *secret_name = with_random_end(arena, name_for(arena, task_id));
    const struct job_draft draft = {arena, job, task_id, secret_name, contents, files, args};
    if (check_job(job, err) < 0 || add_task(&draft, err) < 0)
        return NULL;
    AUTO_JSON *batch_job = wrap_in_job(&draft, pod_for(&draft));
    AUTO_JSON *secret = secret_for(&draft);
    if (check_object(batch_job, err) < 0 || check_object(secret, err) < 0)
        return NULL;
    return json_pack("{s:s, s:s, s:[O, O]}", "apiVersion", "v1", "kind", "List", "items", batch_job,
                     secret);
}

#include "backends/guest/protocol/control.h"

#include <signal.h>
#include <string.h>

#include "base/ipc/wire.h"
#include "compiler/seccomp/table.h"

enum {
    MAX_PROCESSES = 200,
    MAX_PROCESS_TEXT_LENGTH = 80,
    MAX_WAIT_STATUS = 0xffff
};

/* The last two bytes are not moved, so whatever is read ends properly. */
static void move_selection(struct wire *wire, struct sync_selection *selection)
{
    const size_t length = sizeof selection->patterns - 2;
    const void *bytes = wire_view(wire, selection->patterns, length);
    if (bytes && !wire->out)
        memcpy(selection->patterns, bytes, length);
}

static void move_guest_request(struct wire *wire, struct guest_request *guest_request)
{
    WIRE_RANGE(wire, guest_request->kind, 0, GUEST_REQUEST_COLLECT);
    WIRE_RANGE(wire, guest_request->scope, 0, SIGNAL_FOREGROUND);
    WIRE_RANGE(wire, guest_request->signal, 0, NSIG - 1);
    if (guest_request->kind == GUEST_REQUEST_WRITE_BACK) {
        WIRE_RANGE(wire, guest_request->serial, 0, INT64_MAX);
        WIRE_RANGE(wire, guest_request->freezes, 0, 1);
    }
    if (guest_request->kind == GUEST_REQUEST_KEEP) {
        WIRE_RANGE(wire, guest_request->folder, 0, OWN_FOLDER_COUNT - 1);
        move_selection(wire, &guest_request->selection);
    }
}

void guest_request_encode(const struct guest_request *guest_request, struct buffer *out)
{
    struct guest_request copy = *guest_request;
    move_guest_request(&(struct wire){.out = out}, &copy);
}

int guest_request_decode(const void *bytes, size_t length, struct guest_request *out,
                         struct error *err)
{
    struct wire wire = {.next = bytes, .left = length};
    *out = (struct guest_request){0};
    move_guest_request(&wire, out);
    return wire_was_read_whole(&wire) ? 0 : error_set(err, "the supervisor's request is malformed");
}

/* The name that comes back is the table's own, so it outlives the message. */
static const char *move_syscall_name(struct wire *wire, const char *name)
{
    name = wire_text(wire, name);
    if (name && text_equal(name, SYSCALL_FOREIGN_NAME))
        return SYSCALL_FOREIGN_NAME;
    const struct syscall *call = name ? syscall_by_name(name) : NULL;
    return call ? call->name : "unknown";
}

static void move_error(struct wire *wire, struct error *error)
{
    bool is_hosts_fault = wire_number(wire, error->code == ERROR_BACKEND_UNAVAILABLE, 0, 1);
    const char *message = wire_text(wire, error->message);
    if (wire->out || !message)
        return;
    AUTO_BUFFER struct buffer shown = {0};
    text_append_printable(&shown, message, strlen(message));
    error_coded(error, is_hosts_fault ? ERROR_BACKEND_UNAVAILABLE : ERROR_NONE, "%s",
                buffer_text(&shown));
}

static void move_event(struct wire *wire, struct sandbox_event *event)
{
    WIRE_RANGE(wire, event->kind, EVENT_ENDED, EVENT_CRASHED);
    WIRE_RANGE(wire, event->status, 0, MAX_WAIT_STATUS);
    WIRE_RANGE(wire, event->limit, 0, LIMIT_COUNT - 1);
    if (event->kind == EVENT_INPUT_READ)
        WIRE_RANGE(wire, event->input_read, 0, INT64_MAX);
    if (event->kind == EVENT_SYSCALL)
        WIRE_SET(wire, event->syscall, move_syscall_name(wire, event->syscall));
    if (event->kind == EVENT_SETUP_FAILED || event->kind == EVENT_CRASHED)
        move_error(wire, &event->error);
}

/* Texts are cut when they are written, so that the longest list fits one message. */
static json_t *move_process_text(struct wire *wire, const json_t *process, const char *key)
{
    const char *given = json_get_string(process, key);
    const char *text = wire_text(
        wire, given ? arena_printf(wire->arena, "%.*s", MAX_PROCESS_TEXT_LENGTH, given) : NULL);
    wire->failed |= text && strlen(text) > MAX_PROCESS_TEXT_LENGTH;
    return json_message(text);
}

static json_t *move_processes(struct wire *wire, const json_t *given)
{
    size_t size = json_array_size(given);
    int64_t count =
        wire_number(wire, size < MAX_PROCESSES ? (int64_t)size : MAX_PROCESSES, 0, MAX_PROCESSES);
    json_t *list = json_array();
    for (size_t i = 0; i < (size_t)count; i++) {
        static const char *const texts[] = {"name", "state", "waiting_on"};
        const json_t *process = json_array_get(given, i);
        json_int_t pid = wire_number(wire, json_get_integer(process, "pid"), -1, INT32_MAX);
        json_t *moved = json_pack("{s:I}", "pid", pid);
        for (size_t text = 0; text < COUNT_OF(texts); text++)
            json_object_set_new(moved, texts[text], move_process_text(wire, process, texts[text]));
        json_array_append_new(list, moved);
    }
    return list;
}

static json_t *move_denials(struct wire *wire, const json_t *given)
{
    int64_t count = wire_number(wire, (int64_t)json_array_size(given), 0, SYSCALL_NUMBER_LIMIT);
    json_t *list = json_array();
    for (size_t i = 0; i < (size_t)count; i++) {
        const json_t *denial = json_array_get(given, i);
        const char *name = move_syscall_name(wire, json_get_string(denial, "name"));
        json_int_t times =
            wire_number(wire, json_get_integer(denial, "count"), 1, JSON_MAX_INTEGER);
        json_array_append_new(
            list, json_pack("{s:s, s:s, s:I}", "kind", "syscall", "name", name, "count", times));
    }
    return list;
}

static json_t *move_report(struct wire *wire, struct sandbox_report *report)
{
    WIRE_RANGE(wire, report->cpu_time_ms, UNMEASURED, JSON_MAX_INTEGER);
    WIRE_RANGE(wire, report->peak_memory_bytes, UNMEASURED, JSON_MAX_INTEGER);
    WIRE_RANGE(wire, report->peak_resident_bytes, UNMEASURED, JSON_MAX_INTEGER);
    WIRE_RANGE(wire, report->process_count_peak, UNMEASURED, JSON_MAX_INTEGER);
    WIRE_RANGE(wire, report->disk_bytes, UNMEASURED, JSON_MAX_INTEGER);
    WIRE_RANGE(wire, report->out_of_memory, 0, 1);
    WIRE_RANGE(wire, report->killed_background, 0, 1);
    WIRE_RANGE(wire, report->counts_input, 0, 1);
    WIRE_RANGE(wire, report->input_read, 0, INT64_MAX);
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        WIRE_RANGE(wire, report->reached[id], 0, 1);
    return move_denials(wire, report->denials);
}

/* Returns the processes or the denials as they were moved, or NULL. */
static json_t *move_guest_event(struct wire *wire, struct guest_event *guest_event)
{
    WIRE_RANGE(wire, guest_event->kind, 0, GUEST_EVENT_REPORT);
    if (guest_event->kind == GUEST_EVENT_SANDBOX)
        move_event(wire, &guest_event->event);
    if (guest_event->kind == GUEST_EVENT_WRITTEN_BACK) {
        WIRE_RANGE(wire, guest_event->serial, 0, INT64_MAX);
        WIRE_RANGE(wire, guest_event->has_failed, 0, 1);
    }
    if (guest_event->kind == GUEST_EVENT_SYNCED) {
        WIRE_RANGE(wire, guest_event->folders, 0, (1 << OWN_FOLDER_COUNT) - 1);
        WIRE_RANGE(wire, guest_event->synced_at, 0, INT64_MAX);
        WIRE_RANGE(wire, guest_event->is_last, 0, 1);
        WIRE_RANGE(wire, guest_event->has_failed, 0, 1);
    }
    if (guest_event->kind == GUEST_EVENT_OUTPUT) {
        struct last_output *piece = &guest_event->piece;
        WIRE_RANGE(wire, guest_event->output, 0, TASK_OUTPUT_COUNT - 1);
        WIRE_RANGE(wire, piece->length, 1, OUTPUT_PIECE_CAP);
        WIRE_SET(wire, piece->bytes, wire_view(wire, piece->bytes, piece->length));
    }
    if (guest_event->has_failed)
        move_error(wire, &guest_event->event.error);
    if (guest_event->kind == GUEST_EVENT_PROCESSES)
        return move_processes(wire, guest_event->processes);
    return guest_event->kind >= GUEST_EVENT_OBSERVED ? move_report(wire, &guest_event->report)
                                                     : NULL;
}

void guest_event_encode(const struct guest_event *guest_event, struct buffer *out)
{
    AUTO_ARENA struct arena arena = {0};
    struct guest_event copy = *guest_event;
    json_decref(move_guest_event(&(struct wire){.out = out, .arena = &arena}, &copy));
}

int guest_event_decode(const void *bytes, size_t length, struct guest_event *out, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct wire wire = {.next = bytes, .left = length, .arena = &arena};
    *out = (struct guest_event){0};
    AUTO_JSON *list = move_guest_event(&wire, out);
    if (!wire_was_read_whole(&wire))
        return error_set(err, "the guest sent a malformed message");
    if (out->kind == GUEST_EVENT_PROCESSES)
        out->processes = json_incref(list);
    else
        out->report.denials = json_incref(list);
    return 0;
}

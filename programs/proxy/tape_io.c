#include "programs/proxy/tape_io.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "runtime/egress/proxy_protocol.h"

static void append(struct tape_io *tape_io, enum frame_kind kind, uint32_t number,
                   struct slice bytes)
{
    tape_io->has_failed =
        tape_io->has_failed || tape_append(PROXY_TAPE_FD, kind, number, bytes.at, bytes.length) < 0;
}

static void index_request(struct tape_io *tape_io, const struct buffer *line)
{
    char key[SHA256_HEX_SIZE];
    sha256_hex(buffer_text(line), line->length, key);
    if (!json_object_get(tape_io->unplayed, key))
        json_object_set_new(tape_io->unplayed, key, json_array());
    json_array_append_new(json_object_get(tape_io->unplayed, key),
                          json_integer((json_int_t)tape_io->exchanges.count));
    const char *server = strstr(buffer_text(line), "://");
    if (server)
        json_object_setn_new_nocheck(tape_io->servers, server + 3, strcspn(server + 3, "/*"),
                                     json_true());
    LIST_PUSH(&tape_io->arena, tape_io->exchanges, {.ending = ENDING_ABANDONED});
}

static int index_frame(struct tape_io *tape_io, const struct tape_frame *frame)
{
    AUTO_BUFFER struct buffer bytes = {0};
    if (frame->kind != FRAME_REPLY && tape_read(PROXY_TAPE_FD, frame, &bytes) < 0)
        return -1;
    if (frame->kind == FRAME_REQUEST)
        index_request(tape_io, &bytes);
    if (frame->kind != FRAME_REPLY && frame->kind != FRAME_END)
        return 0;
    errno = EBADMSG;
    if (frame->number >= tape_io->exchanges.count || frame->length == 0)
        return -1;
    struct recorded_exchange *exchange = &tape_io->exchanges.items[frame->number];
    if (frame->kind == FRAME_REPLY) {
        LIST_PUSH(&tape_io->arena, exchange->reply, *frame);
    } else {
        exchange->ending = (enum tape_ending)bytes.data[0];
        snprintf(exchange->body, sizeof exchange->body, "%s", bytes.data + 1);
    }
    return 0;
}

int tape_io_load(struct tape_io *tape_io, const json_t *settings, struct error *err)
{
    if (!settings)
        return 0;
    tape_io->mode =
        json_is_true(json_object_get(settings, "replays")) ? TAPE_IO_REPLAYS : TAPE_IO_RECORDS;
    tape_io->room = (uint64_t)json_get_integer(settings, "most_bytes");
    tape_io->unplayed = json_object();
    tape_io->servers = json_object();
    struct tape_frame frame;
    int found;
    for (uint64_t offset = 0; (found = tape_next(PROXY_TAPE_FD, &offset, &frame)) > 0;)
        if (index_frame(tape_io, &frame) < 0)
            break;
    return found == 0 ? 0 : error_errno(err, "cannot read the recorded exchanges");
}

int tape_io_finish(struct tape_io *tape_io)
{
    if (tape_io->mode != TAPE_IO_OFF)
        append(tape_io, FRAME_LAST, tape_io->unrecorded_count, slice_of(""));
    return tape_io->has_failed ? -1 : 0;
}

void tape_io_note_gap(struct tape_io *tape_io, const char *format, ...)
{
    if (tape_io->has_gap)
        return;
    AUTO_BUFFER struct buffer why = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&why, format, args);
    va_end(args);
    append(tape_io, FRAME_GAP, 0, slice_of(buffer_text(&why)));
    tape_io->has_gap = true;
}

void tape_io_write(struct tape_io *tape_io, enum frame_kind kind, uint32_t number,
                   struct slice bytes)
{
    if (tape_io->room < FRAME_HEAD_SIZE + bytes.length)
        tape_io_note_gap(tape_io, "the task's traffic is past the size that --record-limit allows");
    else if (tape_io->frame_count >= MAX_FRAMES)
        tape_io_note_gap(tape_io, "the replies came in more than the cap of %d pieces", MAX_FRAMES);
    if (tape_io->has_gap)
        return;
    tape_io->room -= FRAME_HEAD_SIZE + bytes.length;
    tape_io->frame_count++;
    append(tape_io, kind, number, bytes);
}

uint32_t tape_io_begin(struct tape_io *tape_io, struct slice line)
{
    if (tape_io->exchange_count >= MAX_EXCHANGES)
        tape_io_note_gap(tape_io, "the task made more than the cap of %d requests", MAX_EXCHANGES);
    tape_io_write(tape_io, FRAME_REQUEST, tape_io->exchange_count, line);
    return tape_io->exchange_count++;
}

const struct recorded_exchange *tape_io_next_match(struct tape_io *tape_io, struct slice line,
                                                   const char *body)
{
    char key[SHA256_HEX_SIZE];
    sha256_hex(line.at, line.length, key);
    json_t *positions = json_object_get(tape_io->unplayed, key);
    for (size_t i = 0; i < json_array_size(positions) && (body || i == 0); i++) {
        const struct recorded_exchange *exchange =
            &tape_io->exchanges.items[json_integer_value(json_array_get(positions, i))];
        if (*exchange->body && !text_equal(exchange->body, body))
            continue;
        json_array_remove(positions, i);
        return exchange;
    }
    return NULL;
}

bool tape_io_knows_server(const struct tape_io *tape_io, const char *name)
{
    return json_object_get(tape_io->servers, name);
}

void tape_io_note_unrecorded(struct tape_io *tape_io, struct slice line)
{
    if (tape_io->unrecorded_count++ < MAX_LISTED_UNRECORDED)
        append(tape_io, FRAME_UNRECORDED, 0, line);
}

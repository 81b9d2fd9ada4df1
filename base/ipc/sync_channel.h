/*
 * A sync channel joins a saver to the relay of a guest that holds the saver's folder on a disk of
 * its own. The saver reads the host's copy of that folder, so it needs to know how fresh that is.
 *
 * It is a SOCK_SEQPACKET pair, and each message is one of these bytes. If it ends without
 * SYNC_CHANNEL_FINAL, the guest was lost, and the host's copy may be old or half updated.
 */
#pragma once

/* Begins the name of a file that a sync is still writing. One that is killed may leave it. */
#define SYNC_TEMP_PREFIX ".sealcell-sync-"

enum sync_channel_message {
    SYNC_CHANNEL_NOTHING,
    SYNC_CHANNEL_CLOSED, /* never sent */
    /* From the saver, which waits for an answer before it asks again. */
    SYNC_CHANNEL_REQUEST,
    /* From the relay. */
    SYNC_CHANNEL_SYNCED, /* the copy has all that was written before the request */
    SYNC_CHANNEL_FAILED,
    SYNC_CHANNEL_FINAL, /* the task is dead, and the copy has all that it wrote; needs no request */
};

/* Neither of these blocks. */
void sync_channel_send(int channel, enum sync_channel_message message);
enum sync_channel_message sync_channel_receive(int channel);

#!/bin/sh
# Runs in the guest at boot: each /srv/jobs/ORDER.USER, in a real SSH login of that user.
# What follows \036 on a line is for run.py: "ready", then each job's exit status.

# No udev makes /dev/loop-control, and root's disk images need it.
modprobe loop

{
    printf '\036ready\n'
    for job in /srv/jobs/*; do
        ssh -n -o BatchMode=yes "${job##*.}@127.0.0.1" \
            "SEALCELL_TEST_HOST=$SEALCELL_TEST_HOST exec bash $job" 2>&1
        printf '\036%s\n' "$?"
    done
} | cat >"$(echo /dev/vport*p1)"

# Writes to the port are queued. The host stops the guest once it has read them all.
sleep 30

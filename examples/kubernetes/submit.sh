#!/bin/sh
# Usage: sealcell job ... | submit.sh [KUBECTL-OPTION]...
# Applies a Job, and then its Secret with the Job as the owner, so that Kubernetes deletes both
# together. The manifest cannot say that itself: an owner is named by a uid that the cluster chooses.
set -eu

manifest=$(cat)
job=$(printf '%s\n' "$manifest" | jq '.items[] | select(.kind == "Job")' |
    kubectl apply "$@" --output json --filename -)
owner=$(printf '%s\n' "$job" | jq '{apiVersion, kind, name: .metadata.name, uid: .metadata.uid}')
printf '%s\n' "$manifest" |
    jq --argjson owner "$owner" '.items[] | select(.kind == "Secret") | .metadata.ownerReferences = [$owner]' |
    kubectl apply "$@" --filename - >/dev/null
printf '%s\n' "$owner" | jq -r '"job/" + .name'

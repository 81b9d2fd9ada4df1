#!/bin/sh
# Usage: collect-logs.sh [--witnessed | --trust FILE] NEW_FOLDER
# Fetches each node's checkpoint and export, for `sealcell audit verify --fleet`.
# A node that does not answer is left out, and that command then names it.
#
# `verify --fleet --trust` needs cosigned checkpoints. A node that has none is left out too.
#   --trust FILE  Each node asks this file's witnesses to cosign its log now.
#   --witnessed   Each node gives the newest checkpoint that is cosigned already, and the records
#                 up to it.
set -eu

option=
case $#:${1-} in
1:[!-]*) ;;
2:--witnessed) option=$1 && shift ;;
3:--trust)
    { [ -f "$2" ] && [ -r "$2" ]; } || { echo "$0: $2 is not a readable file" >&2 && exit 2; }
    option=$1 trust=$2
    shift 2
    ;;
*) echo "usage: $0 [--witnessed | --trust FILE] NEW_FOLDER" >&2 && exit 2 ;;
esac
mkdir "$1"

in_pod() {
    kubectl exec --namespace "${NAMESPACE:-sealcell}" --stdin "$pod" -- sealcell audit "$@"
}

fetch_checkpoint() {
    case $option in
    --trust) in_pod witness --trust /dev/stdin <"$trust" ;;
    --witnessed) in_pod checkpoint --witnessed </dev/null ;;
    *) in_pod checkpoint </dev/null ;;
    esac
}

pods=$(kubectl get pods --namespace "${NAMESPACE:-sealcell}" \
    --selector app.kubernetes.io/name=sealcell,app.kubernetes.io/component=service \
    --output jsonpath='{range .items[*]}{.spec.nodeName}/{.metadata.name}{" "}{end}')
status=0
for place in $pods; do
    pod=${place#*/}
    files=$1/${place%/*}
    fetch_checkpoint >"$files.checkpoint" &&
        in_pod export --up-to /dev/stdin <"$files.checkpoint" >"$files.jsonl" && continue
    echo "$0: cannot collect the log of ${place%/*}" >&2
    rm -f "$files.checkpoint" "$files.jsonl"
    status=1
done
exit $status

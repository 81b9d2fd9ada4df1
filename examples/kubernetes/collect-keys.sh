#!/bin/sh
# Usage: collect-keys.sh FILE
# Adds each node's public key to the list that `sealcell audit verify --keys` trusts.
# A node that is listed gets a further line only for a key that it rotated to from a listed one.
set -eu

[ $# -eq 1 ] || { echo "usage: $0 FILE" >&2 && exit 2; }
list=$1
touch "$list"

key_in_pod() {
    kubectl exec --namespace "${NAMESPACE:-sealcell}" "$pod" -- sealcell audit key "$@" </dev/null
}

# The list may have been saved with CRLF or a byte-order mark.
listed_keys() {
    tr -d '\r\357\273\277' <"$list" | awk -v node="$node" '$1 == node { print $2 }'
}

add_key() {
    key=$(key_in_pod) || return
    case $key in
    "" | *[!!-~]*) echo "$0: $node did not answer with a key" >&2 && return 1 ;;
    esac
    listed=$(listed_keys)
    if echo "$listed" | grep -qxF -e "$key"; then
        return
    elif [ -n "$listed" ] && ! key_in_pod --all | grep -qF -e "$listed"; then
        echo "$0: $node has another log than the listed one; retire it first" >&2
        return 1
    fi
    [ -z "$(tail -c 1 "$list")" ] || echo >>"$list"
    echo "$node $key" | tee -a "$list"
}

pods=$(kubectl get pods --namespace "${NAMESPACE:-sealcell}" \
    --selector app.kubernetes.io/name=sealcell,app.kubernetes.io/component=service \
    --output jsonpath='{range .items[*]}{.spec.nodeName}/{.metadata.name}{" "}{end}')
[ -n "$pods" ] || { echo "$0: the service has no pod yet" >&2 && exit 1; }
status=0
for place in $pods; do
    node=${place%/*}
    pod=${place#*/}
    add_key && continue
    echo "$0: cannot add the key of $node" >&2
    status=1
done
exit $status

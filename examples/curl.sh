#!/bin/sh
# Hearth's own API from a shell: eval "$(hearth env)"; sh curl.sh
set -eu
api() {
	path=$1
	shift
	curl -sS --fail-with-body -H "Authorization: Bearer $HEARTH_API_KEY" "$HEARTH_URL/v1$path" "$@"
}
field() { python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]].strip())' "$1"; }

id=$(api /sandboxes -d '{"network": {"allow": ["pypi.org"]}}' | field id)
api "/sandboxes/$id/commands" -d '{"argv": ["python", "-c", "print(6 * 7)"]}' | field stdout
api "/sandboxes/$id" -X DELETE

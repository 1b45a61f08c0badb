#!/bin/sh
# join.sh FOLDER COMMAND...
# Runs a command in the node's cgroups.
set -eu
while read -r group; do
    echo $$ > "$group/cgroup.procs"
done < "$1/cgroups"
shift
exec "$@"

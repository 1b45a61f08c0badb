#!/bin/bash
# supervise.sh FOLDER ROOT TOOLS
# Runs the node until standard input closes, and then removes its cgroups and its folder. Input also closes when the
# process that started the node is killed, so even then nothing is left behind.
set -euo pipefail
folder=$1
files=$(dirname "$0")
groups=()

clean_up() {
    for group in "${groups[@]}"; do
        # The kernel needs a moment to release a cgroup after its last process has ended.
        for _ in {1..100}; do
            find "$group" -depth -type d -delete 2> /dev/null && break
            sleep 0.1
        done
    done
    rm -rf --one-file-system "$folder"
}
trap clean_up EXIT

# Each hierarchy gets a child of the present cgroup, so the node stays within this process's limits.
while IFS=: read -r _ controllers path; do
    [ -n "$controllers" ] || continue
    parent=/sys/fs/cgroup/${controllers#name=}${path%/}
    group=$parent/sandgate-node-$$
    mkdir "$group"
    groups+=("$group")
    if [ "$controllers" = cpuset ]; then
        cat "$parent/cpuset.cpus" > "$group/cpuset.cpus"
        cat "$parent/cpuset.mems" > "$group/cpuset.mems"
    fi
done < /proc/self/cgroup
printf '%s\n' "${groups[@]}" > "$folder/cgroups"

"$files/join.sh" "$folder" unshare --fork --kill-child --pid --net --mount --cgroup --uts --ipc --propagation private \
    "$files/init.sh" "$@"

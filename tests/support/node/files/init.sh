#!/bin/bash
# init.sh FOLDER ROOT TOOLS
# The first process in the node's namespaces. It builds the node's file system and network, and lives until standard
# input closes. When it ends, the kernel ends every other process of the node and drops its mounts.
set -euo pipefail
folder=$1
lower=$2
tools=$3
root=$folder/root

# /proc is still the machine's, so this is the number by which the tests find these namespaces.
read -r pid _ < /proc/self/stat

mkdir "$root" "$folder/overlay"
mount -t tmpfs tmpfs "$folder/overlay"
mkdir "$folder"/overlay/{upper,work}
mount -t overlay overlay -o "lowerdir=$lower,upperdir=$folder/overlay/upper,workdir=$folder/overlay/work" "$root"

bind() {
    mkdir -p "$1" "$root$2"
    mount --bind "${@:3}" "$1" "$root$2"
}
mount -t tmpfs tmpfs "$root/run"
mount -t tmpfs tmpfs "$root/tmp"
# containerd's snapshots are overlays, which cannot lie on an overlay.
for state in /var/lib/containerd /var/lib/kubelet /var/log /var/tmp; do
    bind "$folder/state$state" "$state"
done
# These come last, because they may lie below one of the folders above.
bind "$tools" "$tools" -o ro
bind "$folder" "$folder"

mount -t tmpfs tmpfs "$root/dev"
for device in null zero full random urandom tty; do
    cp -a "/dev/$device" "$root/dev"
done
mkdir "$root"/dev/{pts,shm}
mount -t devpts devpts -o newinstance,ptmxmode=0666 "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
# The kubelet reads the kernel's log. It gets a pipe that stays open and empty.
mkfifo "$root/dev/kmsg"
exec 3<> "$root/dev/kmsg"

mount -t sysfs sysfs -o ro "$root/sys"
mount -t tmpfs tmpfs "$root/sys/fs/cgroup"
while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    hierarchy=$root/sys/fs/cgroup/${controllers#name=}
    mkdir "$hierarchy"
    mount -t cgroup cgroup -o "${controllers/#name=/none,name=}" "$hierarchy"
done < /proc/self/cgroup

# Only the network's settings belong to a namespace, so all others are read-only. The kubelet insists on six values,
# and reads them from private files.
mount -t proc proc "$root/proc"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount --rbind "$root/proc/sys" "$root/proc/sys"
mount -o remount,bind,ro "$root/proc/sys"
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p "$root/run")
    echo "${setting#*=}" > "$file"
    mount --bind "$file" "$root/proc/sys/${setting%=*}"
done

hostname node
echo "127.0.0.1 localhost node" > "$root/etc/hosts"
: > "$root/etc/resolv.conf"
cd "$root"
mkdir machine
pivot_root . machine
hash -r
umount --lazy /machine
mount --make-rshared /

# The node has no link to the machine and no default route. An empty bridge holds its address.
ip link set lo up
ip link add node0 up type bridge
ip address add 10.200.0.1/24 dev node0
ip route add 10.96.0.0/24 dev node0
echo 1 > /proc/sys/net/ipv4/ip_forward

# A second namespace stands for the world outside the cluster, with a public and a private address.
ip netns add outside
ip link add outside0 up type veth peer name eth0 netns outside
ip -n outside link set lo up
ip -n outside link set eth0 up
for network in 203.0.113 192.168.77; do
    ip address add "$network.1/24" dev outside0
    ip -n outside address add "$network.10/24" dev eth0
done
ip -n outside route add default via 203.0.113.1

echo "$pid" > "$folder/pid.new"
mv "$folder/pid.new" "$folder/pid"
exec catatonit -- cat

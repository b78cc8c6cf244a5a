#!/bin/sh
# record.sh PERFNS OUTPUT: makes the sample recording of a new format version. Run it as root.
# It has a container and a JIT. Its paths, host name, boot id and cgroup are made up, so that it
# says nothing about the machine but the kernel's release and the CPU.
set -eu
if [ -z "${IS_ISOLATED:-}" ]; then
    IS_ISOLATED=1 exec unshare --mount --uts --pid --fork --mount-proc "$0" "$@"
fi
workloads=$(realpath "$(dirname "$0")/../workloads")
id=$(printf sample | sha256sum | cut -c1-64)
cgroup=$(findmnt --noheadings --list --types cgroup2 --output TARGET | head -n 1)/docker-$id.scope
exec 3<"$1" 4>"$2"
hostname sample
mount -t tmpfs none /tmp
mkdir -p /tmp/sample/image
cd /tmp/sample
cat <&3 >perfns
chmod +x perfns

build() { gcc -O1 -fno-omit-frame-pointer -static -DTAG=inner -o "$1" "$workloads/$2"; }
build contain contain.c
build image/app burn.c
build image/jit jit.c
echo 00000000-1111-2222-3333-444444444444 >boot_id
mount --bind boot_id /proc/sys/kernel/random/boot_id
mount -t tmpfs none /var/lib
mkdir -p "/var/lib/docker/containers/$id"
echo '{"Name":"/web","Config":{"Image":"shop:1"}}' >"/var/lib/docker/containers/$id/config.v2.json"

mkdir "$cgroup"
trap 'rmdir "$cgroup"' EXIT
env -i HOME=/tmp/sample PATH=/usr/bin:/bin ./perfns record -g -z -e cpu-clock:u -F 199 -- sh -ec \
    "echo 0 >$cgroup/cgroup.procs
    ./contain image /app 200
    ./contain image /jit anonymous map code run code 200"
cat perf.data >&4

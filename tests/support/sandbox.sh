#!/bin/sh
# Runs a command where a kubelet or a Docker engine can change nothing on the host: in new namespaces
# of every kind but user, with only loopback, private system folders, and a child of our own cgroups.
set -eu

if [ "$1" != --inside ]; then
  mounts=$(awk '$3 ~ /^cgroup/ {print $2 ":" $3 ":" $4}' /proc/mounts)
  children=
  for entry in $mounts; do
    point=${entry%%:*}
    own=$(awk -F: -v options=",${entry##*:}," -v type="$entry" \
      '($2 == "" && type ~ /:cgroup2:/) || ($2 != "" && index(options, "," $2 ",")) {print $3}' \
      /proc/self/cgroup)
    child=$point${own%/}/gpuslice-test-$$
    mkdir "$child"
    children="$children $child"
    for setting in cpuset.cpus cpuset.mems; do
      [ ! -e "$child/$setting" ] || cat "$child/../$setting" > "$child/$setting"
    done
  done
  trap 'find $children -depth -type d -exec rmdir {} +' EXIT
  trap 'kill -KILL $sandbox; wait' TERM INT
  MOUNTS=$mounts sh -c 'for child in $0; do echo $$ > "$child/cgroup.procs"; done; exec "$@"' \
    "$children" unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc \
    sh "$0" --inside "$@" &
  sandbox=$!
  wait $sandbox
  exit
fi
shift

hostname gpu-node
ip link set lo up
ip address add 192.0.2.10/32 dev lo
mount -t sysfs sysfs /sys
case $MOUNTS in /sys/fs/cgroup:cgroup2:*) ;; *) mount -t tmpfs tmpfs /sys/fs/cgroup ;; esac
for entry in $MOUNTS; do
  point=${entry%%:*} rest=${entry#*:}
  mkdir -p "$point"
  mount -t "${rest%%:*}" -o "${rest#*:}" cgroup "$point"
done
for folder in /run /var/lib /var/log /opt; do mount -t tmpfs tmpfs $folder; done

# The kubelet writes these for the whole host, unless they hold its values already.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=/run/sysctl-$(basename "${setting%=*}")
  echo "${setting#*=}" > "$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
# For `kubectl exec`, the API server dials the kubelet by the node's name.
printf '127.0.0.1 localhost\n192.0.2.10 gpu-node\n' > /run/hosts
mount --bind /run/hosts /etc/hosts
mount --make-rshared /

# Not exec: process 1 must reap the containers' shims.
GPUSLICE_TEST_SANDBOX=1 "$@"

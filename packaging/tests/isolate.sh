#!/usr/bin/env bash
# isolate.sh COMMAND...: runs it with its own processes, a network of loopback alone, an empty /run,
# and copies of /etc, /usr and /var that are thrown away. So dpkg changes nothing on this machine,
# and nothing reaches its systemd.
set -euo pipefail
PATH=/usr/sbin:/usr/bin:/sbin:/bin

if [ $$ -ne 1 ]; then
  exec unshare --mount --net --pid --kill-child --mount-proc "$0" "$@"
fi

ip link set lo up
mount -t tmpfs -o mode=0755 run /run
for folder in etc usr var; do
  layers=/run/isolated/$folder
  mkdir -p "$layers"/{upper,work}
  mount -t overlay -o "lowerdir=/$folder,upperdir=$layers/upper,workdir=$layers/work" overlay "/$folder"
done

# As process 1, this shell would otherwise ignore them.
trap 'exit 130' INT TERM
"$@" &
wait $!

# shellcheck shell=sh
# Holds a pod's namespaces until its input closes, and then removes the paths in its arguments: the pod's folder, and
# its cgroups. The input also closes when the test is killed, so nothing is left behind even then.
folder=$1
shift

# The first process prints its PID on the host. Like a real pod's, it then only reaps orphans.
# shellcheck disable=SC2016 # The inner shell expands these.
unshare --pid --net --mount --fork sh -ec '
    read -r host_pid _ </proc/self/stat
    mount -t proc proc /proc
    mount --bind "$0/hosts" /etc/hosts
    ip link set lo up
    echo "$host_pid"
    exec env --ignore-signal=CHLD cat' "$folder"

# The kernel has killed the pod's other processes, but a cgroup stays busy until the last of them has gone.
for cgroup; do
    for _ in $(seq 100); do
        [ -e "$cgroup" ] || break
        find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
done
rm -rf "$folder"

# shellcheck shell=sh
# Starts a container's main process. It runs in a new copy of the sandbox's mount namespace.
#
# Arguments: the container's folder, its termination log, its capabilities, each of its cgroups as CONTROLLER=PATH,
# `--`, and the command.
folder=$1
termination_log=$2
capabilities=$3
shift 3

# The sidecar reads a container's name from the path of this mount.
mount --bind "$termination_log" "$termination_log"

# A container sees its own cgroup at /sys/fs/cgroup. Under v1 that holds a folder for each controller.
while [ "$1" != -- ]; do
    cgroup=${1#*=}
    view=$folder/cgroup/${1%%=*}
    echo 0 >"$cgroup/cgroup.procs"
    mkdir -p "$view"
    mount --bind "$cgroup" "$view"
    shift
done
shift
mount --rbind "$folder/cgroup" /sys/fs/cgroup

# The process joins the pod last, so that the sidecar never sees it half made. Its parent stays outside, which is how
# the sidecar tells a main process.
# shellcheck disable=SC2016 # The inner shell expands these.
exec nsenter --pid=/proc/1/ns/pid \
    setpriv --no-new-privs --inh-caps=-all --bounding-set="-all,$capabilities" \
    sh -c 'echo $$ >"$0/pid"; exec "$@"' "$folder" "$@"

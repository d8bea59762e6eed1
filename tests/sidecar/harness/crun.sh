# shellcheck shell=sh
# Starts a container in crun's order: its first process is forked into the pod, and only then gets its mounts and its
# cgroups. The first argument is the text of container.sh, and the others are that script's.
#
# The pause stands for a busy node. The closing `exit` keeps the shell from running the subshell without a fork.
# shellcheck disable=SC2016 # The inner shell expands these.
exec nsenter --no-fork --pid=/proc/1/ns/pid sh -ec '(sleep 1; eval "$0"); exit' "$@"

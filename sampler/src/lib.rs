//! Finds a pod's processes and reads their stacks

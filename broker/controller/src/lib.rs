//! Raft and the cluster's metadata state machine, without I/O.

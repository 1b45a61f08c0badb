//! What `sandgate doctor` asks the cluster.

package keyspace

// Incarnation is 0 when a cluster is founded, and rises with each recovery after the loss of a majority.
type Incarnation uint64

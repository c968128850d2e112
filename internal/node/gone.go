package node

// GoneError stops a node that its cluster has given up for good. Starting the node again on the
// same data ends the same way, so a supervisor should not restart it.
type GoneError struct{ error }

package route

import "time"

// Now returns the cluster's time, as well as the router knows it.
func (r *Router) Now() time.Time { return r.network.now() }

package settings

import "github.com/heatsink-kv/heatsink/placement"

// Throttle is the one remedy that each node applies by itself, without the planner.
const Throttle placement.Action = "throttle"

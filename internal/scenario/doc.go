// Package scenario holds only tests. Each tells the story of a fault that stores
// like this one have had, and shows that a whole cluster is free of it.
package scenario

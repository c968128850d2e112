//go:build cgo

package main

/*
#include <stdlib.h>

// glibc gives each thread an arena of its own. Goroutines change threads, so the
// storage engine's cache is freed in one arena and allocated again in another, and
// comes to take about twice its size. This must run before Go starts any thread.
#ifdef __GLIBC__
#include <malloc.h>
__attribute__((constructor)) static void use_one_arena(void) {
	if (getenv("MALLOC_ARENA_MAX") == NULL) mallopt(M_ARENA_MAX, 1);
}
#endif
*/
import "C"

import "github.com/heatsink-kv/heatsink/storage"

// runtimeShare is the part of --memory that the Go runtime may use. That includes the record cache.
// With cgo, Pebble's third lies outside it.
const runtimeShare = 0.35 + storage.RecordCacheShare

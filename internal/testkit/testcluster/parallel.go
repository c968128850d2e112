package testcluster

import (
	"flag"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
)

// TestsPerCPU lets this many parallel tests run at once for each CPU, where go test allows one.
// A test on a cluster spends most of its time waiting for elections, reports and timeouts. Call
// it in TestMain, before m.Run. A -parallel flag on the command line still wins.
//
// The race detector makes each test need several times the CPU, so with it nothing changes.
func TestsPerCPU(tests int) {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return
	}
	if err := flag.Set("test.parallel", strconv.Itoa(tests*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
}

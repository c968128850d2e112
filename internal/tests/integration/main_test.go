package integration

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

func TestMain(m *testing.M) {
	testcluster.TestsPerCPU(2)
	m.Run()
}

package controller_test

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

func TestMain(m *testing.M) {
	testcluster.TestsPerCPU(3)
	m.Run()
}

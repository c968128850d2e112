package partition

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestCountThatEndsAfterAClearIsTakenAgain(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "value")
	r := l.leader("k").owner("k")
	slow := r.takeSurvey()
	l.change("k", &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Clear{Clear: &peerpb.Clear{Tenant: "t"}}})
	isEmpty := func() bool { s := r.currentSurvey(); return s != nil && s.keys == 0 }
	l.eventually("the partition is counted as empty", isEmpty)
	r.survey.Store(slow)
	if r.currentSurvey() == slow {
		t.Error("a count from before the clear stands")
	}
	l.eventually("it is counted as empty again", isEmpty)
}

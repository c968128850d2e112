package agent

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

func TestReportsFollowChangesAndAreOtherwiseRare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		news, asked, loadChanged := syncx.NewSignal(), syncx.NewSignal(), false
		s := schedule{news: news, asked: asked, loadChanged: func() bool { return loadChanged }, pushed: func() bool { return true }}
		want := func(what string, wait time.Duration, urgent bool) {
			t.Helper()
			last := time.Now()
			if changed := s.await(t.Context(), last); changed != urgent || time.Since(last) != wait {
				t.Errorf("%s: the report came after %s, and urgent is %t", what, time.Since(last), changed)
			}
		}
		syncx.AwaitBeat(t.Context(), lookInterval)
		want("steady", steadyInterval, false)
		asked.Raise()
		want("asked for", minReportGap, false)
		want("steady again", steadyInterval, false)
		news.Raise()
		want("a new leader", minReportGap, true)
		loadChanged = true
		want("new load", lookInterval, true)
		loadChanged = false
		for range livelyTime / hotspot.ReportInterval {
			want("just after a change", hotspot.ReportInterval, false)
		}
		want("settled", steadyInterval, false)
		s.pushed = func() bool { return false }
		want("under an older controller", hotspot.ReportInterval, false)
	})
}

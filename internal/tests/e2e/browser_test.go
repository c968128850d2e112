//go:build system

package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

// browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	tab context.Context

	mu sync.Mutex
	// complaints are exceptions, and what the page's policy blocked.
	requested, complaints []string
}

func openBrowser(t *testing.T, url string, options ...chromedp.ExecAllocatorOption) *browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("this test needs Chromium: %v", err)
	}
	options = slices.Concat(chromedp.DefaultExecAllocatorOptions[:], options, []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.WindowSize(1400, 1000), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
	})
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	process, end := chromedp.NewExecAllocator(ctx, options...)
	tab, closeTab := chromedp.NewContext(process)
	t.Cleanup(func() { closeTab(); end(); cancel() })
	b := &browser{t: t, tab: tab}
	if err := chromedp.Listen(tab, b.note); err != nil {
		t.Fatal(err)
	}
	b.do(chromedp.Navigate(url))
	return b
}

func (b *browser) note(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		b.requested = append(b.requested, e.Request.URL)
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, fmt.Sprintf("%s %+v", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
	case *log.EventEntryAdded:
		if e.Entry.Source == "security" {
			b.complaints = append(b.complaints, e.Entry.Text)
		}
	}
}

func (b *browser) noted() (requested, complaints []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requested), slices.Clone(b.complaints)
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.tab, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.tab, chromedp.Evaluate[T](script))
	if err != nil {
		b.t.Fatalf("%s: %v", script, err)
	}
	return value
}

// click presses what a selector finds, without waiting for the mouse to get there.
func (b *browser) click(selector string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`(document.querySelector(%q).click(), true)`, selector))
}

// awaitTrue waits until a script says so.
func (b *browser) awaitTrue(what, script string) {
	b.t.Helper()
	eventually(b.t, what, func() bool { return evaluate[bool](b, script) })
}

// await waits until an element is visible and shows every part.
func (b *browser) await(id string, parts ...string) string {
	b.t.Helper()
	script := fmt.Sprintf(`(e => e?.checkVisibility() ? e.innerText : "")(document.getElementById(%q))`, id)
	return awaitText(b.t, func() string { return evaluate[string](b, script) }, parts...)
}

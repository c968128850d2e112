// Package top is the screen of kvctl top: a Bubble Tea model that draws a summary. It
// leaves the connection and the terminal to its caller.
package top

import (
	"time"

	tea "charm.land/bubbletea/v2"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

type view int

const (
	overview view = iota
	mapView
	listsView
	eventsView
	views
)

var (
	viewNames = [views]string{"overview", "map", "busiest", "events"}
	windows   = []time.Duration{2 * time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour}
)

// Screen is a tea.Model.
type Screen struct {
	take     func(*pb.HeatMapRequest) (*summary.Summary, error)
	interval time.Duration

	width, height int
	view          view
	window        int // in windows
	paused        bool
	// round counts the requests for a summary. Answers and ticks of earlier rounds are dropped, so
	// only one refresh loop is ever running.
	round int

	latest *summary.Summary
	// shownWindow is the window that latest was requested with.
	shownWindow time.Duration
	takenAt     time.Time
	// failure is the error of the last request, if it failed. Then latest is out of date.
	failure string
}

type (
	answer struct {
		round  int
		window time.Duration
		latest *summary.Summary
		err    error
	}
	tick struct{ round int }
)

// New fetches the first summary, and returns it along with a screen that shows it.
func New(take func(*pb.HeatMapRequest) (*summary.Summary, error), interval time.Duration) (Screen, *summary.Summary, error) {
	s := Screen{take: take, interval: interval, width: 120, height: 40}
	first := s.ask()
	s.accept(first)
	return s, first.latest, first.err
}

func (s Screen) ask() answer {
	window := windows[s.window]
	taken, err := s.take(&pb.HeatMapRequest{Window: durationpb.New(window), Rows: uint32(s.mapRows())})
	return answer{s.round, window, taken, err}
}

func (s *Screen) accept(a answer) {
	if a.err != nil {
		s.failure = plain.Text(status.Convert(a.err).Message())
		return
	}
	s.latest, s.shownWindow, s.takenAt, s.failure = a.latest, a.window, time.Now(), ""
}

// refresh begins a new round.
func (s Screen) refresh() (tea.Model, tea.Cmd) {
	if s.round++; s.paused {
		return s, nil
	}
	return s, func() tea.Msg { return s.ask() }
}

// Init implements tea.Model.
func (s Screen) Init() tea.Cmd { return s.wait() }

func (s Screen) wait() tea.Cmd {
	return tea.Tick(s.interval, func(time.Time) tea.Msg { return tick{s.round} })
}

// Update implements tea.Model.
func (s Screen) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch m := message.(type) {
	case tea.WindowSizeMsg:
		s.width, s.height = m.Width, m.Height
		return s.refresh()
	case tea.KeyPressMsg:
		return s.press(m.String())
	case tick:
		if m.round == s.round {
			return s.refresh()
		}
	case answer:
		if m.round == s.round {
			s.accept(m)
			return s, s.wait()
		}
	}
	return s, nil
}

func (s Screen) press(key string) (tea.Model, tea.Cmd) {
	switch key {
	case "q", "ctrl+c", "esc":
		return s, tea.Quit
	case "ctrl+z":
		return s, tea.Suspend
	case "tab", "right":
		s.view = (s.view + 1) % views
	case "shift+tab", "left":
		s.view = (s.view + views - 1) % views
	case "1", "2", "3", "4":
		s.view = view(key[0] - '1')
	case "w":
		s.window, s.paused = (s.window+1)%len(windows), false
	case "p", "space":
		s.paused = !s.paused
	default:
		return s, nil
	}
	return s.refresh()
}

// View implements tea.Model.
func (s Screen) View() tea.View {
	v := tea.NewView(s.draw())
	v.AltScreen = true
	return v
}

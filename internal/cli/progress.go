package cli

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"satchel/internal/control"
	"satchel/internal/status"
)

// showProgress draws a bar if w is a terminal. The second result wipes it.
func showProgress(w io.Writer) (control.Watcher, func()) {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return func(status.Progress) {}, func() {}
	}
	m := &meter{bar: progressbar.NewOptions(101, // never full, as a full bar cannot start again
		progressbar.OptionSetWriter(w),
		progressbar.OptionSetWidth(24),
		progressbar.OptionSetPredictTime(false),
		progressbar.OptionSetElapsedTime(false),
		progressbar.OptionUseANSICodes(true),
		progressbar.OptionThrottle(100*time.Millisecond))}
	return m.watch, func() { _ = m.bar.Clear() }
}

// meter follows one step at a time, so that steps that run together do not flicker.
type meter struct {
	bar   *progressbar.ProgressBar
	mu    sync.Mutex
	shown status.Progress
	heard time.Time
}

func (m *meter) watch(p status.Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.Step != m.shown.Step && m.shown.Done < m.shown.Total && time.Since(m.heard) < 2*time.Second {
		return
	}
	m.shown, m.heard = p, time.Now()
	const room = 44 // what 80 columns leave beside the bar
	label := []rune(clean(p.Step))
	_ = m.bar.Set(percent(p))
	m.bar.Describe(string(label[:min(len(label), room)]))
}

func percent(p status.Progress) int {
	if p.Total <= 0 {
		return 0
	}
	return int(min(max(100*float64(p.Done)/float64(p.Total), 0), 100))
}

package cli

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"satchel/internal/model/status"
)

// showProgress draws a bar if w is a terminal. The second result wipes it.
func showProgress(w io.Writer) (status.Watcher, func()) {
	if file, ok := w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		return func(status.Progress) {}, func() {}
	}
	m := &meter{out: w}
	return m.watch, m.wipe
}

// meter follows one step at a time, so that steps that run together do not flicker.
type meter struct {
	out   io.Writer
	mu    sync.Mutex
	bar   *progressbar.ProgressBar
	shown status.Progress
	heard time.Time
}

func (m *meter) watch(p status.Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	otherStep := p.Step != m.shown.Step
	if otherStep && m.shown.Done < m.shown.Total && time.Since(m.heard) < 2*time.Second {
		return
	}
	if m.bar == nil || otherStep || percent(p) < percent(m.shown) {
		const room = 44 // what 80 columns leave beside the bar
		label := []rune(clean(p.Step))
		m.bar = progressbar.NewOptions(100,
			progressbar.OptionSetWriter(m.out),
			progressbar.OptionSetDescription(string(label[:min(len(label), room)])),
			progressbar.OptionSetWidth(24),
			progressbar.OptionSetPredictTime(false),
			progressbar.OptionSetElapsedTime(false),
			progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionUseANSICodes(true))
	}
	m.shown = p
	m.heard = time.Now()
	_ = m.bar.Set(percent(p))
}

func (m *meter) wipe() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bar != nil {
		_ = m.bar.Clear()
	}
}

func percent(p status.Progress) int {
	if p.Total <= 0 {
		return 0
	}
	return int(min(max(100*float64(p.Done)/float64(p.Total), 0), 100))
}

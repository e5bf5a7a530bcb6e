package guest

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"satchel/internal/model/status"
	"satchel/internal/platform/wake"
)

// A guest's comings and goings get presenceBurst lines in the log, and then one in each presenceEvery.
const (
	presenceBurst = 6
	presenceEvery = time.Minute
)

// LogPresence logs when a guest that this node feeds connects or leaves, until ctx ends.
func (r *Register) LogPresence(ctx context.Context, log *slog.Logger) {
	logged := presenceLog{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake.Beat(reportEvery):
		}
		now := time.Now()
		for _, g := range logged.news(r.View(now).Guests, now) {
			if g.State == status.Alive {
				log.Info("a guest has connected", "guest", g.Name, "address", g.Address, "link", g.Link)
			} else {
				log.Info("a guest has left", "guest", g.Name)
			}
		}
	}
}

// presenceLog has what the log last said of each guest, by name.
type presenceLog map[string]*presence

type presence struct {
	state status.MemberState
	lines *rate.Limiter
}

// news returns the guests to write a line about. A change that has to wait is returned later, if it still holds.
func (l presenceLog) news(guests []status.Guest, now time.Time) (changed []status.Guest) {
	listed := map[string]bool{}
	for _, g := range guests {
		listed[g.Name] = true
		last := l[g.Name]
		if last == nil {
			last = &presence{status.Dead, rate.NewLimiter(rate.Every(presenceEvery), presenceBurst)}
			l[g.Name] = last
		}
		if last.state != g.State && last.lines.AllowN(now, 1) {
			last.state = g.State
			changed = append(changed, g)
		}
	}
	for name, last := range l {
		if listed[name] {
			continue
		}
		delete(l, name)
		if last.state == status.Alive {
			changed = append(changed, status.Guest{Name: name, State: status.Dead})
		}
	}
	return changed
}

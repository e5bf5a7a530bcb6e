// Package browsertest drives the dashboard in headless Chromium, for tests. It
// runs the Chromium or Chrome that is installed, and fails without one.
package browsertest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"satchel/internal/testbed/testdb"
)

const patience = 60 * time.Second

// Page is one tab. Its methods fail the test on any error.
type Page struct {
	t   *testing.T
	ctx context.Context //nolint:containedctx // chromedp identifies the tab by it.
}

// Open loads a page in a browser that can resolve no name. The test fails if the
// page throws an exception or breaks its content policy.
func Open(t *testing.T, url string) *Page {
	t.Helper()
	profile, err := os.MkdirTemp(testdb.Workspace(t).Dir, "browser")
	testdb.Must(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.UserDataDir(profile), chromedp.Env("TMPDIR="+filepath.Dir(profile)), // Chromium leaves folders in both
		chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.*"),
	)
	ctx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var reading sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		reading.Wait()
	})
	console := chromedp.Console(ctx)
	reading.Go(func() {
		for message, err := range console {
			// Requests fail whenever a test stops a node.
			failedRequest := message.Source == "network" && strings.Contains(message.URL, "/api/")
			if err == nil && !failedRequest && (message.IsException() || message.Type == "error") {
				t.Errorf("the page reported: %s (%s:%d)", message, message.URL, message.Line+1)
			}
		}
	})
	p := &Page{t: t, ctx: ctx}
	p.Resize(1360, 900)
	run(p, chromedp.Navigate(url))
	return p
}

func run[T any](p *Page, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		p.t.Fatalf("browser: %v", err)
	}
	return result
}

// Eval returns the value of a JavaScript expression, or of the promise that it is.
func Eval[T any](p *Page, expression string) T {
	p.t.Helper()
	return run(p, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Texts returns the text of each element that matches a CSS selector.
func (p *Page) Texts(selector string) []string {
	p.t.Helper()
	quoted, _ := json.Marshal(selector) //nolint:errchkjson // A string always encodes.
	return Eval[[]string](p, fmt.Sprintf(`[...document.querySelectorAll(%s)].map((e) => e.textContent)`, quoted))
}

// Until waits for a condition, and shows the page's text if it never holds.
func (p *Page) Until(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("never saw %s on this page:\n%.3000s", what, Eval[string](p, "document.body.innerText"))
		}
	}
}

// Await waits until the elements that match a selector hold all the texts.
func (p *Page) Await(selector string, texts ...string) {
	p.t.Helper()
	p.Until(fmt.Sprintf("%s with %q", selector, texts), func() bool {
		found := p.Texts(selector)
		for _, text := range texts {
			if !strings.Contains(strings.Join(found, "\n"), text) {
				return false
			}
		}
		return len(found) > 0
	})
}

// AwaitCount waits until n elements match a selector.
func (p *Page) AwaitCount(selector string, n int) {
	p.t.Helper()
	p.Until(fmt.Sprintf("%d of %s", n, selector), func() bool { return len(p.Texts(selector)) == n })
}

// Click clicks the middle of an element with the mouse.
func (p *Page) Click(selector string) {
	p.t.Helper()
	run(p, chromedp.Click(chromedp.CSS(selector)))
}

// Hover moves the mouse to the middle of an element.
func (p *Page) Hover(selector string) {
	p.t.Helper()
	run(p, chromedp.ScrollIntoView(chromedp.CSS(selector)))
	box := run(p, chromedp.Dimensions(chromedp.CSS(selector))).Content
	run(p, chromedp.MouseEvent(chromedp.MouseMoved, (box[0]+box[4])/2, (box[1]+box[5])/2))
}

// Type presses keys in a field.
func (p *Page) Type(selector, keys string) {
	p.t.Helper()
	run(p, chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// Press presses keys wherever the focus is. Package kb names those that are no letters.
func (p *Page) Press(keys string) {
	p.t.Helper()
	run(p, chromedp.KeyEvent(keys))
}

// Focus gives an element the focus.
func (p *Page) Focus(selector string) {
	p.t.Helper()
	run(p, chromedp.Focus(chromedp.CSS(selector)))
}

// AwaitTrue waits until a JavaScript expression is true.
func (p *Page) AwaitTrue(expression string) {
	p.t.Helper()
	p.Until(expression, func() bool { return Eval[bool](p, "Boolean("+expression+")") })
}

// Visit loads an address afresh, as a new tab would.
func (p *Page) Visit(url string) {
	p.t.Helper()
	run(p, chromedp.Navigate("about:blank"))
	run(p, chromedp.Navigate(url))
}

// Reload loads the page again.
func (p *Page) Reload() {
	p.t.Helper()
	run(p, chromedp.Reload())
}

// Resize sets the window's size.
func (p *Page) Resize(width, height int64) {
	p.t.Helper()
	run(p, chromedp.EmulateViewport(width, height))
}

// Scheme sets the user's preference to "light" or "dark".
func (p *Page) Scheme(scheme string) {
	p.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	if _, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}); err != nil {
		p.t.Fatal(err)
	}
}

// Screenshot saves the whole page among the files that `go test -artifacts` keeps.
func (p *Page) Screenshot(name string) {
	p.t.Helper()
	// Graphs follow a change of size a frame or two later.
	Eval[bool](p, `(async () => { for (let i = 0; i < 4; i++) await new Promise(requestAnimationFrame); return true })()`)
	if err := os.WriteFile(filepath.Join(p.t.ArtifactDir(), name+".png"), run(p, chromedp.FullScreenshot(100)), 0o600); err != nil {
		p.t.Fatal(err)
	}
}

// Plotted counts the pixel columns in which the graph of a figure, such as
// "latency_seconds", shows its blue line.
func (p *Page) Plotted(figure string) int {
	p.t.Helper()
	return Eval[int](p, fmt.Sprintf(`(() => {
		const canvas = document.querySelector('[data-field=%s] canvas');
		if (!canvas?.width) return 0;
		const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
		const columns = new Set();
		for (let i = 0; i < data.length; i += 4) {
			if (data[i + 3] > 100 && data[i + 2] - data[i] > 100) columns.add(i / 4 %% canvas.width);
		}
		return columns.size;
	})()`, figure))
}

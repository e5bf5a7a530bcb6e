// Feed keeps asking the node for one thing while the tab is in view, and passes
// { value, at, error, late } to its child, a function. After a failure, and while
// an answer is late, value and at are still those of the last answer. It asks
// again at once when its url or its revision changes.
import { Component } from './ui.js';
import { noteFocus, restoreFocus } from './focus.js';

// A node that is well answers within 3 s, which is how long it waits for a silent peer.
const lateAfter = 4000;
const timeout = 12000;
const retry = 2000;

async function get(url, signal) {
  try {
    const response = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(timeout)]) });
    if (!response.ok) return { error: await response.text(), late: false };
    return { value: await response.json(), at: Date.now(), error: null, late: false };
  } catch {
    return { error: 'The node does not answer.' };
  }
}

export class Feed extends Component {
  componentDidMount() {
    document.addEventListener('visibilitychange', this.ask);
    this.ask();
  }

  // Each answer may reorder or remove what has the focus.
  getSnapshotBeforeUpdate() { return noteFocus(); }

  componentDidUpdate(before, _, focus) {
    restoreFocus(focus);
    if (before.url !== this.props.url || before.revision !== this.props.revision) this.ask();
  }

  componentWillUnmount() {
    document.removeEventListener('visibilitychange', this.ask);
    this.cancel();
  }

  cancel() {
    clearTimeout(this.timer);
    this.request?.abort();
  }

  ask = async () => {
    this.cancel();
    const { url, every, hiddenEvery } = this.props;
    const request = new AbortController();
    this.request = request;
    this.timer = setTimeout(() => this.setState({ late: true }), lateAfter);
    const answer = await get(url, request.signal);
    if (request.signal.aborted) return;
    clearTimeout(this.timer);
    this.setState((before) => ({ value: before.url === url ? before.value : undefined, ...answer, url }));
    const pause = document.hidden ? hiddenEvery : answer.error ? retry : every;
    if (pause) this.timer = setTimeout(this.ask, pause);
  };

  render({ url, children }, state) {
    return children(state.url === url ? state : {});
  }
}

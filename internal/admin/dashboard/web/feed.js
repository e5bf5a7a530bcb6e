// Feed keeps asking the node for one thing while the tab is in view, and passes
// { value, error, at } to its child, a function. After a failure, value and at
// are still those of the last answer.
import { Component } from './ui.js';

const timeout = 12000;
const retry = 2000;

export class Feed extends Component {
  componentDidMount() {
    document.addEventListener('visibilitychange', this.ask);
    this.ask();
  }

  componentDidUpdate(before) {
    if (before.url !== this.props.url) this.ask();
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
    const request = (this.request = new AbortController());
    let answer;
    try {
      const response = await fetch(url, { signal: AbortSignal.any([request.signal, AbortSignal.timeout(timeout)]) });
      answer = response.ok ? { value: await response.json(), at: Date.now(), error: null } : { error: await response.text() };
    } catch {
      answer = { error: 'The node does not answer.' };
    }
    if (request.signal.aborted) return;
    this.setState((before) => ({ value: before.url === url ? before.value : undefined, ...answer, url }));
    const pause = document.hidden ? hiddenEvery : answer.error ? retry : every;
    if (pause) this.timer = setTimeout(this.ask, pause);
  };

  render({ url, children }, state) {
    return children(state.url === url ? state : {});
  }
}

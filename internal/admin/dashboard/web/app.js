// The page: asks for the report, and keeps the chosen stream in the address.
import { render } from './lib/preact/preact.module.js';
import { html, Component, Name, clock } from './ui.js';
import { Feed } from './feed.js';
import { describe, streamID } from './cluster.js';
import { Summary, Troubles, Copies } from './summary.js';
import { Picture } from './picture.js';
import { Streams, Sites, Locks, Homes } from './lists.js';
import { History } from './history.js';
import { Tables } from './tables.js';

function streamInAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  return streamID(query.get('origin'), query.get('replica'));
}

class Overview extends Component {
  state = { chosen: streamInAddress() };

  componentDidMount() {
    addEventListener('hashchange', () => this.setState({ chosen: streamInAddress() }));
  }

  choose = ({ id, origin, replica }) => {
    history.replaceState(null, '', `#${new URLSearchParams({ origin, replica })}`);
    this.setState({ chosen: id }, () => document.getElementById('history').scrollIntoView({ block: 'nearest' }));
  };

  render({ cluster }, { chosen }) {
    // Until the user picks a stream, the graphs stay with the one that was worst
    // at first, rather than jump about as the order changes.
    const find = (id) => cluster.streams.find((s) => s.id === id);
    const stream = find(chosen) ?? find(this.shown) ?? cluster.streams[0];
    this.shown = stream?.id;
    const shared = { cluster, chosen: stream?.id, choose: this.choose };
    return html`
      <${Summary} ...${shared} />
      <${Troubles} ...${shared} />
      <${Copies} ...${shared} />
      <div class="pair"><${Picture} ...${shared} /><${Streams} ...${shared} /></div>
      ${stream && html`<${History} stream=${stream} />`}
      ${cluster.isGuest ? html`<${Sites} ...${shared} />`
        : html`<div class="pair even"><${Sites} ...${shared} /><${Locks} now=${cluster.now} /></div>`}
      ${cluster.homes.length > 0 && html`<${Homes} homes=${cluster.homes} />`}
      <${Tables} sites=${cluster.sites} />`;
  }
}

function Page({ value: report, error, at }) {
  const cluster = report && describe(report);
  // Old figures must never pass for good news.
  if (cluster && error) cluster.verdict = { tone: 'idle', text: 'State unknown', detail: `The figures below are from ${clock(at)}.` };
  document.title = [cluster?.verdict.text, 'Satchel', report?.node].filter(Boolean).join(' · ');
  return html`
    <header class="top">
      <img src="icon.svg" alt="" width="26" height="26" /><strong>Satchel</strong>
      ${report && html`<span class="muted">seen from ${report.is_guest && 'the guest '}<${Name} of=${report.node} /></span>`}
      <span class="muted updated">${at && `Updated ${clock(at)}`}</span>
    </header>
    ${error && html`<p id="lost" role="alert"><strong>${error}</strong> Check that <code>satchel run</code> is running there. This page keeps trying.</p>`}
    <main class=${error ? 'outdated' : ''}>
      ${cluster ? html`<${Overview} cluster=${cluster} />` : !error && html`<p class="empty">Asking the cluster…</p>`}
    </main>
    <footer class="muted">Satchel ${report?.version} · read-only · <a href="metrics">metrics</a> · <a href="healthz">healthz</a></footer>`;
}

// A tab in the background still asks now and then, as its title shows the verdict.
render(html`<${Feed} url="api/status" every=${2000} hiddenEvery=${30000}>${(feed) => html`<${Page} ...${feed} />`}<//>`, document.getElementById('app'));

// The page: asks for the report, and keeps the view in the address.
import { render } from './lib/preact/preact.module.js';
import { html, Component, Name, clock } from './ui.js';
import { addressOf, viewInAddress } from './address.js';
import { Feed } from './feed.js';
import { describe, streamID } from './cluster.js';
import { Summary, Troubles, Notes, Copies } from './summary.js';
import { Picture } from './picture.js';
import { Streams, Sites, Homes } from './lists.js';
import { Locks } from './locks.js';
import { History, NoSuchStream } from './history.js';
import { Tables } from './tables.js';

const namesStream = (view) => view.origin !== '' || view.replica !== '';

class Overview extends Component {
  state = { view: viewInAddress() };

  componentDidMount() {
    history.scrollRestoration = 'manual';
    addEventListener('hashchange', this.followAddress);
    this.followAddress();
  }

  followAddress = () => this.setState({ view: viewInAddress() }, this.revealGraphs);

  // The picture above the graphs gets its height after the first rendering.
  revealGraphs = () => requestAnimationFrame(() => {
    if (namesStream(this.state.view)) document.getElementById('history').scrollIntoView({ block: 'nearest' });
  });

  addressOfStream = ({ origin, replica }) => addressOf({ ...this.state.view, origin, replica });

  // Only the choice of a stream is a step for Back.
  choose = (stream) => {
    const address = this.addressOfStream(stream);
    if (address !== location.hash) history.pushState(null, '', address);
    this.followAddress();
  };

  changeView = (changes) => {
    const view = { ...this.state.view, ...changes };
    this.setState({ view });
    history.replaceState(null, '', addressOf(view));
  };

  // Until the user picks a stream, the graphs stay with the one that was worst
  // at first, rather than jump about as the order changes.
  shownStream(streams, view) {
    const find = (id) => streams.find((s) => s.id === id);
    if (namesStream(view)) return find(streamID(view.origin, view.replica));
    const stream = find(this.firstShown) ?? streams[0];
    this.firstShown = stream?.id;
    return stream;
  }

  render({ cluster }, { view }) {
    const stream = this.shownStream(cluster.streams, view);
    const links = { chosen: stream?.id, addressOf: this.addressOfStream, choose: this.choose };
    const shared = { cluster, links, view, changeView: this.changeView };
    return html`
      <${Summary} ...${shared} />
      <${Troubles} ...${shared} />
      <${Notes} ...${shared} />
      <${Copies} ...${shared} />
      <div class="pair"><${Picture} ...${shared} /><${Streams} ...${shared} /></div>
      ${stream ? html`<${History} stream=${stream} ...${shared} />` : namesStream(view) && html`<${NoSuchStream} stream=${view} />`}
      ${cluster.isGuest ? html`<${Sites} ...${shared} />`
        : html`<div class="pair even"><${Sites} ...${shared} /><${Locks} ...${shared} /></div>`}
      ${cluster.homes.length > 0 && html`<${Homes} homes=${cluster.homes} />`}
      <${Tables} ...${shared} />`;
  }
}

function Page({ value: report, error, late, at }) {
  const cluster = report && describe(report);
  const lost = late && at ? `The node does not answer. It last did at ${clock(at)}.` : error;
  // Old figures must never pass for good news.
  if (cluster && lost) cluster.verdict = { tone: 'idle', text: 'State unknown', detail: `The figures below are from ${clock(at)}.` };
  document.title = [cluster?.troubles.length > 0 && 'Needs attention', cluster?.verdict.text, 'Satchel', report?.node].filter(Boolean).join(' · ');
  return html`
    <header class="top">
      <img src="icon.svg" alt="" width="26" height="26" /><strong>Satchel</strong>
      ${report && html`<span class="muted">seen from ${report.is_guest && 'the guest '}<${Name} of=${report.node} /></span>`}
      <span class="muted updated">${at && `Updated ${clock(at)}`}</span>
    </header>
    ${lost && html`<p id="lost" role="alert"><strong>${lost}</strong> Check that <code>satchel run</code> is running there. This page keeps trying.</p>`}
    <main class=${lost ? 'outdated' : ''} tabindex="-1">
      ${cluster ? html`<${Overview} cluster=${cluster} />` : !lost && html`<p class="empty">Asking the cluster…</p>`}
    </main>
    <footer class="muted">Satchel ${report?.version} · read-only · <a href="metrics">metrics</a> · <a href="healthz">healthz</a></footer>`;
}

// A tab in the background still asks now and then, as its title shows the verdict.
render(html`<${Feed} url="api/status" every=${2000} hiddenEvery=${30000}>${(feed) => html`<${Page} ...${feed} />`}<//>`, document.getElementById('app'));

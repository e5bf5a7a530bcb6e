// The lists of streams, sites and locks.
import { html, Component, Badge, Empty, Name, Panel, Route, Search, bytes, matcher, number, paged, since } from './ui.js';
import { Feed } from './feed.js';
import { lastSeen } from './summary.js';

const streamColumns = [
  ['latency_seconds', 'Latency'],
  ['commit_age_seconds', 'Commit age'],
  ['staleness_seconds', 'Staleness'],
  ['queued_bytes', 'Queued'],
];

const StreamRow = ({ stream: s, chosen, choose }) => html`
  <tr class=${s.id === chosen ? 'chosen' : ''} onClick=${() => choose(s)}>
    <td><button class="link" aria-pressed=${s.id === chosen}><${Route} stream=${s} /></button></td>
    <td><${Badge} tone=${s.tone} /></td>
    ${[s.latency, s.commitAge, s.staleness, s.queued].map((text) => html`<td class="figure">${text}</td>`)}
  </tr>`;

export class Streams extends Component {
  render({ cluster: { streams }, chosen, choose }, { query = '', page = 0, order }) {
    const matches = matcher(query);
    const found = streams.filter((s) => matches(`${s.origin} ${s.replica} ${s.tone}`));
    if (order) found.sort((a, b) => b[order] - a[order]);
    const [shown, pager] = paged(found, streams.length > 30 ? 15 : 10, page, (page) => this.setState({ page }));
    const heading = ([field, text]) => html`
      <th class="figure" aria-sort=${order === field ? 'descending' : 'none'}>
        <button class="link" title="Largest first" onClick=${() => this.setState({ order: order === field ? null : field, page: 0 })}>${text}</button>
      </th>`;
    return html`
      <${Panel} id="streams" title="Streams" tools=${html`<${Search} label="Database or state" value=${query} onChange=${(query) => this.setState({ query, page: 0 })} />`}>
        <div class="scroll"><table class="list">
          <thead><tr><th>Origin → replica</th><th>State</th>${streamColumns.map(heading)}</tr></thead>
          <tbody>${shown.map((s) => html`<${StreamRow} key=${s.id} stream=${s} chosen=${chosen} choose=${choose} />`)}</tbody>
        </table></div>
        ${shown.length === 0 && html`<${Empty}>${streams.length ? 'No stream matches.' : 'No streams.'}<//>`}
        ${pager}
      <//>`;
  }
}

// concern brings to the first page the databases that are out or hold much, in
// steps so coarse that healthy rows keep their places.
const concern = ({ site, database }) =>
  (!site.alive || database.error ? Number.MAX_VALUE : Math.floor(((database.queue_bytes ?? 0) + (database.slot_bytes ?? 0)) / 1e8));

export class Sites extends Component {
  render({ cluster: { sites, now } }, { page = 0 }) {
    const rows = sites.filter((site) => !site.stray).flatMap((site) => {
      const databases = [...site.databases, ...site.waiting ?? []];
      return (databases.length ? databases : [{}]).map((database) => ({ site, database }));
    });
    rows.sort((a, b) => concern(b) - concern(a));
    const [shown, pager] = paged(rows, 10, page, (page) => this.setState({ page }));
    const size = (n) => html`<td class="figure">${n === undefined ? '–' : bytes(n)}</td>`;
    return html`
      <${Panel} id="sites" title="Databases">
        <div class="scroll"><table class="list">
          <thead><tr><th>Database</th><th>Site</th><th>Link</th><th>Last seen</th><th class="figure">Queue</th><th class="figure">WAL held</th></tr></thead>
          <tbody>${shown.map(({ site, database }) => html`
            <tr>
              <td><${Name} of=${database.name ?? '–'} /> ${database.state && html`<span class="muted">${database.state}</span>`} ${database.error && html`<${Badge} tone="blocked">not served<//>`}</td>
              <td class=${site.alive ? 'streaming' : 'offline'}><i class="dot"></i> <${Name} of=${site.name} />${site.guest && html` <span class="muted">guest</span>`}</td>
              <td><${Name} of=${site.link || '–'} /></td>
              <td>${site.alive ? 'now' : lastSeen(site, now)}</td>
              ${size(database.queue_bytes)}${size(database.slot_bytes)}
            </tr>`)}
          </tbody>
        </table></div>
        ${pager}
      <//>`;
  }
}

const claimer = (c) => `${c.database} at ${c.node}, pid ${c.pid}`;

const LockRow = ({ lock: { key, home, holder, waiters }, now }) => html`
  <tr>
    <td class="key"><${Name} of=${key} />${home && html` <span class="muted">home <${Name} of=${home} /></span>`}</td>
    <td title=${claimer(holder)}><${Name} of=${holder.database} /> <span class="muted">pid ${holder.pid}</span></td>
    <td class="figure">${since(holder.since, now)}</td>
    <td class="figure" title=${waiters?.slice(0, 20).map(claimer).join('\n')}>${number(waiters?.length ?? 0)}</td>
  </tr>`;

const homeTones = { granting: 'streaming', offline: 'offline', recovering: 'blocked' };

export const Homes = ({ homes }) => html`
  <${Panel} id="homes" title="Homes of lock keys">
    <div class="scroll"><table class="list">
      <thead><tr><th>Home</th><th>Site</th><th>State</th><th>Keys</th></tr></thead>
      <tbody>${homes.map(({ database, node, state, keys }) => html`
        <tr>
          <td><${Name} of=${database} /></td>
          <td>${node ? html`<${Name} of=${node} />` : '–'}</td>
          <td><${Badge} tone=${homeTones[state] ?? 'copying'}>${state}<//></td>
          <td class="patterns">${keys.join(', ')}</td>
        </tr>`)}</tbody>
    </table></div>
  <//>`;

export class Locks extends Component {
  list({ value, error }) {
    const { query = '', page = 0 } = this.state;
    if (error) return html`<${Empty}>${error}<//>`;
    if (value === undefined) return html`<${Empty}>Asking…<//>`;
    const gaps = (value.unlisted ?? []).map((text) => html`<${Empty}>${text}<//>`);
    if (!value.held?.length) return gaps.length ? gaps : html`<${Empty}>No lock is held.<//>`;
    const matches = matcher(query);
    const found = value.held.filter((l) => matches(`${l.key} ${l.holder.database} ${l.home ?? ''}`)).sort((a, b) => new Date(a.holder.since) - new Date(b.holder.since));
    const [shown, pager] = paged(found, 10, page, (page) => this.setState({ page }));
    return html`
      <div class="scroll"><table class="list">
        <thead><tr><th>Key</th><th>Holder</th><th class="figure">Held for</th><th class="figure">Waiting</th></tr></thead>
        <tbody>${shown.map((lock) => html`<${LockRow} key=${lock.key} lock=${lock} now=${this.props.now} />`)}</tbody>
      </table></div>
      ${shown.length === 0 && html`<${Empty}>No lock matches.<//>`}
      ${gaps}
      ${pager}`;
  }

  render(_, { query = '' }) {
    return html`
      <${Panel} id="locks" title="Held locks" tools=${html`<${Search} label="Key or database" value=${query} onChange=${(query) => this.setState({ query, page: 0 })} />`}>
        <${Feed} url="api/locks" every=${2000}>${(feed) => this.list(feed)}<//>
      <//>`;
  }
}

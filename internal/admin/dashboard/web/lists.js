// The lists of streams, databases and homes.
import { html, Badge, Empty, Name, Panel, Search, StreamLink, bytes, lastSeen, matcher } from './ui.js';
import { chosenAmong } from './address.js';
import { Paged } from './paged.js';

const streamColumns = [
  ['latency_seconds', 'Latency'],
  ['commit_age_seconds', 'Commit age'],
  ['staleness_seconds', 'Staleness'],
  ['queued_bytes', 'Queued'],
];

const StreamRow = ({ stream: s, links }) => html`
  <tr data-id=${s.id} class=${s.id === links.chosen ? 'chosen' : ''} onClick=${(event) => event.target.closest('a') || links.choose(s)}>
    <td><${StreamLink} stream=${s} links=${links} /></td>
    <td><${Badge} tone=${s.tone} /></td>
    ${[s.latency, s.commitAge, s.staleness, s.queued].map((text) => html`<td class="figure">${text}</td>`)}
  </tr>`;

export function Streams({ cluster: { streams }, links, view, changeView }) {
  const matches = matcher(view.streams);
  const found = streams.filter((s) => matches(`${s.origin} ${s.replica} ${s.tone}`));
  const order = chosenAmong(streamColumns, view.order, '');
  if (order) found.sort((a, b) => b[order] - a[order]);
  const heading = ([field, text]) => html`
    <th class="figure" aria-sort=${order === field ? 'descending' : 'none'}>
      <button class="link" onClick=${() => changeView({ order: order === field ? '' : field })}>${text}</button>
    </th>`;
  return html`
    <${Panel} id="streams" title="Streams" tools=${html`<${Search} label="Database or state" value=${view.streams} onChange=${(streams) => changeView({ streams })} />`}>
      <${Paged} items=${found} size=${streams.length > 30 ? 15 : 10} filter=${`${order} ${view.streams}`}>${(shown, pager) => html`
        <div class="scroll"><table class="list">
          <thead><tr><th>Origin → replica</th><th>State</th>${streamColumns.map(heading)}</tr></thead>
          <tbody>${shown.map((s) => html`<${StreamRow} key=${s.id} stream=${s} links=${links} />`)}</tbody>
        </table></div>
        ${shown.length === 0 && html`<${Empty}>${streams.length ? 'No stream matches.' : 'No streams.'}<//>`}
        ${pager}`}
      <//>
    <//>`;
}

// concern brings to the first page the databases that are out or hold much, in
// steps so coarse that healthy rows keep their places.
const concern = ({ site, database }) =>
  (!site.alive || database.error ? Number.MAX_VALUE : Math.floor(((database.queue_bytes ?? 0) + (database.slot_bytes ?? 0)) / 1e8));

// A guest's databases, and those on standbys, have no sizes to be known.
const Size = ({ of, isExpected }) => html`<td class="figure">${of !== undefined ? bytes(of) : isExpected ? 'unknown' : '–'}</td>`;

function DatabaseRow({ site, database, now }) {
  const hasSizes = Boolean(database.name) && !database.state && !site.guest;
  return html`
    <tr>
      <td><${Name} of=${database.name ?? '–'} /> ${database.state && html`<span class="muted">${database.state}</span>`} ${database.error && html`<${Badge} tone="blocked">not served<//>`}</td>
      <td class=${site.alive ? 'streaming' : 'offline'}><i class="dot"></i> <${Name} of=${site.name} />${site.guest && html` <span class="muted">guest</span>`}</td>
      <td><${Name} of=${site.link || '–'} /></td>
      <td>${site.alive ? 'now' : html`<span class="name">${lastSeen(site.last_seen, now)}</span>`}</td>
      <${Size} of=${database.queue_bytes} isExpected=${hasSizes} /><${Size} of=${database.slot_bytes} isExpected=${hasSizes} />
    </tr>`;
}

export function Sites({ cluster: { sites, now } }) {
  const rows = sites.filter((site) => !site.stray).flatMap((site) => {
    const databases = [...site.databases, ...site.waiting ?? []];
    return (databases.length ? databases : [{}]).map((database) => ({ site, database }));
  });
  rows.sort((a, b) => concern(b) - concern(a));
  return html`
    <${Panel} id="sites" title="Databases">
      <${Paged} items=${rows} size=${10}>${(shown, pager) => html`
        <div class="scroll"><table class="list">
          <thead><tr><th>Database</th><th>Site</th><th>Link</th><th>Last seen</th><th class="figure">Queue</th><th class="figure">WAL held</th></tr></thead>
          <tbody>${shown.map((row) => html`<${DatabaseRow} ...${row} now=${now} />`)}</tbody>
        </table></div>
        ${pager}`}
      <//>
    <//>`;
}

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

// The top of the page: the verdict, what needs attention, and running copies.
import { html, Badge, Name, Panel, Route, StreamLink, bytes, lastSeen, number } from './ui.js';
import { stalenessText } from './cluster.js';
import { Paged } from './paged.js';

const marks = { streaming: '✓', copying: '↓', idle: '?' };

const Tile = ({ label, children }) => html`<div class="tile"><dt>${label}</dt><dd>${children}</dd></div>`;

// total adds up a size of the members' databases, and says so if some of them could not be measured.
function total(members, field) {
  const sizes = members.filter((site) => !site.guest).flatMap((site) => site.databases).map((d) => d[field]);
  const known = sizes.filter((size) => size !== undefined);
  const sum = known.reduce((a, b) => a + b, 0);
  if (known.length === sizes.length) return bytes(sum);
  return sum > 0 ? `at least ${bytes(sum)}` : 'unknown';
}

export function Summary({ cluster: { verdict, streams, sites, leader, isGuest } }) {
  const members = sites.filter((s) => !s.stray);
  const stalest = streams.reduce((worst, s) => Math.max(worst, s.staleness_seconds), 0);
  return html`
    <section class="panel summary">
      <div class="verdict ${verdict.tone}" role="status">
        <span class="mark" aria-hidden="true">${marks[verdict.tone] ?? '!'}</span>
        <div><h1>${verdict.text}</h1><p class="muted">${verdict.detail}</p></div>
      </div>
      <dl>
        <${Tile} label="Stalest copy">${streams.length ? stalenessText(stalest) : '–'}<//>
        <${Tile} label="Sites up">${members.filter((s) => s.alive).length} of ${members.length}<//>
        ${!isGuest && html`
          <${Tile} label="In queues">${total(members, 'queue_bytes')}<//>
          <${Tile} label="WAL held">${total(members, 'slot_bytes')}<//>
          <${Tile} label="Raft leader">${leader ? html`<${Name} of=${leader} />` : 'none'}<//>`}
      </dl>
    </section>`;
}

// Prose sets what a message has between backticks as code.
const Prose = ({ text }) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html`<code>${part}</code>` : part));

const routesShown = 4;

function Routes({ streams, links }) {
  const link = (s) => html`<${StreamLink} key=${s.id} stream=${s} links=${links} />`;
  const rest = streams.slice(routesShown);
  return html`
    <div class="subjects">${streams.slice(0, routesShown).map(link)}</div>
    ${rest.length > 0 && html`<details><summary class="muted">and ${number(rest.length)} more</summary><div class="subjects">${rest.map(link)}</div></details>`}`;
}

const Trouble = ({ trouble: { id, tone, label, subject, seen, streams = [], cause, remedy, askAt }, now, links }) => html`
  <li class="trouble" data-id=${id}>
    <${Badge} tone=${tone}>${label}<//>
    <div>
      ${subject && html`<div class="subjects"><bdi>${subject}</bdi> ${seen && html`<span class="muted">last seen ${lastSeen(seen, now)}</span>`}</div>`}
      <${Routes} streams=${streams} links=${links} />
      <p class="cause"><${Prose} text=${cause} /></p>
      ${remedy && html`<p class="remedy"><span class="muted">Remedy: </span><${Prose} text=${remedy} /></p>`}
      ${askAt && html`<p class="muted">This page shows no row data. For the full error and any row's key, run <code>satchel status</code> at <${Name} of=${askAt} />.</p>`}
    </div>
  </li>`;

export const Troubles = ({ cluster, links }) => cluster.troubles.length > 0 && html`
  <${Paged} items=${cluster.troubles} size=${5}>${(shown, pager) => html`
    <${Panel} id="troubles" title="Needs attention" tools=${pager}>
      <ul>${shown.map((trouble) => html`<${Trouble} key=${trouble.id} trouble=${trouble} now=${cluster.now} links=${links} />`)}</ul>
    <//>`}
  <//>`;

function Copy({ stream }) {
  const { step = 'waiting to start', done = 0, total = 0 } = stream.copy ?? {};
  const ratio = total > 0 ? Math.min(1, done / total) : undefined;
  return html`
    <li class="copy">
      <${Route} stream=${stream} />
      <progress aria-label=${step} key=${total > 0} value=${ratio}></progress>
      <span class="muted">${total > 0 && `${Math.floor(ratio * 100)}% · `}${step}</span>
    </li>`;
}

export function Copies({ cluster }) {
  const copies = cluster.streams.filter((s) => s.copy || s.state === 'copying').sort((a, b) => !a.copy - !b.copy);
  return copies.length > 0 && html`
    <${Paged} items=${copies} size=${5}>${(shown, pager) => html`
      <${Panel} id="copies" title="Copying" tools=${pager}><ul>${shown.map((s) => html`<${Copy} key=${s.id} stream=${s} />`)}</ul><//>`}
    <//>`;
}

// Notes are no faults, so they leave the verdict alone.
export const Notes = ({ cluster: { notes } }) => notes.length > 0 && html`
  <${Panel} id="notes" title="Notes">
    <ul>${notes.map((text) => html`<li key=${text} class="trouble"><${Badge} tone="idle">note<//><p class="cause"><${Prose} text=${text} /></p></li>`)}</ul>
  <//>`;

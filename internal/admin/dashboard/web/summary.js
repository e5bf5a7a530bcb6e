// The top of the page: the verdict, what needs attention, and running copies.
import { html, Component, Badge, Name, Panel, Route, bytes, number, paged, since } from './ui.js';
import { stalenessText } from './cluster.js';

const marks = { streaming: '✓', copying: '↓', idle: '?' };

const Tile = ({ label, children }) => html`<div class="tile"><dt>${label}</dt><dd>${children}</dd></div>`;

export function Summary({ cluster: { verdict, streams, sites, leader, isGuest } }) {
  const members = sites.filter((s) => !s.stray);
  const total = (field) => bytes(sites.flatMap((s) => s.databases).reduce((sum, d) => sum + (d[field] ?? 0), 0));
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
          <${Tile} label="In queues">${total('queue_bytes')}<//>
          <${Tile} label="WAL held">${total('slot_bytes')}<//>
          <${Tile} label="Raft leader">${leader ? html`<${Name} of=${leader} />` : 'none'}<//>`}
      </dl>
    </section>`;
}

// Prose sets what a message has between backticks as code.
const Prose = ({ text }) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? html`<code>${part}</code>` : part));

export const lastSeen = (site, now) => (new Date(site.last_seen) > 0 ? `${since(site.last_seen, now)} ago` : 'never');

const routesShown = 4;

const Trouble = ({ trouble: { tone, label, subject, streams = [], site, cause, remedy }, now, choose }) => html`
  <li class="trouble">
    <${Badge} tone=${tone}>${label}<//>
    <div>
      <div class="subjects">
        ${subject && html`<${Name} of=${subject} />`}
        ${streams.slice(0, routesShown).map((s) => html`<button class="link" onClick=${() => choose(s)}><${Route} stream=${s} /></button>`)}
        ${streams.length > routesShown && html`<span class="muted">and ${number(streams.length - routesShown)} more</span>`}
        ${site && html`<span class="muted">last seen ${lastSeen(site, now)}</span>`}
      </div>
      ${cause && html`<p class="cause"><${Prose} text=${cause} /></p>`}
      ${remedy && html`<p class="remedy"><span class="muted">Remedy: </span><${Prose} text=${remedy} /></p>`}
    </div>
  </li>`;

export class Troubles extends Component {
  render({ cluster, choose }, { page = 0 }) {
    const [shown, pager] = paged(cluster.troubles, 5, page, (page) => this.setState({ page }));
    return shown.length > 0 && html`
      <${Panel} id="troubles" title="Needs attention" tools=${pager}>
        <ul>${shown.map((trouble) => html`<${Trouble} trouble=${trouble} now=${cluster.now} choose=${choose} />`)}</ul>
      <//>`;
  }
}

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

export class Copies extends Component {
  render({ cluster }, { page = 0 }) {
    const copies = cluster.streams.filter((s) => s.copy || s.state === 'copying').sort((a, b) => !a.copy - !b.copy);
    const [shown, pager] = paged(copies, 5, page, (page) => this.setState({ page }));
    return shown.length > 0 && html`
      <${Panel} id="copies" title="Copying" tools=${pager}><ul>${shown.map((s) => html`<${Copy} key=${s.id} stream=${s} />`)}</ul><//>`;
  }
}

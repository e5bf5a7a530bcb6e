// The held locks, each with its holder and its waiters.
import { html, Component, Badge, Empty, Name, Panel, Search, clock, count, matcher, since } from './ui.js';
import { Feed } from './feed.js';
import { Paged } from './paged.js';

const waitersShown = 3;

function outageOf(claimer, site) {
  if (site && !site.alive) return 'site down';
  return site?.databases.some((d) => d.name === claimer.database && d.down) ? 'server down' : '';
}

// describeLock gives each claimer its part, and says whether its site or its server is down.
function describeLock({ key, home, holder, waiters }, sites) {
  const describeClaimer = (claimer, part) => {
    const outage = outageOf(claimer, sites.find((site) => site.name === claimer.node));
    return { ...claimer, part, outage, isDown: outage !== '' };
  };
  return {
    id: JSON.stringify([key, home]), key, home,
    holder: describeClaimer(holder, 'holds'),
    waiters: (waiters ?? []).map((waiter) => describeClaimer(waiter, 'waits')),
  };
}

const claimerText = (c) => `${c.part} ${c.database} at ${c.node} pid ${c.pid} ${c.outage}`;
const lockText = (lock) => [lock.key, lock.home, ...[lock.holder, ...lock.waiters].map(claimerText)].join(' ');
const byUrgency = (a, b) => b.holder.isDown - a.holder.isDown || new Date(a.holder.since) - new Date(b.holder.since);

const Claimer = ({ claimer: c, now }) => html`
  <tr class=${c.part}>
    <td class="muted">${c.part}</td>
    <td class="claimer">
      <${Name} of=${c.database} /> at <${Name} of=${c.node} /> <span class="muted pid">pid ${c.pid}</span> ${c.isDown && html`<${Badge} tone="offline">${c.outage}<//>`}
    </td>
    <td class="figure">${since(c.since, now)}</td>
  </tr>`;

class Lock extends Component {
  // A search may have found the lock by any of its waiters, so it shows them all.
  render({ lock: { id, key, home, holder, waiters }, isSearched, now }, { isOpen = false }) {
    const isLong = waiters.length > waitersShown && !isSearched;
    const shown = isLong && !isOpen ? waiters.slice(0, waitersShown) : waiters;
    return html`
      <tbody data-id=${id} class=${holder.isDown ? 'stranded offline' : ''}>
        <tr><th scope="rowgroup" colspan="3"><bdi class="key">${key}</bdi>${home && html` <span class="muted">home <${Name} of=${home} /></span>`}</th></tr>
        ${[holder, ...shown].map((claimer) => html`<${Claimer} claimer=${claimer} now=${now} />`)}
        ${isLong && html`
          <tr><td></td><td colspan="2">
            <button aria-expanded=${isOpen} onClick=${() => this.setState({ isOpen: !isOpen })}>All ${count(waiters.length, 'waiter')}</button>
          </td></tr>`}
        ${holder.isDown && html`
          <tr><td colspan="3" class="advice">The key stays held until that site is back. <code>satchel locks --break</code> frees it, but the next holder may then miss this one's writes.</td></tr>`}
      </tbody>`;
  }
}

function LockList({ feed: { value, error, late, at }, cluster: { sites, now }, query }) {
  if (error) return html`<${Empty}>${error}<//>`;
  if (value === undefined) return html`<${Empty}>Asking…<//>`;
  const caveats = [...value.unlisted ?? [], ...late ? [`No answer since ${clock(at)}, so the locks may have changed.`] : []];
  const notes = caveats.map((text) => html`<${Empty}>${text}<//>`);
  if (!value.held?.length) return notes.length ? notes : html`<${Empty}>No lock is held.<//>`;
  const matches = matcher(query);
  const found = value.held.map((lock) => describeLock(lock, sites)).filter((lock) => matches(lockText(lock))).sort(byUrgency);
  return html`
    <${Paged} items=${found} size=${10} filter=${query}>${(shown, pager) => html`
      <div class="scroll"><table class="list">
        <thead><tr><th colspan="2">Key, holder and waiters</th><th class="figure">For</th></tr></thead>
        ${shown.map((lock) => html`<${Lock} key=${lock.id} lock=${lock} isSearched=${query !== ''} now=${now} />`)}
      </table></div>
      ${shown.length === 0 && html`<${Empty}>No lock matches.<//>`}
      ${notes}
      ${pager}`}
    <//>`;
}

export const Locks = ({ cluster, view, changeView }) => html`
  <${Panel} id="locks" title="Held locks" tools=${html`<${Search} label="Key, database or site" value=${view.locks} onChange=${(locks) => changeView({ locks })} />`}>
    <${Feed} url="api/locks" every=${2000}>${(feed) => html`<${LockList} feed=${feed} cluster=${cluster} query=${view.locks} />`}<//>
  <//>`;

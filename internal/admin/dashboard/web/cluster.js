// Turns the node's report into what the panels show. No markup here.
import { bytes, count, duration, number } from './ui.js';

// A stream that runs but is staler than this is shown as behind.
const behindAfter = 10;
// The node reports a century for a copy that was never current.
const neverAfter = 50 * 365 * 86400;

// The tones, worst first: a stream's state, with streaming split by staleness.
export const tones = ['blocked', 'offline', 'behind', 'copying', 'streaming'];
const rank = (item) => tones.indexOf(item.tone);
const byName = new Intl.Collator('en', { numeric: true }).compare;

export const streamID = (origin, replica) => JSON.stringify([origin, replica]);
export const stalenessText = (seconds) => (seconds >= neverAfter ? 'unknown' : duration(seconds));

// describeStream takes the databases that answered, as only those know their queues.
function describeStream(s, served) {
  const applied = s.latency_seconds !== 0 || s.commit_age_seconds !== 0;
  return {
    ...s,
    id: streamID(s.origin, s.replica),
    tone: s.state === 'streaming' && s.staleness_seconds > behindAfter ? 'behind' : s.state,
    latency: applied ? duration(s.latency_seconds) : '–',
    commitAge: applied ? duration(s.commit_age_seconds) : '–',
    queued: served.has(s.origin) || s.queued_bytes > 0 ? bytes(s.queued_bytes) : 'unknown',
    staleness: stalenessText(s.staleness_seconds),
  };
}

const linkText = ({ link = '', via }) => (via ? `${link} through ${via}` : link);

// guestsOf makes one site of what the members that feed a guest say of it. It is up if any of them hears from it.
function guestsOf(report) {
  const names = [...new Set((report.guests ?? []).map((g) => g.name))].sort(byName);
  return names.map((name) => {
    const views = report.guests.filter((g) => g.name === name).sort((a, b) => new Date(b.last_seen) - new Date(a.last_seen));
    const links = views.filter((g) => g.link).map((g) => (g.node === report.node ? g.link : `${g.link} at ${g.node}`));
    return {
      name, guest: true, alive: views.some((g) => g.state === 'alive'), last_seen: views[0].last_seen,
      link: links.sort(byName).join(', '), databases: views.flatMap((g) => g.databases ?? []),
    };
  });
}

const servedIn = (report) => (report.databases ?? []).filter((d) => !d.state).map((d) => (d.slot_unknown ? { ...d, slot_bytes: undefined } : d));
const answers = (member) => member.state === 'alive' && !member.silent;

// waitingAt lists the databases whose servers beside a member are standbys or fenced.
function waitingAt(report, member) {
  const reported = (report.databases ?? []).filter((d) => d.state && d.node === member.name);
  const waiting = reported.length ? reported : (member.standby ?? []).map((name) => ({ name, state: 'standby' }));
  return waiting.map(({ name, state, error }) => ({ name, state, error }));
}

// sitesOf gives each guest and member its databases. Those that only a stream names belong
// to a node that has not been met, and go into a site of their own.
function sitesOf(report, streams) {
  const details = new Map(servedIn(report).map((d) => [d.name, d]));
  const placed = new Set();
  const place = (names) => [...new Set(names)].filter((name) => !placed.has(name)).sort(byName).map((name) => {
    placed.add(name);
    return details.get(name) ?? { name };
  });
  // Guests choose first, as one may have been a member that is not yet forgotten.
  const guests = guestsOf(report).map((g) => ({ ...g, databases: place(g.databases) }));
  // Live members choose next, as one that died in a failover still lists its databases.
  const members = (report.members ?? []).toSorted((a, b) => answers(b) - answers(a)).map((m) => ({
    ...m, alive: answers(m), leader: m.name === report.raft_leader, link: linkText(m), databases: place(m.databases ?? []),
    waiting: waitingAt(report, m),
  })).sort((a, b) => byName(a.name, b.name));
  const sites = [...members, ...guests];
  const strays = place(streams.flatMap((s) => [s.origin, s.replica]));
  return strays.length ? [...sites, { name: 'not yet seen', stray: true, databases: strays }] : sites;
}

// faultIn splits the text of an error that has one remedy.
function faultIn(text) {
  const [cause, remedy, ...more] = text.split('. Remedy: ');
  return more.length ? { cause: text } : { cause, remedy };
}

function outageTrouble(outage, streams) {
  const routes = new Set((outage.streams ?? []).map((s) => streamID(s.origin, s.replica)));
  const trouble = { id: `${outage.kind} ${outage.node} ${outage.databases}`, ...faultIn(outage.error), streams: streams.filter((s) => routes.has(s.id)) };
  if (outage.kind === 'server') return { ...trouble, tone: 'blocked', label: 'database', subject: `${outage.databases.join(', ')} at ${outage.node}` };
  return { ...trouble, tone: 'offline', label: outage.kind === 'guest' ? 'guest down' : 'site down', subject: outage.node, seen: outage.last_seen };
}

// streamTroubles gives streams with the same cause one entry. A blocked one says at which sites to ask for more.
function streamTroubles(streams, sites) {
  const siteOf = (s) => sites.find((site) => !site.stray && site.databases.some((d) => d.name === s.replica))?.name;
  const groups = Map.groupBy(streams, (s) => JSON.stringify([s.state, s.cause, s.remedy]));
  return [...groups.values()].map((group) => {
    const [{ id, state, cause, remedy }] = group;
    const askAt = state === 'blocked' && [...new Set(group.map(siteOf).filter(Boolean))].join(', ');
    return { id: `streams ${id}`, tone: state, label: state, cause: cause || 'Run `satchel status` for the cause.', remedy, askAt, streams: group };
  });
}

// troublesOf lists what needs attention, worst first. An outage takes in the streams that it explains.
function troublesOf(report, sites, streams) {
  const outages = (report.outages ?? []).map((outage) => outageTrouble(outage, streams));
  const explained = new Set(outages.flatMap((outage) => outage.streams));
  const stuck = streams.filter((s) => (s.state === 'blocked' || s.state === 'offline') && !explained.has(s));
  const faulty = (report.databases ?? []).filter((d) => d.error && !d.down);
  return [
    ...outages,
    ...faulty.map((d) => ({ id: `database ${d.node} ${d.name}`, tone: 'blocked', label: 'database', subject: d.name, ...faultIn(d.error) })),
    ...(report.problems ?? []).map((text, i) => ({ id: `fault ${i}`, tone: 'blocked', label: 'fault', ...faultIn(text) })),
    ...streamTroubles(stuck, sites),
    ...(report.disagreements ?? []).map((cause, i) => ({ id: `maps ${i}`, tone: 'behind', label: 'maps differ', cause })),
  ].sort((a, b) => rank(a) - rank(b));
}

function verdictOf(streams, troubles) {
  const total = streams.length;
  const tally = tones.map((tone) => [tone, streams.filter((s) => s.tone === tone).length]).filter(([, n]) => n > 0);
  const late = tally.filter(([tone]) => tone !== 'streaming');
  if (late.length) {
    const parts = late.map(([tone, n]) => `${number(n)} ${tone}`);
    const n = late.reduce((sum, [, n]) => sum + n, 0);
    const text = total === 1 ? 'The stream is not current' : `${number(n)} of ${count(total, 'stream')} ${n === 1 ? 'is' : 'are'} not current`;
    return { tone: late[0][0], text, detail: parts.join(', ') };
  }
  const text = total === 0 ? 'No streams' : total === 1 ? 'The stream is current' : `All ${count(total, 'stream')} are current`;
  if (troubles.length) return { tone: troubles[0].tone, text, detail: `but see the ${count(troubles.length, 'other problem')} below` };
  if (total === 0) return { tone: 'idle', text, detail: 'No rule of the placement map has replicas.' };
  return { tone: 'streaming', text, detail: 'Nothing needs your attention.' };
}

export function describe(report) {
  const served = new Set(servedIn(report).map((d) => d.name));
  const streams = (report.streams ?? []).map((s) => describeStream(s, served))
    .sort((a, b) => rank(a) - rank(b) || byName(a.origin, b.origin) || byName(a.replica, b.replica));
  const sites = sitesOf(report, streams);
  const troubles = troublesOf(report, sites, streams);
  const homes = report.homes ?? [];
  const notes = report.notes ?? [];
  const silentDatabases = sites.flatMap((site) => site.databases.filter((d) => !site.alive || d.error).map((d) => d.name));
  return { now: report.now, leader: report.raft_leader, isGuest: report.is_guest, streams, sites, silentDatabases, homes, troubles, notes, verdict: verdictOf(streams, troubles) };
}

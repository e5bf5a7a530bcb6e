// What every panel shares: templates, number formats and small parts.
import { h, Component, createRef } from './lib/preact/preact.module.js';
import htm from './lib/htm/htm.module.js';

export { Component, createRef };
export const html = htm.bind(h);

const numbers = new Intl.NumberFormat('en');
export const number = (n) => numbers.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;
const short = (n) => String(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));

export function duration(seconds) {
  if (seconds <= 0) return '0 s';
  if (seconds < 0.9995) return `${short(seconds * 1000)} ms`;
  if (seconds < 59.5) return `${short(seconds)} s`;
  const whole = Math.round(seconds);
  const [size, unit, partSize, partUnit] =
    whole >= 86400 ? [86400, 'd', 3600, 'h'] : whole >= 3600 ? [3600, 'h', 60, 'min'] : [60, 'min', 1, 's'];
  const part = Math.floor((whole % size) / partSize);
  return `${Math.floor(whole / size)} ${unit}` + (part ? ` ${part} ${partUnit}` : '');
}

export function bytes(n) {
  const units = ['B', 'kB', 'MB', 'GB', 'TB'];
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= 1000;
  return `${short(n)} ${units[unit]}`;
}

export const since = (time, now) => duration(Math.max(1, Math.round((new Date(now) - new Date(time)) / 1000)));
export const stamp = (time, parts) => new Date(time).toLocaleString([], { hourCycle: 'h23', ...parts });
export const clock = (time) => stamp(time, { timeStyle: 'medium' });

// moment is the time on the clock, with the date unless that is today's.
export function moment(time, now) {
  const isToday = new Date(time).toDateString() === new Date(now).toDateString();
  return isToday ? clock(time) : stamp(time, { dateStyle: 'medium', timeStyle: 'medium' });
}

export const lastSeen = (time, now) => (new Date(time) > 0 ? `${since(time, now)} ago, at ${moment(time, now)}` : 'never');

const ruler = document.createElement('canvas').getContext('2d');

// textWidth takes a weight and a size such as "600 14px", and measures in the page's font.
export function textWidth(text, style) {
  ruler.font = `${style} ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

// matcher returns a test for texts that contain every word of the query, in
// whatever case and with or without accents.
export function matcher(query) {
  const fold = (text) => text.normalize('NFD').replace(/\p{M}/gu, '').toLowerCase();
  const words = fold(query).split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => fold(text).includes(word));
}

// Name keeps a name from reordering or widening what is around it. A long one wraps, as its end may be all that tells it from another.
export const Name = ({ of }) => html`<bdi class="name">${of}</bdi>`;

export const Route = ({ stream }) =>
  html`<span class="route"><${Name} of=${stream.origin} /><span class="to"> → </span><${Name} of=${stream.replica} /></span>`;

// A click with a modifier is left to the browser, which opens a tab or a window.
export function StreamLink({ stream, links }) {
  const follow = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    links.choose(stream);
  };
  return html`<a class="link" href=${links.addressOf(stream)} aria-current=${stream.id === links.chosen} onClick=${follow}><${Route} stream=${stream} /></a>`;
}

export const Badge = ({ tone, children }) => html`<span class="badge ${tone}">${children ?? tone}</span>`;

export const Panel = ({ id, title, tools, children }) => html`
  <section class="panel" id=${id} tabindex="-1">
    <header><h2>${title}</h2>${tools}</header>
    ${children}
  </section>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

export const Search = ({ label, value, onChange }) =>
  html`<input type="search" aria-label=${label} placeholder=${label} value=${value} onInput=${(e) => onChange(e.target.value)} />`;

export const Choice = ({ label, options, value, onChange }) => html`
  <div class="choice" role="group" aria-label=${label}>
    ${options.map(([option, text]) =>
      html`<button value=${option} aria-pressed=${option === value} onClick=${() => onChange(option)}>${text}</button>`)}
  </div>`;

// Measured passes its own width to its child, a function.
export class Measured extends Component {
  box = createRef();
  observer = new ResizeObserver(([entry]) => this.setState({ width: Math.floor(entry.contentRect.width) }));

  componentDidMount() {
    this.setState({ width: Math.floor(this.box.current.getBoundingClientRect().width) });
    this.observer.observe(this.box.current);
  }

  componentWillUnmount() { this.observer.disconnect(); }
  render({ children }, { width }) { return html`<div ref=${this.box}>${width > 0 && children(width)}</div>`; }
}

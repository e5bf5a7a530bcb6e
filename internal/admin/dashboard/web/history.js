// One stream's figures over time.
import { html, Component, Badge, Choice, Empty, Measured, Panel, Route, bytes, duration, stamp } from './ui.js';
import { chosenAmong } from './address.js';
import { Feed } from './feed.js';
import { Graph } from './graph.js';

const spans = [['15m', '15 min'], ['1h', 'Hour'], ['24h', 'Day'], ['168h', 'Week']];

const timeTicks = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800]
  .concat([1, 2, 3, 6, 12, 24, 48, 120, 240, 720, 2400, 24000, 240000].map((hours) => hours * 3600));

const figures = [
  { field: 'latency_seconds', title: 'Latency', help: 'commit there to commit here', now: (s) => s.latency, format: duration, ticks: timeTicks, least: 0.002 },
  { field: 'commit_age_seconds', title: 'Commit age', help: 'grows while the origin is idle', now: (s) => s.commitAge, format: duration, ticks: timeTicks, least: 2 },
  { field: 'staleness_seconds', title: 'Staleness', help: 'the copy is no older than this', now: (s) => s.staleness, format: duration, ticks: timeTicks, least: 2 },
  { field: 'queued_bytes', title: 'Queued', help: 'waiting at the origin', now: (s) => s.queued, format: bytes, least: 1000 },
];

const sampleTime = { weekday: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', second: '2-digit' };

// captionOf words one sample, or without a point the present.
function captionOf(figure, stream, series, point) {
  if (point === null) return { value: figure.now(stream), note: figure.help };
  const sample = series[figure.field][point];
  return { value: sample === null ? 'no data' : figure.format(sample), note: `${stamp(series.times[point] * 1000, sampleTime)} ${series.states[point]}` };
}

function Figure({ figure, stream, series, point, onPoint }) {
  const { value, note } = captionOf(figure, stream, series, point);
  const graph = (width) => html`<${Graph} figure=${figure} series=${series} width=${width} point=${point} onPoint=${onPoint} reading=${`${value}, ${note}`} />`;
  return html`
    <figure data-field=${figure.field}>
      <figcaption><span>${figure.title}</span><small class="muted">${note}</small><strong>${value}</strong></figcaption>
      <${Measured}>${(width) => series && graph(width)}<//>
    </figure>`;
}

// Graphs keeps the time that is being read, as each refresh moves the samples' indexes.
class Graphs extends Component {
  render({ stream, series }, { time }) {
    const index = series?.times.indexOf(time) ?? -1;
    const onPoint = (point) => this.setState({ time: series.times[point] });
    const shaded = ['copying', 'offline', 'blocked'].filter((state) => series?.states.includes(state));
    return html`
      <div class="graphs">${figures.map((figure) => html`
        <${Figure} figure=${figure} stream=${stream} series=${series} point=${index < 0 ? null : index} onPoint=${onPoint} />`)}
      </div>
      <div class="foot">
        <ul class="legend">${shaded.map((state) => html`<li class=${state}><i class="swatch"></i>${state}</li>`)}</ul>
        <span class="muted">Each point is the worst sample in ${series ? duration(series.step_seconds) : 'its step'}. Gaps were not measured. Read a graph with the pointer or the arrow keys.</span>
      </div>`;
  }
}

export function History({ stream, view, changeView }) {
  const { origin, replica } = stream;
  const span = chosenAmong(spans, view.span, '1h');
  // The stream goes into the address too, as another tab might start with another.
  const tools = html`<${Choice} label="Time span" options=${spans} value=${span} onChange=${(span) => changeView({ origin, replica, span })} />`;
  return html`
    <${Panel} id="history" title=${html`<${Route} stream=${stream} /> <${Badge} tone=${stream.tone} />`} tools=${tools}>
      <${Feed} url=${`api/history?${new URLSearchParams({ origin, replica, span })}`} every=${5000}>${({ value, error }) => (error && !value
        ? html`<${Empty}>${error}<//>`
        : html`<${Graphs} stream=${stream} series=${value} />`)}
      <//>
    <//>`;
}

export const NoSuchStream = ({ stream }) => html`
  <${Panel} id="history" title=${html`<${Route} stream=${stream} />`}>
    <${Empty}>There is no such stream. The map may have changed since this link was made; choose one from the list.<//>
  <//>`;

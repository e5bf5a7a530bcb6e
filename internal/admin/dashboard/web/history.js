// One stream's figures over time.
import { html, Component, createRef, Badge, Choice, Empty, Measured, Panel, Route, bytes, duration } from './ui.js';
import { Feed } from './feed.js';

const spans = [['15m', '15 min'], ['1h', 'Hour'], ['24h', 'Day'], ['168h', 'Week']];

const timeTicks = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800]
  .concat([1, 2, 3, 6, 12, 24, 48, 120, 240, 720, 2400, 24000, 240000].map((hours) => hours * 3600));

const figures = [
  { field: 'latency_seconds', title: 'Latency', help: 'commit there to commit here', now: (s) => s.latency, format: duration, ticks: timeTicks, least: 0.002 },
  { field: 'commit_age_seconds', title: 'Commit age', help: 'grows while the origin is idle', now: (s) => s.commitAge, format: duration, ticks: timeTicks, least: 2 },
  { field: 'staleness_seconds', title: 'Staleness', help: 'the copy is no older than this', now: (s) => s.staleness, format: duration, ticks: timeTicks, least: 2 },
  { field: 'queued_bytes', title: 'Queued', help: 'waiting at the origin', now: (s) => s.queued, format: bytes, least: 1000 },
];

const darkMode = matchMedia('(prefers-color-scheme: dark)');
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const stamp = (seconds, parts) => new Date(seconds * 1000).toLocaleString([], { hourCycle: 'h23', ...parts });
const minutes = { hour: '2-digit', minute: '2-digit' };

// shade tints the times at which the stream was not streaming.
function shade(plot, { times, states }) {
  const { ctx, bbox } = plot;
  const edge = (i) => plot.valToPos(((times[i - 1] ?? times[i]) + (times[i] ?? times[i - 1])) / 2, 'x', true);
  ctx.save();
  ctx.globalAlpha = 0.13;
  for (let from = 0, to = 1; from < states.length; from = to++) {
    while (states[to] === states[from]) to++;
    if (!states[from] || states[from] === 'streaming') continue;
    const left = Math.max(bbox.left, edge(from));
    ctx.fillStyle = colour(states[from]);
    ctx.fillRect(left, bbox.top, Math.max(0, edge(to) - left), bbox.height);
  }
  ctx.restore();
}

// start skips the empty time before a young history, so that it fills the graph.
const start = ({ times, states }) => times[Math.max(0, Math.min(states.findIndex(Boolean), times.length - 13))];

class Graph extends Component {
  box = createRef();

  options() {
    const { figure, width, onPoint } = this.props;
    const axis = { stroke: () => colour('muted'), font: `11px ${colour('font')}`, ticks: { show: false }, grid: { stroke: () => colour('line'), width: 1 } };
    const tickParts = (step) => (step >= 86400 ? { weekday: 'short', day: 'numeric' } : step >= 60 ? minutes : { ...minutes, second: '2-digit' });
    return {
      width, height: 140, padding: [8, 18, 0, 0], legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, sync: { key: 'history' } },
      scales: {
        x: { range: () => [start(this.props.series), this.props.series.times.at(-1)] },
        y: { range: (_, __, max) => [0, Math.max(figure.least, max * 1.1)] },
      },
      axes: [
        { ...axis, size: 24, space: 64, grid: { show: false }, values: (_, ticks, __, ___, step) => ticks.map((t) => stamp(t, tickParts(step))) },
        { ...axis, size: 66, space: 26, ...(figure.ticks && { incrs: figure.ticks }), values: (_, ticks) => ticks.map((v) => (v ? figure.format(v) : '0')) },
      ],
      series: [{}, {
        stroke: () => colour('accent'), fill: () => `${colour('accent')}1a`, width: 1.5,
        // A sample between two gaps has no line, so it needs a dot.
        points: { show: false, size: 4, fill: () => colour('accent'), filter: (plot) => plot.data[1].flatMap((v, i, all) => (v !== null && all[i - 1] == null && all[i + 1] == null ? [i] : [])) },
      }],
      hooks: { drawClear: [(plot) => shade(plot, this.props.series)], setCursor: [(plot) => onPoint(plot.cursor.idx)] },
    };
  }

  data = () => [this.props.series.times, this.props.series[this.props.figure.field]];
  repaint = () => this.plot.redraw();

  componentDidMount() {
    this.plot = new uPlot(this.options(), this.data(), this.box.current);
    darkMode.addEventListener('change', this.repaint);
  }

  componentDidUpdate(before) {
    if (before.width !== this.props.width) this.plot.setSize({ width: this.props.width, height: this.plot.height });
    if (before.series !== this.props.series) this.plot.setData(this.data());
  }

  componentWillUnmount() {
    darkMode.removeEventListener('change', this.repaint);
    this.plot.destroy();
  }

  render() { return html`<div ref=${this.box}></div>`; }
}

export class History extends Component {
  state = { span: '1h', point: null };

  figure(figure, series) {
    const { point } = this.state;
    const pointed = series && point !== null && point < series.times.length;
    const value = pointed && series[figure.field][point];
    return html`
      <figure data-field=${figure.field}>
        <figcaption>
          <span>${figure.title}</span>
          <small class="muted">${pointed ? `${stamp(series.times[point], { weekday: 'short', ...minutes, second: '2-digit' })} ${series.states[point]}` : figure.help}</small>
          <strong>${!pointed ? figure.now(this.props.stream) : value === null ? 'no data' : figure.format(value)}</strong>
        </figcaption>
        <${Measured}>${(width) => series && html`<${Graph} figure=${figure} series=${series} width=${width} onPoint=${(point) => this.setState({ point })} />`}<//>
      </figure>`;
  }

  graphs({ value: series, error }) {
    if (error && !series) return html`<${Empty}>${error}<//>`;
    const shaded = ['copying', 'offline', 'blocked'].filter((state) => series?.states.includes(state));
    return html`
      <div class="graphs">${figures.map((figure) => this.figure(figure, series))}</div>
      <div class="foot">
        <ul class="legend">${shaded.map((state) => html`<li class=${state}><i class="swatch"></i>${state}</li>`)}</ul>
        <span class="muted">${series && `Each point is the worst sample in ${duration(series.step_seconds)}. Gaps were not measured.`}</span>
      </div>`;
  }

  render({ stream }, { span }) {
    const url = `api/history?${new URLSearchParams({ origin: stream.origin, replica: stream.replica, span })}`;
    return html`
      <${Panel} id="history" title=${html`<${Route} stream=${stream} /> <${Badge} tone=${stream.tone} />`}
          tools=${html`<${Choice} label="Time span" options=${spans} value=${span} onChange=${(span) => this.setState({ span, point: null })} />`}>
        <${Feed} url=${url} every=${5000}>${(feed) => this.graphs(feed)}<//>
      <//>`;
  }
}

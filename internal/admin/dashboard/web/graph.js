// One figure's graph. Its point, the index of the sample that is being read, is set by the pointer or the keys.
import { html, Component, createRef, stamp, textWidth } from './ui.js';

const darkMode = matchMedia('(prefers-color-scheme: dark)');
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const minutes = { hour: '2-digit', minute: '2-digit' };
const axisFont = '11px';
const rightPadding = 24;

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

// firstShown skips the empty time before a young history, so that it fills the graph.
const firstShown = ({ times, states }) => Math.max(0, Math.min(states.findIndex(Boolean), times.length - 13));

function timeLabel(time, step) {
  const date = new Date(time * 1000);
  const startsDay = step >= 3600 && date.getHours() === 0;
  if (step >= 86400 || startsDay) return stamp(date, { weekday: 'short', day: 'numeric' });
  return stamp(date, step >= 60 ? minutes : { ...minutes, second: '2-digit' });
}

// timeLabels leaves out a label that the edge would cut. Their widths depend on the user's language.
function timeLabels(plot, ticks, step) {
  const { min, max } = plot.scales.x;
  const pixelsPerSecond = plot.bbox.width / devicePixelRatio / (max - min);
  return ticks.map((time) => {
    const label = timeLabel(time, step);
    const room = (max - time) * pixelsPerSecond + rightPadding;
    return textWidth(label, axisFont) / 2 < room - 1 ? label : null;
  });
}

// pointAfter returns where a key leads, or undefined if it is not one of the graph's.
function pointAfter(key, point, first, last) {
  const stride = Math.ceil((last - first) / 10);
  const targets = {
    ArrowLeft: point - 1, ArrowDown: point - 1, ArrowRight: point + 1, ArrowUp: point + 1,
    PageDown: point - stride, PageUp: point + stride, Home: first, End: last,
  };
  return key in targets ? Math.max(first, Math.min(targets[key], last)) : undefined;
}

export class Graph extends Component {
  box = createRef();
  marker = Object.assign(document.createElement('i'), { className: 'marker' });

  options() {
    const { figure, width } = this.props;
    const axis = { stroke: () => colour('muted'), font: `${axisFont} ${colour('font')}`, ticks: { show: false }, grid: { stroke: () => colour('line'), width: 1 } };
    return {
      width, height: 140, padding: [8, rightPadding, 0, 0], legend: { show: false }, cursor: { show: false },
      scales: {
        x: { range: () => this.timeRange() },
        y: { range: (_, __, max) => [0, Math.max(figure.least, max * 1.1)] },
      },
      axes: [
        { ...axis, size: 24, space: 64, grid: { show: false }, values: (plot, ticks, _, __, step) => timeLabels(plot, ticks, step) },
        { ...axis, size: 72, space: 26, ...(figure.ticks && { incrs: figure.ticks }), values: (_, ticks) => ticks.map((v) => (v ? figure.format(v) : '0')) },
      ],
      series: [{}, {
        stroke: () => colour('accent'), fill: () => `${colour('accent')}1a`, width: 1.5,
        // A sample between two gaps has no line, so it needs a dot.
        points: { show: false, size: 4, fill: () => colour('accent'), filter: (plot) => plot.data[1].flatMap((v, i, all) => (v !== null && all[i - 1] == null && all[i + 1] == null ? [i] : [])) },
      }],
      hooks: { drawClear: [(plot) => shade(plot, this.props.series)] },
    };
  }

  timeRange() {
    const { series } = this.props;
    return [series.times[firstShown(series)], series.times.at(-1)];
  }

  data = () => [this.props.series.times, this.props.series[this.props.figure.field]];
  repaint = () => this.plot.redraw();

  placeMarker() {
    const { series, point } = this.props;
    const [from, to] = this.timeRange();
    this.marker.hidden = point === null;
    this.marker.style.left = `${(100 * (series.times[point] - from)) / (to - from)}%`;
  }

  followPointer = (event) => {
    const { left, width } = this.plot.over.getBoundingClientRect();
    this.props.onPoint(this.plot.posToIdx(Math.max(0, Math.min(event.clientX - left, width))));
  };

  // A finger leaves as soon as it is lifted, and its point must stay to be read.
  leave = (event) => event.pointerType === 'touch' || this.props.onPoint(null);

  followKey = (event) => {
    const { series, point, onPoint } = this.props;
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const last = series.times.length - 1;
    const next = event.key === 'Escape' ? null : pointAfter(event.key, point ?? last, firstShown(series), last);
    if (next === undefined) return;
    event.preventDefault();
    onPoint(next);
  };

  // The point stays while the focus goes from one graph to the next, so that all can be read at one time.
  blur = (event) => event.relatedTarget?.matches('.graph') || this.props.onPoint(null);

  componentDidMount() {
    this.plot = new uPlot(this.options(), this.data(), this.box.current);
    this.plot.over.append(this.marker);
    this.placeMarker();
    darkMode.addEventListener('change', this.repaint);
  }

  componentDidUpdate(before) {
    if (before.width !== this.props.width) this.plot.setSize({ width: this.props.width, height: this.plot.height });
    if (before.series !== this.props.series) this.plot.setData(this.data());
    this.placeMarker();
  }

  componentWillUnmount() {
    darkMode.removeEventListener('change', this.repaint);
    this.plot.destroy();
  }

  render({ figure, series, point, reading }) {
    const last = series.times.length - 1;
    return html`
      <div class="graph" ref=${this.box} tabindex="0" role="slider" aria-label=${`${figure.title} over time`}
        aria-valuemin=${firstShown(series)} aria-valuemax=${last} aria-valuenow=${point ?? last} aria-valuetext=${reading}
        onPointerMove=${this.followPointer} onPointerDown=${this.followPointer} onPointerLeave=${this.leave} onKeyDown=${this.followKey} onBlur=${this.blur}></div>`;
  }
}

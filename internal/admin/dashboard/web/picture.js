// Sites and streams as a picture: cards and arrows while those can be told
// apart, and beyond that a grid of origins by replicas.
import { html, Empty, Measured, Name, Panel, textWidth } from './ui.js';
import { streamID, tones } from './cluster.js';

const mostCardDatabases = 12;
const mostArrows = 30;
// These go with the cards' styles.
const card = { head: 30, row: 42, line: 18, gap: 22, padding: 20, dot: 15, headFont: '12px', rowFont: '600 14px' };

// The list of streams says the same, for those who cannot point.
const tooltip = (s) => `${s.origin} → ${s.replica}\n${s.tone}, staleness ${s.staleness}`;
const siteTone = (site) => (site.alive ? 'streaming' : 'offline');

const siteFlags = (site) => [site.guest && 'guest', !site.alive && !site.stray && 'down'].filter(Boolean).join(', ');

// linesOf errs on the high side, as each line may end up to a letter short.
function linesOf(name, font, room) {
  const width = textWidth(name, font);
  return width < room ? 1 : Math.ceil(width / (room - textWidth('W', font)));
}

// measure returns the heights of a card's head and rows, in which the names have room to wrap.
function measure(site, cardWidth) {
  const room = cardWidth - card.padding;
  const headLines = linesOf(site.name, card.headFont, room - card.dot) + (siteFlags(site) ? 1 : 0);
  const head = card.head + card.line * (headLines - 1);
  const rows = site.databases.map(({ name }) => card.row + card.line * (linesOf(name, card.rowFont, room) - 1));
  return { site, head, rows, height: rows.reduce((sum, row) => sum + row, head) };
}

// layOut stacks the sites in two columns that face each other, so that no arrow
// passes under a card. It returns each site's box and each database's anchor.
function layOut({ sites, streams }, width) {
  const cardWidth = Math.min(160, width * 0.32);
  const columns = [{ x: 0, side: 1, sites: [], height: 0 }, { x: width - cardWidth, side: -1, sites: [], height: 0 }];
  for (const measured of sites.map((site) => measure(site, cardWidth))) {
    const column = columns[columns[1].height < columns[0].height ? 1 : 0];
    column.sites.push(measured);
    column.height += measured.height;
  }
  const height = Math.max(streams.length > 2 ? 220 : 100, ...columns.map((c) => c.height + card.gap * (c.sites.length - 1)));
  const boxes = [];
  const anchors = new Map();
  for (const { x, side, sites, height: used } of columns) {
    const spare = height - used;
    let y = sites.length === 1 ? spare / 2 : 0;
    for (const { site, head, rows } of sites) {
      boxes.push({ site, head, rows, style: { left: `${x}px`, top: `${y}px`, width: `${cardWidth}px` } });
      y += head;
      site.databases.forEach(({ name }, i) => {
        anchors.set(name, { x: side > 0 ? cardWidth : x, y: y + rows[i] / 2, side, ends: [] });
        y += rows[i];
      });
      y += spare / (sites.length - 1);
    }
  }
  return { boxes, anchors, height, middle: width - 2 * cardWidth };
}

// arrows spreads the ends that meet at one database along its edge, in an order
// that keeps them from crossing there.
function arrows(streams, { anchors, height, middle }) {
  const lines = streams.toSorted((a, b) => (a.id < b.id ? -1 : 1)).map((stream) => {
    const [a, b] = [anchors.get(stream.origin), anchors.get(stream.replica)];
    const end = (here, there, i) => {
      const down = there.y - here.y;
      const loops = here.side === there.side;
      const point = { x: here.x, side: here.side, order: loops ? Math.sign(down) * (3 * height - Math.abs(down)) : down, tie: loops ? Math.sign(down) * i : i };
      here.ends.push(point);
      return point;
    };
    const turn = stream.origin < stream.replica ? 1 : -1;
    return { stream, from: end(a, b, turn), to: end(b, a, turn) };
  });
  for (const { y, ends } of anchors.values()) {
    const pitch = Math.min(10, (card.row - 6) / ends.length);
    ends.sort((a, b) => a.order - b.order || a.tie - b.tie).forEach((end, i) => (end.y = y + pitch * (i - (ends.length - 1) / 2)));
  }
  return lines.map(({ stream, from, to }) => {
    const reach = from.side === to.side ? middle * (0.12 + (0.35 * Math.abs(to.y - from.y)) / height) : middle / 2;
    const neck = to.x + to.side * 9;
    return {
      stream,
      line: `M${from.x},${from.y} C${from.x + from.side * reach},${from.y} ${to.x + to.side * reach},${to.y} ${neck},${to.y}`,
      head: `M${to.x + to.side},${to.y} L${neck},${to.y - 4} V${to.y + 4} Z`,
    };
  });
}

const Card = ({ site, head, rows, style }) => html`
  <div class="site ${siteTone(site)} ${site.guest ? 'guest' : ''}" style=${style}>
    <div class="site-name" style=${{ height: `${head}px` }}><i class="dot"></i><div><bdi>${site.name}</bdi><em>${siteFlags(site)}</em></div></div>
    ${site.databases.map((d, i) => html`<div class="database ${d.error ? 'blocked' : ''}" style=${{ height: `${rows[i]}px` }}><bdi>${d.name}</bdi></div>`)}
  </div>`;

function Cards({ cluster, links: { chosen, choose }, width }) {
  const layout = layOut(cluster, width);
  return html`
    <div class="cards">
      <svg width=${width} height=${layout.height} role="img" aria-label="Streams between databases, as in the list of streams">
        ${arrows(cluster.streams, layout).map(({ stream, line, head }) => html`
          <g key=${stream.id} class="stream ${stream.tone} ${stream.id === chosen ? 'chosen' : ''}" onClick=${() => choose(stream)}>
            <title>${tooltip(stream)}</title>
            <path class="halo" d=${line} /><path class="line" d=${line} /><path class="head" d=${head} />
          </g>`)}
      </svg>
      ${layout.boxes.map((box) => html`<${Card} ...${box} />`)}
    </div>`;
}

function Grid({ cluster, links: { chosen, choose } }) {
  const streams = new Map(cluster.streams.map((s) => [s.id, s]));
  const sites = cluster.sites.filter((site) => site.databases.length);
  const databases = sites.flatMap((site) => site.databases.map(({ name }, i) => ({ name, site, first: i === 0 })));
  const cell = (origin, replica) => {
    const s = streams.get(streamID(origin.name, replica.name));
    return html`<td class=${replica.first ? 'first' : ''}>
      ${s && html`<i class="stream ${s.tone} ${s.id === chosen ? 'chosen' : ''}" title=${tooltip(s)} onClick=${() => choose(s)}></i>`}</td>`;
  };
  return html`
    <div class="scroll"><table class="grid">
      <tr><td colspan="2" class="corner">from ↓ to →</td>${databases.map((d) => html`<th scope="col" class=${d.first ? 'first' : ''}><${Name} of=${d.name} /></th>`)}</tr>
      ${databases.map((origin) => html`
        <tr class=${origin.first ? 'first' : ''}>
          ${origin.first && html`<th rowspan=${origin.site.databases.length} class="site-label ${siteTone(origin.site)}"><i class="dot"></i> <${Name} of=${origin.site.name} /></th>`}
          <th scope="row"><${Name} of=${origin.name} /></th>
          ${databases.map((replica) => cell(origin, replica))}
        </tr>`)}
    </table></div>`;
}

export function Picture(props) {
  const { sites, streams } = props.cluster;
  const databases = sites.flatMap((s) => s.databases).length;
  const small = Math.max(databases, sites.length) <= mostCardDatabases && streams.length <= mostArrows;
  const legend = html`<ul class="legend">${tones.toReversed().filter((tone) => streams.some((s) => s.tone === tone))
    .map((tone) => html`<li class=${tone}><i class="dot"></i>${tone}</li>`)}</ul>`;
  return html`
    <${Panel} id="picture" title="Sites and streams" tools=${legend}>
      <div class="body">
        ${sites.length === 0 ? html`<${Empty}>No site is known yet.<//>`
          : small ? html`<${Measured}>${(width) => html`<${Cards} ...${props} width=${width} />`}<//>`
          : html`<${Grid} ...${props} />`}
      </div>
    <//>`;
}

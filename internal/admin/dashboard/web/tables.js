// The matrix of tables by databases.
import { html, Component, Choice, Empty, Name, Panel, Search, count, duration, matcher, paged } from './ui.js';
import { Feed } from './feed.js';

// A cell is one of these, or for a replica the index of its origin.
const [absent, primary, unique] = [-1, -2, -3];
const mostWideColumns = 8;
const mostNotes = 4;

const filters = [['all', 'All'], ['replicated', 'Replicated'], ['unique', 'Unique'], ['doubtful', 'Differs or overdue']];
function passes(filter, row) {
  if (filter === 'doubtful') return Object.values(row.verified ?? {}).some((verdict) => verdict.differs || verdict.overdue);
  return filter === 'all' || row.cells.some((cell) => (filter === 'unique' ? cell === unique : cell === primary || cell >= 0));
}

const notesOf = (row) => (row.notes ?? []).map((note) => `${note.databases.join(', ')}: ${note.text}`);

function roleOf(row, column, databases) {
  const cell = row.cells[column];
  if (cell === primary) return { role: 'primary', letter: 'P', text: 'primary' };
  if (cell === unique) return { role: 'unique', letter: 'U', text: 'unique' };
  if (row.projected?.includes(column)) return { role: 'projection', letter: 'J', text: `projection from ${databases[cell]}` };
  return { role: 'replica', letter: 'R', text: `replica of ${databases[cell]}` };
}

function verdictOf(verdict) {
  if (!verdict) return {};
  const found = verdict.age === undefined ? 'not found equal yet' : `found equal ${duration(Math.max(1, verdict.age))} ago`;
  if (verdict.differs) return { tone: 'differs', words: verdict.age === undefined ? 'differs' : `differs; ${found}` };
  if (verdict.overdue) return { tone: 'overdue', words: `overdue; ${found}` };
  return { words: found };
}

function Cell({ row, databases, column, wide }) {
  if (row.cells[column] === absent) return html`<td></td>`;
  const { role, letter, text } = roleOf(row, column, databases);
  const { tone = '', words } = verdictOf(row.verified?.[column]);
  const title = `${databases[column]}: ${text}${words ? `, ${words}` : ''}`;
  const mark = tone === 'differs' ? '≠' : letter;
  return html`<td><bdi class="role ${role} ${tone}" title=${title}>${wide ? text : mark}</bdi>${wide && words && html`<small class="found ${tone}">${words}</small>`}</td>`;
}

function Notes({ notes }) {
  const shown = notes.slice(0, mostNotes);
  if (notes.length > mostNotes) shown.push(`and ${notes.length - mostNotes} more`);
  return shown.map((note) => html`<bdi class="note" title=${note}>${note}</bdi>`);
}

export class Tables extends Component {
  matrix({ value, error }) {
    const { query = '', filter = 'all', page = 0 } = this.state;
    if (!value) return html`<${Empty}>${error ?? 'Asking…'}<//>`;
    const databases = value.databases ?? [];
    const wide = databases.length <= mostWideColumns;
    const matches = matcher(query);
    const found = (value.rows ?? []).filter((row) => passes(filter, row) && matches([row.name, ...notesOf(row)].join(' ')));
    const [shown, pager] = paged(found, 20, page, (page) => this.setState({ page }));
    const silent = new Set(this.props.sites.flatMap((site) => site.databases.filter((d) => !site.alive || d.error).map((d) => d.name)));
    return html`
      <div class="scroll"><table class="list matrix ${wide ? '' : 'dense'}">
        <thead><tr><th>${count(found.length, 'table')}</th>${databases.map((name) => html`<th class=${silent.has(name) ? 'silent' : ''}><${Name} of=${name} /></th>`)}</tr></thead>
        <tbody>${shown.map((row) => html`
          <tr key=${row.name}>
            <th scope="row"><${Name} of=${row.name} /><${Notes} notes=${notesOf(row)} /></th>
            ${row.cells.map((_, column) => html`<${Cell} row=${row} databases=${databases} column=${column} wide=${wide} />`)}
          </tr>`)}
        </tbody>
      </table></div>
      ${shown.length === 0 && html`<${Empty}>No table matches.<//>`}
      <div class="foot">
        <ul class="legend">
          <li><span class="role primary">P</span>primary: written here</li>
          <li><span class="role replica">R</span>replica: read-only copy</li>
          ${value.rows?.some((row) => row.projected) && html`<li><span class="role projection">J</span>projection: some columns and rows</li>`}
          ${value.rows?.some((row) => passes('doubtful', row)) && html`
            <li><span class="role differs">≠</span>differs from its primary</li><li><span class="role overdue">R</span>overdue for verification</li>`}
          <li><span class="role unique">U</span>unique: not replicated</li>
          ${silent.size > 0 && html`<li><span class="silent">name</span>cannot be asked now</li>`}
        </ul>
        ${pager}
      </div>`;
  }

  render({ sites }, { query = '', filter = 'all' }) {
    const tools = html`
      <${Choice} label="Show" options=${filters} value=${filter} onChange=${(filter) => this.setState({ filter, page: 0 })} />
      <${Search} label="Find a table" value=${query} onChange=${(query) => this.setState({ query, page: 0 })} />`;
    // Listing tables reads every catalog, so a large cluster is asked seldom.
    const every = sites.flatMap((site) => site.databases).length > mostWideColumns ? 60000 : 5000;
    return html`<${Panel} id="tables" title="Tables" tools=${tools}><${Feed} url="api/tables" every=${every}>${(feed) => this.matrix(feed)}<//><//>`;
  }
}

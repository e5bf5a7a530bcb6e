// The matrix of tables by databases.
import { html, Choice, Empty, Name, Panel, Search, count, duration, matcher, moment } from './ui.js';
import { chosenAmong } from './address.js';
import { Feed } from './feed.js';
import { Paged } from './paged.js';

// A cell is one of these, or for a replica the index of its origin.
const [absent, primary, unique] = [-1, -2, -3];
const mostWideColumns = 8;

function roleOf(row, column, databases) {
  const cell = row.cells[column];
  if (row.by_partition?.includes(column)) return { role: 'partitioned', letter: 'B', text: 'by partition' };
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

// cellsOf describes a table in each database, with null where it is absent.
const cellsOf = (row, { databases, last_known: lastKnown }) => row.cells.map((cell, column) => (cell === absent ? null : {
  database: databases[column], isLastKnown: Boolean(lastKnown?.[column]), ...roleOf(row, column, databases), ...verdictOf(row.verified?.[column]),
}));

const notesOf = (row) => (row.notes ?? []).map((note) => `${note.databases.join(', ')}: ${note.text}`);

const isUniqueIn = (row, column) => row.cells[column] === unique && !row.by_partition?.includes(column);
const filters = [['all', 'All'], ['replicated', 'Replicated'], ['unique', 'Unique'], ['doubtful', 'Differs or overdue']];
const passes = {
  all: () => true,
  replicated: (row) => row.cells.some((cell, column) => cell !== absent && !isUniqueIn(row, column)),
  unique: (row) => row.cells.some((_, column) => isUniqueIn(row, column)),
  doubtful: (row) => Object.values(row.verified ?? {}).some((verdict) => verdict.differs || verdict.overdue),
};

function Cell({ cell, wide }) {
  if (!cell) return html`<td></td>`;
  const { role, letter, text, tone = '', words, isLastKnown } = cell;
  const mark = tone === 'differs' ? '≠' : letter;
  return html`
    <td class=${isLastKnown ? 'last-known' : ''}>
      <bdi class="role ${role} ${tone}">${wide ? text : mark}</bdi>${wide && words && html`<small class="found ${tone}">${words}</small>`}
    </td>`;
}

const sentenceOf = ({ database, text, words, isLastKnown }) => `${database}: ${text}${words ? `, ${words}` : ''}${isLastKnown ? ' (last known)' : ''}`;
const Notes = ({ notes }) => notes.map((note) => html`<bdi class="note">${note}</bdi>`);

// Among many databases a cell has room for one letter, so the table's name opens to the words.
function Row({ row, matrix, wide }) {
  const cells = cellsOf(row, matrix);
  const name = html`<${Name} of=${row.name} />`;
  return html`
    <tr data-id=${row.id}>
      <th scope="row">
        ${wide ? name : html`<details><summary>${name}</summary><${Notes} notes=${cells.filter(Boolean).map(sentenceOf)} /></details>`}
        <${Notes} notes=${notesOf(row)} />
      </th>
      ${cells.map((cell) => html`<${Cell} cell=${cell} wide=${wide} />`)}
    </tr>`;
}

const Legend = ({ rows }) => html`
  <ul class="legend">
    <li><span class="role primary">P</span>primary: written here</li>
    <li><span class="role replica">R</span>replica: read-only copy</li>
    ${rows.some((row) => row.projected) && html`<li><span class="role projection">J</span>projection: some columns and rows</li>`}
    ${rows.some((row) => row.by_partition) && html`<li><span class="role partitioned">B</span>by partition: each partition has its own role</li>`}
    ${rows.some(passes.doubtful) && html`
      <li><span class="role differs">≠</span>differs from its primary</li><li><span class="role overdue">R</span>overdue for verification</li>`}
    <li><span class="role unique">U</span>unique: not replicated</li>
  </ul>`;

// absencesOf returns a sentence for each database that cannot be asked, by its name.
function absencesOf({ databases, last_known: lastKnown }, { silentDatabases, now }) {
  const absences = new Map();
  databases.forEach((name, column) => {
    if (lastKnown?.[column]) absences.set(name, `cannot be asked now. Shown as last known, at ${moment(lastKnown[column], now)}.`);
    else if (silentDatabases.includes(name)) absences.set(name, 'cannot be asked now.');
  });
  return absences;
}

function Absences({ absences }) {
  const groups = Map.groupBy(absences.keys(), (name) => absences.get(name));
  return [...groups].map(([sentence, names]) => html`<p class="absence"><bdi class="silent">${names.join(', ')}</bdi> ${sentence}</p>`);
}

function Matrix({ value, cluster, query, filter }) {
  const matrix = { ...value, databases: value.databases ?? [] };
  const rows = (value.rows ?? []).map((row) => ({ ...row, id: row.name }));
  const wide = matrix.databases.length <= mostWideColumns;
  const matches = matcher(query);
  const found = rows.filter((row) => passes[filter](row) && matches([row.name, ...notesOf(row)].join(' ')));
  const absences = absencesOf(matrix, cluster);
  const heading = (name, column) => html`
    <th class=${absences.has(name) ? 'silent' : ''}><${Name} of=${name} />${wide && matrix.last_known?.[column] && ' (last known)'}</th>`;
  return html`
    <${Absences} absences=${absences} />
    <${Paged} items=${found} size=${20} filter=${`${filter} ${query}`}>${(shown, pager) => html`
      <div class="scroll"><table class="list matrix ${wide ? '' : 'dense'}">
        <thead><tr><th>${count(found.length, 'table')}</th>${matrix.databases.map(heading)}</tr></thead>
        <tbody>${shown.map((row) => html`<${Row} key=${row.id} row=${row} matrix=${matrix} wide=${wide} />`)}</tbody>
      </table></div>
      ${shown.length === 0 && html`<${Empty}>No table matches.<//>`}
      <div class="foot"><${Legend} rows=${rows} />${pager}</div>`}
    <//>`;
}

export function Tables({ cluster, view, changeView }) {
  const filter = chosenAmong(filters, view.show, 'all');
  const tools = html`
    <${Choice} label="Show" options=${filters} value=${filter} onChange=${(show) => changeView({ show })} />
    <${Search} label="Find a table" value=${view.tables} onChange=${(tables) => changeView({ tables })} />`;
  // Listing tables reads every catalog, so a large cluster is asked seldom, unless a database goes or comes back.
  const every = cluster.sites.flatMap((site) => site.databases).length > mostWideColumns ? 60000 : 5000;
  return html`
    <${Panel} id="tables" title="Tables" tools=${tools}>
      <${Feed} url="api/tables" every=${every} revision=${cluster.silentDatabases.join()}>${({ value, error }) => (value
        ? html`<${Matrix} value=${value} cluster=${cluster} query=${view.tables} filter=${filter} />`
        : html`<${Empty}>${error ?? 'Asking…'}<//>`)}
      <//>
    <//>`;
}

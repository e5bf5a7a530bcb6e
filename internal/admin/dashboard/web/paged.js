// Paged passes one page of items, and the controls that lead to the others, to its
// child, a function. It starts over when its filter changes. If a row that has the
// keyboard's focus moves to another page, it follows. For that, an item needs an
// id, which its row has as data-id.
import { html, Component, number } from './ui.js';

// A button that is really disabled would lose the focus.
const Turn = ({ isPossible, onClick, children }) =>
  html`<button aria-disabled=${!isPossible} onClick=${() => isPossible && onClick()}>${children}</button>`;

export class Paged extends Component {
  state = { page: 0 };

  static getDerivedStateFromProps({ items, size, filter }, state) {
    if (filter !== state.filter) return { filter, page: 0 };
    const focused = document.querySelector('[data-id]:has(:focus-visible)')?.dataset.id;
    const index = focused === undefined ? -1 : items.findIndex((item) => item.id === focused);
    return index < 0 ? null : { page: Math.floor(index / size) };
  }

  render({ items, size, children }, state) {
    const last = Math.max(0, Math.ceil(items.length / size) - 1);
    const page = Math.min(state.page, last);
    const shown = items.slice(page * size, (page + 1) * size);
    const pager = last > 0 && html`
      <nav class="pager">
        <span>${number(page * size + 1)}–${number(page * size + shown.length)} of ${number(items.length)}</span>
        <${Turn} isPossible=${page > 0} onClick=${() => this.setState({ page: page - 1 })}>Previous<//>
        <${Turn} isPossible=${page < last} onClick=${() => this.setState({ page: page + 1 })}>Next<//>
      </nav>`;
    return children(shown, pager);
  }
}

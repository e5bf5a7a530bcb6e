// The view is what the user has chosen: a stream, a span, filters and searches.
// It lives in the address, so that a link, a reload and Back all show the same.
const defaults = { origin: '', replica: '', span: '1h', streams: '', order: '', locks: '', tables: '', show: 'all' };

export function viewInAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.entries(defaults).map(([name, fallback]) => [name, query.get(name) ?? fallback]));
}

export function addressOf(view) {
  const chosen = Object.entries(view).filter(([name, value]) => value !== defaults[name]);
  return `#${new URLSearchParams(chosen)}`;
}

// chosenAmong returns the value if it is one of the options, as anyone may have typed the address.
export const chosenAmong = (options, value, fallback) => (options.some(([option]) => option === value) ? value : fallback);

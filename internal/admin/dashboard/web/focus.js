// Keeps the keyboard's place while the page changes. A browser drops the focus
// of an element that is moved, and the next Tab would start from the top.

// noteFocus returns the focused element, and then the panel and the page around it.
export function noteFocus() {
  const focused = document.activeElement;
  return focused === document.body ? [] : [focused, focused.closest('.panel'), focused.closest('main')];
}

// restoreFocus gives a lost focus to the first of those that is still there.
export function restoreFocus(noted) {
  if (document.activeElement === document.body) noted.find((element) => element?.isConnected)?.focus({ preventScroll: true });
}

// Returns a sentence for each text that cannot be read.
(() => {
  const leastContrast = 4.5; // WCAG 2, level AA
  const pixel = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });

  // luminance is that of some colours, painted one over the other.
  function luminance(colours) {
    for (const colour of colours) {
      pixel.fillStyle = colour;
      pixel.fillRect(0, 0, 1, 1);
    }
    const linear = (byte) => (byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...pixel.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }

  const lineage = (element) => (element ? [...lineage(element.parentElement), element] : []);

  function contrast(element) {
    const backgrounds = lineage(element).map((e) => getComputedStyle(e).backgroundColor);
    const [back, front] = [luminance(backgrounds), luminance([...backgrounds, getComputedStyle(element).color])];
    return (Math.max(back, front) + 0.05) / (Math.min(back, front) + 0.05);
  }

  // What can be scrolled to is not cut off.
  function isCutOff(text) {
    const clipper = lineage(text.parentElement).findLast((e) => getComputedStyle(e).overflowX !== 'visible');
    if (!clipper || getComputedStyle(clipper).overflowX === 'auto') return false;
    const range = new Range();
    range.selectNode(text);
    const [inner, outer] = [range.getBoundingClientRect(), clipper.getBoundingClientRect()];
    return inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1;
  }

  const faults = new Set();
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const text = walker.currentNode;
    const element = text.parentElement;
    if (!text.data.trim() || !element.checkVisibility() || element.closest('title, [aria-disabled="true"]')) continue;
    const ratio = contrast(element);
    if (ratio < leastContrast) faults.add(`${element.tagName} "${element.className}" has a contrast of ${ratio.toFixed(2)}`);
    if (isCutOff(text)) faults.add(`"${text.data}" is cut off`);
  }
  // The list of streams has all that the picture's tooltips say.
  for (const element of document.querySelectorAll('[title]:not(#picture .stream)')) faults.add(`"${element.title}" is in a tooltip`);
  return [...faults];
})()

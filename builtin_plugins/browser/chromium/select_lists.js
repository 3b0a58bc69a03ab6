// Runs in every frame. A <select> opens its list in a window of its own, which the live picture
// lacks. So one that is about to open gets the kind of list that is drawn within the page.
(() => {
  const MARK = "data-clio-list";
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    select[${MARK}], select[${MARK}]::picker(select) { appearance: base-select !important }
    :where(select[${MARK}]) { align-items: center; min-height: 0; padding-block: 0 }`);
  const adapt = (event) => {
    const list = event.composedPath()[0];
    if (!(list instanceof HTMLSelectElement) || list.multiple || list.size > 1) return;
    if (list.hasAttribute(MARK)) return;
    // It keeps its size, or the page would shift under the pointer.
    const [width, height] = [`${list.offsetWidth}px`, `${list.offsetHeight}px`];
    Object.assign(list.style, { boxSizing: "border-box", width, height });
    const sheets = list.getRootNode().adoptedStyleSheets;
    if (!sheets.includes(sheet)) sheets.push(sheet);
    list.setAttribute(MARK, "");
    getComputedStyle(list).appearance; // Applies it now, before the browser chooses how to open.
  };
  for (const type of ["pointerdown", "keydown"]) addEventListener(type, adapt, true);
})();

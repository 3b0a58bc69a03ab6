// Runs in every frame before the page's own scripts. It marks each field that is or was a password
// field, since "show password" turns one into plain text, and reports what is typed into it.
(() => {
  const MARK = "data-clio-secret";
  const report = (...news) => globalThis.clioReport?.(...news).catch(() => {});
  const isPassword = (field) =>
    field.type === "password" || /(current|new)-password/.test(field.autocomplete);
  const mark = (field) => {
    if (!field.hasAttribute(MARK)) field.setAttribute(MARK, Math.random().toString(36));
  };
  const observer = new MutationObserver((changes) => {
    for (const { target, oldValue } of changes) {
      if (oldValue?.toLowerCase() === "password") mark(target);
    }
  });
  const observe = (root) =>
    observer.observe(root, { subtree: true, attributeFilter: ["type"], attributeOldValue: true });
  observe(document);

  const notice = (event) => {
    const field = event.composedPath()[0];
    if (!(field instanceof Node)) return;
    // The document's observer doesn't see into a shadow root.
    if (field.getRootNode() instanceof ShadowRoot) observe(field.getRootNode());
    if (event.isTrusted && event.type.endsWith("down")) report("touch");
    if (!(field instanceof HTMLInputElement)) return;
    if (isPassword(field)) mark(field);
    if (!field.hasAttribute(MARK)) return;
    // Each keystroke replaces the last report. A finished value may get sent, so it stands apart.
    if (event.type === "input") report("password", field.getAttribute(MARK), field.value);
    if (event.type === "focusout" || event.key === "Enter") {
      report("password", field.value, field.value);
    }
  };
  for (const type of ["input", "focusin", "focusout", "pointerdown", "keydown"]) {
    addEventListener(type, notice, true);
  }
})();

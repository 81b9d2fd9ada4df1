// The only way by which text gets onto the page: as text nodes, with nothing invisible in them.

const UNSEEN = /(?!\n)[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const MAX_SHOWN_LENGTH = 20000;

/**
 * Spells out controls, and the characters that reorder or hide text.
 * @param {string} text
 */
function visible(text) {
  return text.replace(UNSEEN, (unseen) => `\\u{${unseen.codePointAt(0)?.toString(16)}}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) made.append(typeof child === "string" ? visible(child) : child);
  return made;
}

/** @param {string} label @param {() => void} onClick */
function button(label, onClick) {
  const made = element("button", "", label);
  made.addEventListener("click", onClick);
  return made;
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/**
 * A very long text would stall the page, so its rest waits for a click.
 * @param {string} text
 */
function longText(text) {
  const shown = element("span", "", text.slice(0, MAX_SHOWN_LENGTH));
  if (text.length > MAX_SHOWN_LENGTH)
    shown.append(
      button(`Show ${counted(text.length - MAX_SHOWN_LENGTH, "more character")}`, () =>
        shown.replaceWith(element("span", "", text)),
      ),
    );
  return shown;
}

/** @param {[string, string][]} facts each a label and its text */
function factList(facts) {
  const list = element("dl", "");
  for (const [label, text] of facts)
    list.append(element("div", "", element("dt", "", label), element("dd", "", longText(text))));
  return list;
}

/**
 * Shows some items, and a button for the next ones.
 * @template T
 * @param {HTMLElement} list @param {T[]} items @param {(item: T) => Node} show
 */
function paged(list, items, show, pageSize = 100) {
  let shown = 0;
  const more = button("", () => {
    list.append(...items.slice(shown, (shown += pageSize)).map(show));
    more.hidden = shown >= items.length;
    more.textContent = more.hidden ? "" : `Show more (${items.length - shown} left)`;
  });
  more.click();
  return element("div", "", list, more);
}

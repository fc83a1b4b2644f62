// Describes elements, and brings the document into line with a description.
//
// Invariant: text only ever becomes a text node or an attribute's value, and a node that is still
// wanted is kept, so that focus, scrolling and selected text outlive each correction.

/** @import { Content, Props, Tag } from "../types.js" */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Tag | string>} */
const drawn = new WeakMap();

/**
 * Beside attributes, `props` takes `on…` handlers, a `style` of properties, a `key` that tells like
 * siblings apart, and `mounted`, which is called once with a new element.
 * @param {string} name
 * @param {Props} props
 * @param {...Content} content
 * @returns {Tag}
 */
export function h(name, props = {}, ...content) {
  return { name, props, children: flatten(content, []) };
}

/**
 * @param {Content} content
 * @param {(Tag | string)[]} all
 */
function flatten(content, all) {
  if (Array.isArray(content)) for (const own of content) flatten(own, all);
  else if (typeof content === "number") all.push(String(content));
  else if (content) all.push(content);
  return all;
}

/** @param {Tag | string | undefined} tag */
const identity = (tag) => (typeof tag === "object" ? `${tag.name} ${tag.props.key ?? ""}` : "");

/**
 * @param {Element} parent
 * @param {Content} content
 */
export function patch(parent, content) {
  const spare = Map.groupBy(parent.childNodes, (node) => identity(drawn.get(node)));
  const pairs = flatten(content, []).map((tag) => ({
    tag,
    node: spare.get(identity(tag))?.shift() ?? create(parent, tag),
  }));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const { tag, node } of pairs) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    const old = drawn.get(node);
    drawn.set(node, tag);
    if (typeof tag === "string") {
      if (tag !== old) node.nodeValue = tag;
    } else if (tag !== old) {
      update(/** @type {HTMLElement} */ (node), tag, typeof old === "object" ? old.props : null);
    }
  }
}

/**
 * @param {Element} parent
 * @param {Tag | string} tag
 */
function create(parent, tag) {
  if (typeof tag === "string") return document.createTextNode("");
  const isDrawing = tag.name === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, tag.name) : document.createElement(tag.name);
}

/**
 * @param {HTMLElement} element
 * @param {Tag} tag
 * @param {Props | null} old
 */
function update(element, { name: tagName, props, children }, old) {
  patch(element, children);
  for (const name in { ...old, ...props }) {
    const value = props[name];
    // A choice always shows the state. Typed text stays until the state itself changes.
    const isChoice = name === "checked" || (name === "value" && tagName === "select");
    if (name === "key" || name === "mounted" || (value === old?.[name] && !isChoice)) continue;
    if (isChoice || name.startsWith("on") || (name === "value" && tagName !== "option")) {
      if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? null);
    } else if (name === "style") {
      element.style.cssText = "";
      Object.assign(element.style, value);
    } else if (value === false || value === undefined || value === null) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  if (!old && typeof props.mounted === "function") props.mounted(element);
}
